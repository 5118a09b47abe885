"""`run`: a launch on MuJoCo, the emulator or a real arm. It checks its input before it loads anything heavy."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from armloop.common.errors import InputError
from armloop.launch.spec import BuiltTask, LaunchLike, LoadedArm, Settings, folder_of, resolve

if TYPE_CHECKING:
    from armloop.launch.assembly import Request
    from armloop.trials.trial import Trial


def request(
    launch: LaunchLike = "reach",
    *,
    arm: Any = None,
    task: Any = None,
    controller: Any = None,
    policy: str | Path | None = None,
    seed: int | None = None,
    set: Settings = (),
) -> "Request":
    """Check the arguments that `run` shares with the other jobs; see there."""
    arm = task.arm if arm is None and isinstance(task, BuiltTask) else arm
    loaded: Any = arm if isinstance(arm, LoadedArm) else None
    resolved = resolve(
        launch, arm=loaded.robot.spec if loaded else arm, task=kind_of(task), controller=kind_of(controller),
        policy=policy, seed=seed, set=set,
    )  # fmt: skip
    for part, choice in ((task, resolved.task), (controller, resolved.controller)):
        if choice.options and not isinstance(part, str | type | None):
            raise InputError(
                f"{choice.kind} is already built, and cannot take {', '.join(choice.options)}. Pass its class."
            )
    if loaded:  # its scene stays, but for what the launch says
        given = {name: getattr(resolved.scene, name) for name in resolved.scene.model_fields_set}
        resolved = resolved.model_copy(update={"scene": loaded.robot.scene.model_copy(update=given)})
    if not loaded and not Path(resolved.arm.model).is_file():
        raise InputError(f"There is no robot file {resolved.arm.model}. Check the path, or see `armloop list`.")
    from armloop.launch.assembly import Request

    task, controller = (None if isinstance(part, str) else part for part in (task, controller))
    return Request(resolved, folder_of(launch), task, controller, loaded)


def kind_of(part: Any) -> str | None:
    """Return what a launch calls a task or controller that is given as a name, a class or an object."""
    if part is None or isinstance(part, str):
        return part
    made = part if isinstance(part, type) else type(part)
    return f"{made.__module__}:{made.__name__}"


def check_plant(*, emulate: bool, port: Any, calibration: Any, out: str | Path | None = None) -> None:
    """Refuse options that do not name one plant, and a trial's name that is taken."""
    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists already, and a trial is never overwritten. Give --out a new name.")
    if port and isinstance(port, int):
        raise InputError(f"The port is {port!r}, and must be a name such as /dev/ttyACM0. For none, give emulate=True.")
    if emulate and port:
        raise InputError("--emulate starts its own port. Give either it or --port.")
    if calibration and not (port or emulate):
        raise InputError("--calibration is for a real arm. Give --port too.")


def run(
    launch: LaunchLike = "reach",
    *,
    arm: Any = None,
    task: Any = None,
    controller: Any = None,
    policy: str | Path | None = None,
    seed: int | None = None,
    set: Settings = (),
    out: str | Path | None = None,
    realtime: bool = False,
    view: bool = False,
    emulate: bool = False,
    port: str | None = None,
    calibration: str | Path | None = None,
) -> "Trial":
    """Run a launch and return its trial. After Ctrl-C the arm stops, and then KeyboardInterrupt is raised.

    Args:
        launch: A task's name, a YAML file, or the mapping that such a file holds.
        arm: A bundled name, a robot or YAML file, an `arm` mapping, or an Arm.
        task, controller: A kind, `module:Class`, a class, or an object.
        set: Overrides of any key: `{"task.target": [0.3, 0.1, 0.4]}`.
        out: The trial's path, which must be new; the default is in `runs/`.
        realtime, view: Keep to the wall clock; and show MuJoCo's viewer.
        emulate, port, calibration: Drive the arm's bus through the emulator, or a real arm on a serial port.
    """
    check_plant(emulate=emulate, port=port, calibration=calibration, out=out)
    if view and (emulate or port):
        raise InputError(
            "--view shows a simulation. To see a run on a bus, use `armloop replay TRIAL --view` after it."
        )
    asked = request(launch, arm=arm, task=task, controller=controller, policy=policy, seed=seed, set=set)
    if emulate or port:
        from armloop.launch.deploy import deploy

        return deploy(asked, port=port, calibration=calibration, out=out)
    from armloop.launch.assembly import assemble
    from armloop.launch.simulation import simulate

    return simulate(assemble(asked), out=out, realtime=realtime, view=view)
