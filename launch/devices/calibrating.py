"""`calibrate`: measure or import an arm's joint calibration, and save it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from armloop.common.errors import ArmloopError, Fault, InputError
from armloop.common.files import require_writable, written_whole
from armloop.common.outputs import CALIBRATION
from armloop.common.progress import log
from armloop.hw.joints import default_path
from armloop.hw.transport.port import Link
from armloop.launch.devices.ports import calibration_for, opened, press_enter, wired_launch
from armloop.launch.spec import Settings

if TYPE_CHECKING:
    from armloop.calibration.guidance import Guide, Step
    from armloop.launch.devices.touring import Confirm


def calibrate(
    arm: Any,
    port: str | Path | Link | None = None,
    *,
    out: str | Path | None = None,
    from_lerobot: str | Path | None = None,
    emulate: bool = False,
    set: Settings = (),
    guide: "Guide | None" = None,
    confirm: "Confirm | None" = None,
    tour_only: bool = False,
) -> dict[str, Any]:
    """Measure each joint's zero, direction and range, or import them; check them with a tour, and save them.

    A calibration that fails its tour, or whose tour is cut short, replaces nothing. It is saved as `.unchecked`.

    Args:
        out: Default: the place where `run` looks for this arm's. A calibration that is there is kept as `.old`.
        from_lerobot: A LeRobot calibration to import instead. With a `port`, it is checked against the servos.
        emulate: Try the procedure on the emulator, where a stand-in moves the arm. Saves only with `out`.
        guide: Has each step carried out; by default, a person at the terminal does.
        confirm: Gives the go-ahead for the tour, and answers its questions; by default that person too. With a `guide`
            and without this, there is no tour.
        tour_only: Check the calibration that is saved already, and change nothing.
    """
    from armloop.calibration import joints, lerobot
    from armloop.calibration.guidance import Step
    from armloop.hw import joints as mapping
    from armloop.hw.wiring import connect
    from armloop.launch.devices import touring

    if emulate and (port or from_lerobot):
        raise InputError("--emulate has an arm of its own. Leave out --port and --from-lerobot.")
    if not (port or emulate or from_lerobot):
        raise InputError("Name the arm's serial port with --port, or a file with --from-lerobot.")
    if tour_only and (from_lerobot or not (port or out)):
        raise InputError(
            "--tour checks a saved calibration: give --port, or --emulate and --out, and no file to import."
        )
    launch, robot = wired_launch(arm, set)
    path = Path(out) if out else None if emulate else default_path(robot.name)
    if path and not tour_only:
        # By the end, a person has done the work, and the servos may no longer match the old file.
        require_writable(path, CALIBRATION)
        if path.is_file():
            require_writable(f"{path}.old", CALIBRATION)
    if emulate:
        from armloop.hw.emulator.wire import Emulator, SteppedLink

        port = SteppedLink(Emulator(robot, launch.world, launch.emulator))
        bench = port.emulator.bench
        confirm = confirm or (None if guide else touring.onlooker(lambda: bench.positions))
        guide = guide or stand_in(port)
    confirm = confirm or (None if guide else touring.ask_person)
    calibration = lerobot.from_lerobot(from_lerobot, robot) if from_lerobot else None
    if tour_only:
        calibration = calibration_for(robot, out)
    with ExitStack() as stack:
        bus = connect(robot, stack.enter_context(opened(port))) if port else None
        if calibration is None:
            assert bus
            calibration = joints.calibrate_joints(robot, bus, guide or _person)
        elif bus:
            mapping.check(calibration, bus.family, bus.devices)
        if unsure := lerobot.unsure_joints(calibration, robot) if from_lerobot else []:
            names = " and ".join(robot.joints[index] for index in unsure)
            doubt = f"The file cannot tell whether its sweep of {names} reached both stops. If not, the zero is off."
            if bus and (guide or (confirm and confirm(touring.Question(f"{doubt} Find out now, by hand?")))):
                joints.confirm_sweeps(robot, bus, guide or _person, calibration, unsure)
            else:
                log.warning("%s Importing it with --port, in a terminal, finds out.", doubt)
    toured = False
    try:
        if port and confirm and (toured := confirm(touring.GO_AHEAD)):
            if guide:  # a person has been told so already
                lying = dict(zip(robot.joints, robot.rest.tolist(), strict=True))
                guide(Step("Lay the arm down.", lying), lambda: None)
            touring.tour(launch, port, calibration, confirm)
    except (ArmloopError, KeyboardInterrupt) as error:
        kept = ""
        if path and not tour_only:
            calibration.save(f"{path}.unchecked")
            kept = f" The calibration is in {path}.unchecked, to correct by hand or to give to --calibration."
        if isinstance(error, KeyboardInterrupt):
            log.warning("The check tour was cut short.%s", kept)
            raise
        raise Fault(
            f"The check tour failed. {error}{kept} If the arm holds, support it and run `armloop release --now`."
        ) from None
    if path and not tour_only:
        if path.is_file():
            with written_whole(f"{path}.old", CALIBRATION) as scratch:
                scratch.write_bytes(path.read_bytes())
        calibration.save(path)
    return {"calibration": path and str(path), "toured": bool(toured), **calibration.as_json()}


def _person(step: "Step", sample: Callable[[], object]) -> None:
    done = Event()

    def follow() -> None:
        while not done.wait(0.01):
            sample()

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            press_enter(step.text)
        finally:
            done.set()
    following.result()


def stand_in(link: Any) -> "Guide":
    """Return a guide that moves the arm behind a SteppedLink just as each step says."""

    def guide(step: "Step", sample: Callable[[], object]) -> None:
        log.info("%s", step.text)
        bench, before = link.emulator.bench, None
        bench.move_by_hand(bench.positions | step.pose)
        while bench.positions != before:
            before = bench.positions
            link.wait(link.now() + 0.05)
            sample()

    return guide
