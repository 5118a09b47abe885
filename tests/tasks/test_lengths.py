"""Lengths in another unit are refused everywhere, and goals out of reach on a bus."""

from pathlib import Path

import numpy as np
import pytest
from emulated import Stepped

import armloop
from armloop.common.errors import InputError
from armloop.launch import run
from armloop.planning.moves import MovePlanner

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def arm():
    return armloop.load_arm("so101")


def obstacle(**keys):
    return {"scene.obstacles": [keys]}


@pytest.mark.parametrize(
    ("task", "settings", "advice"),
    [
        ("reach", {"task.target": [300, 0, 400]}, "millimetres, give 0.3, 0, 0.4"),
        ("reach", {"task.target": [20, -5, 10]}, "centimetres, give 0.2, -0.05, 0.1"),
        ("reach", {"task.tolerance": 5}, "millimetres, give 0.005"),
        ("via", {"task.points": [[0.2, 0, 0.2], [250, 0, 100]]}, "millimetres, give 0.25, 0, 0.1"),
        ("track", {"task.size": 5}, "centimetres, give 0.05"),
        ("track", {"task.waypoints": "way.csv"}, r"centimetres.*x \[cm\]"),
        ("throw", {"task.target": [500, 0]}, "millimetres, give 0.5, 0"),
        ("throw", {"task.bin": [0.5, 0, 15]}, "centimetres, give 0.15"),
        ("reach", obstacle(center=[200, 0, 100], radius=30), "obstacle 1.*millimetres, give 0.2, 0, 0.1"),
        ("reach", obstacle(center=[20, 0, 5], size=[1, 10, 10]), "obstacle 1.*centimetres"),
        ("reach", obstacle(center=[0.3, 0, 0.1], size=[20, 300, 200]), "size.*millimetres, give 0.02, 0.3, 0.2"),
        ("reach", obstacle(center=[0.3, 0, 0.1], radius=5), "radius.*centimetres, give 0.05"),
        ("reach", {"scene.floor": -750}, "millimetres, give -0.75"),
        ("reach", {"arm.base.position": [0, 0, 75]}, "centimetres, give 0, 0, 0.75"),
    ],
)
def test_a_length_in_another_unit_is_refused_with_that_unit(arm, task, settings, advice):
    Path("way.csv").write_text("x,y,z\n25,0,15\n25,5,15\n")
    with pytest.raises(InputError, match=advice):
        run(task, arm=arm, set=settings)


@pytest.mark.parametrize("move", [MovePlanner.to_pose, MovePlanner.line])
def test_a_move_in_millimetres_is_refused(arm, move):
    with pytest.raises(InputError, match=r"millimetres, give 0\.25, 0, 0\.15"):
        move(MovePlanner(arm, 0.01), np.r_[arm.home, 0 * arm.home], [250, 0, 150])


def test_large_and_distant_things_in_metres_are_accepted():
    wall, ground = {"center": [10, 0, 2], "size": [0.3, 30, 4]}, {"center": [0, 0, -1.1], "size": [100, 100, 2]}
    assert len(armloop.load_arm("so101", scene={"obstacles": [wall, ground]}).robot.scene.obstacles) == 2


def bars(mesh_unit, scale=1.0, joint_unit=1.0):
    """Write an arm of two 0.2 m bars, with its mesh and its joints in these units (m)."""
    corners = [(x, y, z) for x in (0.02, 0.18) for y in (-0.01, 0.01) for z in (-0.01, 0.01)]
    vertices = " ".join(map(str, np.ravel(corners) / mesh_unit))
    link = '<joint axis="0 0 1" range="-90 90"/><geom type="mesh" mesh="bar"/>'
    link += '<inertial pos="0.1 0 0" mass="0.3" diaginertia="1e-4 1e-3 1e-3"/>'
    Path("bars.xml").write_text(
        f'<mujoco><asset><mesh name="bar" vertex="{vertices}" scale="{scale} {scale} {scale}"/></asset><worldbody>'
        f'<body name="upper" pos="0 0 0.5">{link}<body name="fore" pos="{0.2 / joint_unit} 0 0">{link}'
        '<site name="tip" pos="0.2 0 0"/></body></body></worldbody></mujoco>'
    )
    return "bars.xml"


@pytest.mark.parametrize(
    ("units", "advice"),
    [
        ((0.001,), 'millimetres, give it scale="0.001 0.001 0.001"'),
        ((0.01,), "centimetres"),
        ((1.0, 0.01), "remove their `scale`"),
        ((0.001, 1.0, 0.001), "200 m long"),
    ],
)
def test_a_robot_file_in_another_unit_is_refused(units, advice):
    with pytest.raises(InputError, match=advice):
        armloop.load_arm(bars(*units))


def test_a_mesh_in_millimetres_with_its_scale_is_accepted():
    assert armloop.load_arm(bars(0.001, 0.001)).size == pytest.approx(0.4)


@slow
@pytest.mark.parametrize(
    ("task", "settings", "cause"),
    [
        ("reach", {"task.target": [0.9, 0, 0.2]}, "out of reach"),
        ("reach", {"task.target": [0.2, 0, -0.04]}, "collision"),
        ("via", {"task.points": [[0.7, 0, 0.2], [0.25, 0, 0.2]]}, "out of reach"),
        ("track", {"task.waypoints": "way.csv"}, "out of reach"),
    ],
)
def test_a_real_arm_does_not_set_out_for_a_goal_out_of_reach(task, settings, cause):
    Path("way.csv").write_text("time,x,y,z\n0,0.6,0,0.2\n1,0.6,0.05,0.2\n")
    rig = Stepped("so101")
    with pytest.raises(InputError, match=f"{cause}.*nothing has moved"):
        run(task, arm="so101", controller="lqr", set=settings, port=rig.link, calibration=rig.calibration)
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)


@slow
def test_a_goal_out_of_reach_by_less_than_its_tolerance_is_run(caplog):
    settings = {"task.target": [0.5, 0, 0.1166], "task.tolerance": 0.04, "emulator.clock": "stepped"}
    assert run("reach", arm="so101", controller="lqr", set=settings, emulate=True).metrics["reached"]
    assert "out of reach" in caplog.text
