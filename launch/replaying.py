"""`replay`: compute a trial's commands again, or play them through MuJoCo, and say what differs."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import progress
from armloop.launch import restoring
from armloop.launch.assembly import assemble, estimator_for, make_estimator
from armloop.launch.gaps import Difference, Gaps
from armloop.launch.playback import Playback
from armloop.launch.resimulation import Resimulation
from armloop.launch.session import reset
from armloop.launch.spec import Settings
from armloop.runtime.loop import Loop
from armloop.runtime.planning import Planning, ScriptedPlanning
from armloop.trials.trial import Trial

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
    view: bool = False,
    video: str | Path | None = None,
    speed: float = 1.0,
) -> Replay:
    """Feed a trial's readings to its rebuilt estimator, planner, controller and safety layer; compare bit for bit.

    Args:
        controller, task, arm, policy, set: As for `run`, in place of the trial's own. A class of your own that the
            trial used must be given again.
        simulate: Play the logged commands through MuJoCo instead, and compare the readings.
        view, video: Show the motion in a window, or write it to an .mp4 or .gif file. With `simulate` it is the
            simulated motion.
        speed: How many times as fast as it was the motion is shown.
    """
    trial = trial if isinstance(trial, Trial) else Trial(trial)
    if simulate and (controller or policy):
        raise InputError(
            "--simulate plays the logged commands. To simulate another controller, use `armloop run`."
        )
    if not SLOWEST <= speed <= FASTEST:
        raise InputError(f"--speed must be from {SLOWEST:g} to {FASTEST:g}, not {speed:g}.")
    if not trial.most_ticks:
        raise InputError(f"{trial.path} ends before its first tick, so there is nothing to replay.")
    with restoring.restore(
        trial, arm=arm, task=task, controller=controller, policy=policy, set=set
    ) as restored:
        result = Replay(changes=restored.changes(), complete=trial.complete)
        if view or video is not None:
            from armloop.launch import showing

            showing.show(restored, simulate, view, video, speed)
            if restored.unnamed and not simulate:
                return result
        with progress("Replaying", trial.most_ticks) as show:
            gaps = (_simulate if simulate else _recompute)(restored, result, show)
    result.identical, result.first_difference = gaps.first is None, gaps.first
    result.ticks, result.differing = gaps.ticks, gaps.differing
    return result


def _recompute(restored: restoring.Restored, result: Replay, show: Callable[[int], None]) -> Gaps:
    trial = restored.trial
    for what, kind in restored.unnamed.items():
        raise InputError(
            f"{trial.path} was run with the {what} {kind!r:.200}, and a trial may not start code. "
            f"If you trust that class, name it again with --{what}."
        )
    parts, gaps = assemble(restored.request, restored.robot), Gaps(trial.joints, _COMMANDS)

    def take(logged: Array, replayed: Array) -> None:
        gaps.add(logged, replayed)
        show(gaps.ticks)

    changed = [key for key in restored.settings if not key.startswith(("world.", "emulator."))]
    same_plans = not {"controller.kind", "controller.period"}.intersection(changed)
    playback = Playback(trial, take, keep_commands=bool(changed), same_plans=same_plans)
    first, state = playback.start(), parts.resting_state()
    reset(parts, state)
    planning = None
    if hasattr(parts.controller, "planner"):
        planning = (
            ScriptedPlanning(parts.controller, playback.plan_arrived)
            if same_plans
            else Planning(parts.controller)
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


def _simulate(restored: restoring.Restored, result: Replay, show: Callable[[int], None]) -> Gaps:
    simulation = Resimulation(restored, restored.task())
    gaps = Gaps(restored.trial.joints, [*_READINGS, *simulation.signals], simulation.signals)
    for logged, simulated in simulation.blocks():
        gaps.add(logged, simulated)
        show(gaps.ticks)
    result.compared = "trial's world" if simulation.own_world else "model"
    result.stopped, result.gaps = simulation.failure, gaps.sizes(_READINGS)
    return gaps
