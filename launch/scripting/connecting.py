"""`connect`: an arm for a script to command, in MuJoCo, on the emulator or on a port."""

import atexit
import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import mujoco

from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.gripping import articulated
from armloop.dynamics.robot import Robot
from armloop.hw.joints import Calibration
from armloop.hw.transport.port import Link
from armloop.hw.wiring import whole_arm
from armloop.launch import running
from armloop.launch.assembly import rate_for
from armloop.launch.connection.connection import Connection
from armloop.launch.connection.recording import open_trial
from armloop.launch.connection.remote import RemoteConnection
from armloop.launch.deploy import Deployment
from armloop.launch.devices.ports import Prompt, press_enter
from armloop.launch.scripting.connected_arm import ConnectedArm
from armloop.launch.spec import Launch, Settings, is_of_task, pairs_of
from armloop.sim.plant import MujocoPlant


def connect(
    arm: Any = None,
    port: str | Path | Link | None = None,
    *,
    emulate: bool = False,
    calibration: str | Path | Calibration | None = None,
    set: Settings = (),
    out: str | Path | None = None,
    realtime: bool = False,
    view: bool = False,
    passive: bool = False,
    prompt: Prompt = press_enter,
) -> ConnectedArm:
    """Take hold of an arm where it is, and start to record. Use the result in a `with` block, or `close` it.

    In MuJoCo, time passes only inside calls that wait, unless `realtime` or `view` is given. On the wall clock,
    the loop has a process of its own.

    Args:
        arm, port, emulate, calibration, out: As for `run`.
        set: Keys of a launch, such as `scene.obstacles` or `world.payload`.
        view: Show the arm in MuJoCo's viewer.
        passive: Only read, as from a leader arm. Torque stays as it is, and in MuJoCo off.
        prompt: On a real arm, shows a text and returns once the person agrees to go on.
    """
    running.check_plant(emulate=emulate, port=port, calibration=calibration, out=out)
    for key, _ in pairs_of(set):
        if is_of_task(key):
            raise InputError(f"{key} belongs to a task. Give it to the connected arm's `run`.")
    request = running.request(arm=arm, set=set)
    launch, robot = request.launch, None
    if emulate or port:
        if whole_arm(launch.arm) is not launch.arm:
            raise InputError("A script drives every joint that is on the bus. Leave out `arm.joints`.")
        link = None if isinstance(port, str | Path) else port
        stepped = link.stepped if link else emulate and launch.emulator.clock == "stepped"
        if stepped and realtime:
            raise InputError("A stepped emulator is not on the wall clock. Leave out `realtime` or `emulator.clock`.")
        realtime, opening = not stepped, functools.partial(_on_bus, launch, port, calibration, out, passive)
    else:
        robot, realtime = request.load_robot(), realtime or view
        opening = functools.partial(_in_mujoco, launch, robot, out, realtime, passive)
    with ExitStack() as undo:
        connection: Any = undo.enter_context(RemoteConnection(opening) if realtime else opening())
        connected = ConnectedArm(connection, launch, prompt, passive)
        connected.wait(connection.dt)  # for a first reading
        if view:
            undo.enter_context(_window(robot or request.load_robot(), connected))
        connected.recover()
        atexit.register(connected.close)
        undo.callback(atexit.unregister, connected.close)
        connected.close_with(undo.pop_all())
    return connected


@contextmanager
def _in_mujoco(
    launch: Launch, robot: Robot, out: str | Path | None, realtime: bool, passive: bool
) -> Iterator[Connection]:
    arm, start = Arm(robot), robot.rest if passive else robot.home
    rate, sensing = rate_for(launch, arm), launch.estimator
    if sensing.enabled is None and not arm.beyond_equations:  # as on a bus: a stop carries the load that it finds
        sensing = sensing.model_copy(update={"enabled": True})
    launch = launch.model_copy(update={"rate": rate, "estimator": sensing})
    plant = MujocoPlant(robot, launch.world, 1 / rate, start, launch.seed, backlash=True, bus=True)
    recorder = open_trial(launch, robot, plant, start, realtime=realtime, out=out)
    with Connection(arm, plant, 1 / rate, launch.estimator, launch.safety, realtime, recorder) as connection:
        if passive:
            connection.release()
        yield connection


@contextmanager
def _on_bus(launch: Launch, port: Any, calibration: Any, out: str | Path | None, passive: bool) -> Iterator[Connection]:
    with Deployment(launch, port, calibration, passive=passive) as deployment:
        connection = deployment.connect(out)
        try:
            with connection:
                yield connection
        finally:
            deployment.remember_scene(connection)


def _window(robot: Robot, connected: ConnectedArm) -> Any:
    from armloop.sim.viewer import arrange, window

    robot = articulated(robot)
    data = mujoco.MjData(robot.model)

    def qpos() -> Any:
        state = connected.state
        arrange(robot, data, state.q, state.grip, state.objects)
        return data.qpos

    return window(robot, qpos)
