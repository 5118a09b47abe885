"""Permission for a fast tool, and room to coast, against the emulator with its host gone."""

from pathlib import Path

import numpy as np
import pytest
from emulated import Stepped

import armloop
from armloop.common.errors import InputError
from armloop.launch import deploy, run
from armloop.launch.fast_motions import Coasting, Instant
from armloop.launch.running import request
from armloop.planning.coasting import LEAST_SPARE, SPARE

pytestmark = pytest.mark.slow


class KilledError(BaseException):
    pass


def coast(rig):
    """Return the true poses of an arm that is left alone."""
    return np.array([(rig.wait(0.01), rig.q)[1] for _ in range(100)])


@pytest.mark.parametrize(
    ("arm", "settings", "least"),
    [("openarm", {"task.target": [6.5, 0], "safety.tool_speed": 9}, 0.5), ("so101", {}, 0.15)],
)
def test_the_predicted_coasting_is_what_the_emulated_arm_does(arm, settings, least):
    def write(command):
        alive(command)
        ticks.extend([None] * (len(prompts) == 2))
        if len(ticks) * parts.dt >= parts.task.opens_at:
            state = states[-1]
            last.append(Instant(0.0, state.q, state.v, held.plant.command))
            rig.link.send = dead
            raise KilledError

    def dead(*_):
        raise KilledError

    rig, asked, prompts, ticks, states, last = Stepped(arm), request("throw", arm=arm, set=settings), [], [], [], []
    with deploy.Deployment(asked.launch, rig.link, rig.calibration, prompts.append) as held:
        parts, alive, read = held.assemble(asked), held.plant.write, held.plant.read
        held.plant.write, held.plant.read = write, lambda time: states.append(read(time)) or states[-1]
        with pytest.raises(KilledError):
            held.run(parts)
    (predicted,) = Coasting(held.arm, parts.dt, held.plant.delay).paths(last) - last[0].q
    true = coast(rig) - last[0].q
    assert np.abs(true).max() > least
    spare = max(SPARE * np.abs(predicted).max(), LEAST_SPARE)
    assert true.max(axis=0) == pytest.approx(predicted.max(axis=0), abs=spare)
    assert true.min(axis=0) == pytest.approx(predicted.min(axis=0), abs=spare)


def test_a_long_throw_on_a_real_arm_has_to_be_asked_for():
    rig = Stepped("openarm")
    with pytest.raises(InputError, match=r"reaches [5-9]\.\d\d m/s.*safety\.tool_speed=[5-9]"):
        run("throw", set={"task.target": [5, 0]}, port=rig.link, calibration=rig.calibration)
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)


def test_a_scripts_moves_and_tasks_keep_to_the_tool_speed_only_on_a_real_arm():
    rig, slow = Stepped("so101"), {"safety.tool_speed": 0.1, "emulator.clock": "stepped"}
    with armloop.connect("so101", rig.link, calibration=rig.calibration, set=slow) as robot:
        with pytest.raises(InputError, match="tool_speed"):
            robot.move_joints({"shoulder_pan": 1.0})
        with pytest.raises(InputError, match="tool_speed"):
            robot.run("reach", controller="lqr", set={"task.target": [0.1, 0.25, 0.2]})
        assert rig.q == pytest.approx(rig.robot.home, abs=0.03)
        robot.move_joints({"shoulder_pan": 0.2}, speed=0.05)
    with armloop.connect("so101", emulate=True, set=slow) as robot:
        robot.move_joints(robot.arm.home)


GOAL = [-0.6, 0, 0, 0.5, 0, 0, 0]
BESIDE = {"scene.obstacles": [{"center": [0.26, -0.41, 0.46], "radius": 0.02}], "emulator.clock": "stepped"}
"""A ball a few centimetres from the hand's way to GOAL, on the side to which the arm coasts."""


def test_a_fast_move_needs_room_that_a_gentle_one_does_not():
    with armloop.connect("openarm", emulate=True, set=BESIDE) as robot:
        robot.move_joints(robot.arm.home)
        with pytest.raises(InputError, match=r"too little room for this move.*obstacle 1"):
            robot.move_joints(GOAL, speed=1)
        assert robot.state.q == pytest.approx(robot.arm.home, abs=0.01)
        robot.move_joints(GOAL)
    with armloop.connect("openarm", set=BESIDE) as robot:
        robot.move_joints(GOAL, speed=1)


def test_a_fast_task_needs_room_on_a_bus_and_none_in_mujoco():
    arm = armloop.load_arm("openarm")
    rows = [["time", *arm.joints], [0, *arm.home], [0.7, *GOAL]]
    Path("way.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    settings = BESIDE | {"task.waypoints": "way.csv"}
    assert run("track", controller="lqr", set=settings).metrics["collisions"] == 0
    with pytest.raises(InputError, match=r"too little room for the task.*obstacle 1"):
        run("track", controller="lqr", set=settings, emulate=True)
