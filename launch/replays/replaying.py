"""`replay`: compute a trial's commands again, or play them through MuJoCo, and say what differs."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.files import written_whole
from armloop.common.progress import progress
from armloop.dynamics.loading.bundle import pack
from armloop.launch.connection.recording import environment
from armloop.launch.connection.storing import store
from armloop.launch.replays import restoring
from armloop.launch.replays.recomputing import Recomputation
from armloop.launch.replays.resimulation import Resimulation
from armloop.launch.spec import Settings, is_of_task, pairs_of
from armloop.runtime.tick import OBSERVED
from armloop.trials.differences import Difference, TickComparator
from armloop.trials.layout import TASK, refuse_existing
from armloop.trials.trial import Trial
from armloop.trials.writer import TrialWriter

Keep = Callable[[Array], None]

SLOWEST, FASTEST = 0.05, 1000.0

_COMMANDS = ("effort", "applied", "applied_grip", "requested", "requested_grip")
_READINGS = ("q", "v", "torque")


@dataclass
class Replay:
    """What a replay found.

    Attributes:
        identical: Whether all that was compared has the same bits; None if the motion was only shown.
        ticks, lead_in_ticks: How many ticks were compared: of the trial's arrays, and of what went before them.
        differing: How many of all those differ.
        compared: "commands", or the readings from a simulation in the "trial's world", or in the "model".
        gaps: By field and joint, the `rms` and `max` of the differences.
        plans: How many plans were made again and compared.
        changes: What is not as it was when the trial was recorded: versions, CPU, model and settings.
        stopped: Why the replayed loop or the simulation stopped, if it did.
        complete: False if the trial was cut short; then its ticks are replayed as far as they go.
    """

    identical: bool | None = None
    ticks: int = 0
    lead_in_ticks: int = 0
    first_difference: Difference | None = None
    differing: int = 0
    compared: str | None = None
    gaps: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    plans: int = 0
    changes: list[str] = field(default_factory=list)
    stopped: str | None = None
    complete: bool = True

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return asdict(self)


def replay(
    trial: str | Path | Trial,
    *,
    controller: Any = None,
    task: Any = None,
    arm: Any = None,
    policy: str | Path | None = None,
    set: Settings = (),
    simulate: bool = False,
    out: str | Path | None = None,
    view: bool = False,
    video: str | Path | None = None,
    speed: float = 1.0,
) -> Replay:
    """Feed a trial's readings to its rebuilt estimator, planner, controller and safety layer; compare bit for bit.

    Args:
        controller, task, arm, policy, set: As for `run`, in place of the trial's own. A class of your own that the
            trial used must be given again; those of a script as a list, or with commas between.
        simulate: Play the logged commands through MuJoCo instead, and compare the readings.
        out: A new file for the replayed ticks, which `compare`, `export` and `load_trial` read.
        view, video: Show the motion in a window, or write it to an .mp4 or .gif file. With `simulate` it is the
            simulated motion.
        speed: How many times as fast as it was the motion is shown.
    """
    trial = trial if isinstance(trial, Trial) else Trial(trial)
    if simulate and (controller or policy):
        raise InputError("--simulate plays the logged commands. To simulate another controller, use `armloop run`.")
    if not SLOWEST <= speed <= FASTEST:
        raise InputError(f"--speed must be from {SLOWEST:g} to {FASTEST:g}, not {speed:g}.")
    if out is not None:
        refuse_existing(out)
    if next(trial.blocks(), None) is None:
        raise InputError(f"{trial.path} ends before its first tick, so there is nothing to replay.")
    overrides = {"arm": arm, "task": task, "controller": controller, "policy": policy, "set": set}
    restore_run = functools.partial(restoring.restore, trial, **overrides)
    if "task" not in trial.launch:  # a script's: what concerns tasks is for each of those that it ran
        overrides = {"arm": arm, "set": {key: value for key, value in pairs_of(set) if not is_of_task(key)}}
    with restoring.restore(trial, **overrides) as restored:
        result = Replay(changes=restored.changes(), complete=trial.complete)
        if view or video is not None:
            from armloop.launch.replays import showing

            showing.show(restored, restore_run if simulate else None, view, video, speed)
            if restored.unnamed and not (simulate or out):
                return result
        with _output(restored, out, 0 if simulate else trial.first_tick) as keep:
            comparator = (_simulate if simulate else _recompute)(restored, restore_run, result, keep)
    result.identical, result.differing = comparator.first is None, comparator.differing
    result.lead_in_ticks = 0 if simulate else min(trial.first_tick, comparator.ticks)
    result.ticks, result.first_difference = comparator.ticks - result.lead_in_ticks, comparator.first
    if (first := comparator.first) and not simulate:
        result.first_difference = replace(first, tick=first.tick - trial.first_tick, time=first.time - trial.first_time)
    return result


@contextmanager
def _output(restored: restoring.Restored, out: str | Path | None, lead_in: int) -> Iterator[Keep]:
    """Yield a function that takes each block of replayed ticks, for the progress bar and for any file."""
    trial, writer, count = restored.trial, None, 0

    def keep(ticks: Array) -> None:
        nonlocal count
        show(count := count + len(ticks))
        if writer:
            writer.write(ticks)

    with ExitStack() as stack:
        show = stack.enter_context(progress("Replaying", trial.most_ticks))
        if out is not None:
            now = store(restored.request.launch)[0]["launch"]
            launch = trial.launch | {name: now[name] for name in (key.split(".")[0] for key in restored.settings)}
            header = trial.header | environment() | {"plant": "replay", "launch": launch}
            file = stack.enter_context(stack.enter_context(written_whole(out)).open("wb"))
            writer = TrialWriter(file, header, trial.header["signals"], {"robot": pack(restored.robot)})
            if lead_in:
                writer.mark(TASK, {"tick": lead_in, "time": trial.first_time})
        yield keep
        if writer:
            writer.finish({"outcome": "completed", "ticks": max(count - lead_in, 0)})


def _recompute(
    restored: restoring.Restored, restore_run: restoring.RestoreRun, result: Replay, keep: Keep
) -> TickComparator:
    observed = [name for name in OBSERVED if name in restored.trial.header["signals"]]
    comparator = TickComparator(restored.trial.joints, [*_COMMANDS, *observed], OBSERVED[1:])

    def take(logged: Array, replayed: Array) -> None:
        comparator.add(logged, replayed)
        keep(replayed)

    again = Recomputation(restored, restore_run, take)
    result.stopped = again.run()
    if again.playback.difference:
        comparator.note(again.playback.difference)
    result.compared, result.plans = "commands", again.playback.plans
    result.changes = list(dict.fromkeys(result.changes + again.changes))
    result.gaps = comparator.sizes(["effort", "applied.q"])
    return comparator


def _simulate(
    restored: restoring.Restored, restore_run: restoring.RestoreRun, result: Replay, keep: Keep
) -> TickComparator:
    simulation = Resimulation(restored, restored.task(), restore_run)
    comparator = TickComparator(restored.trial.joints, [*_READINGS, *simulation.signals], simulation.signals)
    for logged, simulated in simulation.blocks():
        comparator.add(logged, simulated)
        keep(simulated)
    result.compared = "trial's world" if simulation.own_world else "model"
    result.stopped, result.gaps = simulation.failure, comparator.sizes(_READINGS)
    return comparator
