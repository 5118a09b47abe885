"""`replay`: compute a trial's commands again, or play them through MuJoCo, and say what differs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.files import written_whole
from armloop.common.progress import progress
from armloop.dynamics.loading.bundle import pack
from armloop.launch.assembly import assemble, estimator_for, make_estimator
from armloop.launch.replays import restoring
from armloop.launch.replays.playback import Playback
from armloop.launch.replays.resimulation import Resimulation
from armloop.launch.session import environment, reset
from armloop.launch.spec import Settings
from armloop.launch.storing import code_digests, store
from armloop.runtime.loop import Loop
from armloop.runtime.planning import RecordedReplanning, Replanning
from armloop.trials.differences import Difference, TickComparator
from armloop.trials.layout import refuse_existing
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
        ticks, differing: How many ticks were compared, and how many of them differ.
        compared: "commands", or the readings from a simulation in the "trial's world", or in the "model".
        gaps: By field and joint, the `rms` and `max` of the differences.
        plans: How many plans were made again and compared.
        changes: What is not as it was when the trial was recorded: versions, CPU, model and settings.
        stopped: Why the replayed loop or the simulation stopped, if it did.
        complete: False if the trial was cut short; then its ticks are replayed as far as they go.
    """

    identical: bool | None = None
    ticks: int = 0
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
            trial used must be given again.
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
    with restoring.restore(trial, arm=arm, task=task, controller=controller, policy=policy, set=set) as restored:
        result = Replay(changes=restored.changes(), complete=trial.complete)
        if view or video is not None:
            from armloop.launch.replays import showing

            showing.show(restored, simulate, view, video, speed)
            if restored.unnamed and not (simulate or out):
                return result
        with _output(restored, out) as keep:
            gaps = (_simulate if simulate else _recompute)(restored, result, keep)
    result.identical, result.first_difference = gaps.first is None, gaps.first
    result.ticks, result.differing = gaps.ticks, gaps.differing
    return result


@contextmanager
def _output(restored: restoring.Restored, out: str | Path | None) -> Iterator[Keep]:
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
        yield keep
        if writer:
            writer.finish({"outcome": "completed", "ticks": count})


def _recompute(restored: restoring.Restored, result: Replay, keep: Keep) -> TickComparator:
    trial = restored.trial
    for what, kind in restored.unnamed.items():
        raise InputError(
            f"{trial.path} was run with the {what} {kind!r:.200}, and a trial may not start code. "
            f"If you trust that class, name it again with --{what}."
        )
    parts, gaps = assemble(restored.request, restored.robot), TickComparator(trial.joints, _COMMANDS)
    for name, digest in code_digests(parts.task, parts.controller).items():
        what = name.removeprefix("code/")
        if trial.attachments.get(name, digest) != digest and f"{what}.kind" not in restored.settings:
            result.changes.append(f"The source of your {what} has changed")

    def take(logged: Array, replayed: Array) -> None:
        gaps.add(logged, replayed)
        keep(replayed)

    changed = [key for key in restored.settings if not key.startswith(("world.", "emulator."))]
    same_plans = not {"controller.kind", "controller.period"}.intersection(changed)
    playback = Playback(trial, take, keep_commands=bool(changed), same_plans=same_plans)
    first, state = playback.start(), parts.resting_state()
    reset(parts, state)
    planning = None
    if hasattr(parts.controller, "adopt"):
        planning = (
            RecordedReplanning(parts.controller, playback.plan_arrived) if same_plans else Replanning(parts.controller)
        )
    settings = estimator_for(parts.launch.estimator, playback, restored.robot)
    estimator = make_estimator(settings, parts.arm, parts.dt)
    loop = Loop(parts.arm, playback, parts.controller, parts.dt, state, estimator, planning)
    brake = trial.header.get("plant") != "mujoco"
    outcome = loop.run(playback.clock(loop.request_stop), first, parts.task.duration, playback, brake=brake)
    if outcome.interrupted:
        raise KeyboardInterrupt
    if playback.difference:
        gaps.note(playback.difference)
    result.compared, result.plans, result.stopped = "commands", playback.plans, outcome.summary["reason"]
    result.gaps = gaps.sizes(["effort", "applied.q"])
    return gaps


def _simulate(restored: restoring.Restored, result: Replay, keep: Keep) -> TickComparator:
    simulation = Resimulation(restored, restored.task())
    gaps = TickComparator(restored.trial.joints, [*_READINGS, *simulation.signals], simulation.signals)
    for logged, simulated in simulation.blocks():
        gaps.add(logged, simulated)
        keep(simulated)
    result.compared = "trial's world" if simulation.own_world else "model"
    result.stopped, result.gaps = simulation.failure, gaps.sizes(_READINGS)
    return gaps
