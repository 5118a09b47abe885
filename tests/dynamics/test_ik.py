"""`arm.ik` and `arm.jacobian`, judged by MuJoCo's kinematics and by closed forms."""

import mujoco
import numpy as np
import pytest
from random_arms import random_arm
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from armloop.common.errors import InputError
from armloop.dynamics import load_arm
from armloop.dynamics.robot import TOOL_SITE

TWO_LINKS = """<mujoco><worldbody><body pos="0 0 1"><joint/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".01"/>
<body pos=".4 0 0"><joint range="-150 150"/><geom type="capsule" fromto="0 0 0 .3 0 0" size=".01"/>
<site name="tool" pos=".3 0 0" euler="0 0 90"/></body></body></worldbody></mujoco>"""


def in_mujoco(arm, q):
    """Return the tool's position, rotation and Jacobian."""
    model, data = arm.robot.model, mujoco.MjData(arm.robot.model)
    arm.robot.place(data, q)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    tool, jacobian = data.site(TOOL_SITE), np.zeros((6, model.nv))
    mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], tool.id)
    return tool.xpos, Rotation.from_matrix(tool.xmat.reshape(3, 3)), jacobian[:, arm.robot.dofs]


def poses_of(arm, count):
    return np.random.default_rng(7).uniform(
        np.maximum(arm.limits.low, -3), np.minimum(arm.limits.high, 3), (count, arm.n)
    )


@pytest.mark.parametrize(
    "name", ["iiwa14", "so101", *(pytest.param(seed, marks=pytest.mark.slow) for seed in (11, 12))]
)
def test_every_pose_is_solved_inside_the_limits(name, tmp_path):
    arm = load_arm(name if isinstance(name, str) else random_arm(name, tmp_path))
    for index, q in enumerate(poses_of(arm, 60)):
        position, rotation, jacobian = in_mujoco(arm, q)
        assert arm.jacobian(q) == pytest.approx(jacobian, abs=1e-9)
        orientation = (rotation.as_quat(scalar_first=True), tuple(rotation.as_euler("xyz")), None)[index % 3]
        found = arm.ik(position, orientation, near=arm.home if index % 2 else None)
        reached, turned, _ = in_mujoco(arm, found)
        assert (found >= arm.limits.low).all() and (found <= arm.limits.high).all()
        assert reached == pytest.approx(position, abs=1e-6)
        assert orientation is None or (turned * rotation.inv()).magnitude() < 1e-5


def test_the_nearest_elbow_and_turn_are_chosen(tmp_path):
    (tmp_path / "arm.xml").write_text(TWO_LINKS)
    arm, point = load_arm(tmp_path / "arm.xml"), [0.5, 0, 1]
    solutions = np.array(
        [[side * np.arctan(0.75) + 2 * np.pi * k, -side * np.pi / 2] for side in (1, -1) for k in range(-2, 3)]
    )
    for near in np.random.default_rng(0).uniform([-9, -2.5], [9, 2.5], (40, 2)):
        nearest = solutions[np.linalg.norm(solutions - near, axis=1).argmin()]
        assert arm.ik(point, near=near) == pytest.approx(nearest, abs=1e-5)
    assert arm.ik([0.7, 0, 1], near=[1, 1]) == pytest.approx([0, 0], abs=2e-3)  # stretched out, where it is singular
    for beyond in ([0.7003, 0, 1], [0.5, 0, 1.001], [0.15, 0, 1]):  # the last needs the elbow past its limit
        assert arm.ik(beyond) is None
    assert arm.ik(point, [0, 0, 0]) is None


def test_a_redundant_arm_comes_as_near_as_an_optimiser_does():
    arm = load_arm("iiwa14")
    for q in 0.7 * poses_of(arm, 5):
        near, point = q + 0.3, arm.tool_position(q)
        there = {"type": "eq", "fun": lambda x, point=point: arm.tool_position(x) - point}
        best = minimize(lambda x, near=near: ((x - near) ** 2).sum(), q, constraints=there, tol=1e-10)
        assert np.linalg.norm(arm.ik(point, near=near) - near) < 1.01 * np.sqrt(best.fun)


def test_a_tool_offset_is_in_the_tools_frame(tmp_path):
    (tmp_path / "arm.xml").write_text(TWO_LINKS)
    arm = load_arm(tmp_path / "arm.xml", tool="tool", tool_offset=[0.1, 0, 0.02])
    assert arm.tool_position([0, 0]) == pytest.approx([0.7, 0.1, 1.02])
    assert arm.ik([0.7, 0.1, 1.02], near=[0, 0.1]) == pytest.approx([0, 0], abs=1e-5)
    with pytest.raises(InputError, match=r"tool_offset.*millimetres"):
        load_arm(tmp_path / "arm.xml", tool_offset=[0, 0, 120])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0.2, 0],), "position has shape"),
        (([0.2, 0, np.nan],), "NaN"),
        ((["0.2", 0, 0],), "numbers"),
        (([True, 0, 0],), "numbers"),
        (([0.2, 0, 0.1], [0, 90, 0]), "degrees"),
        (([0.2, 0, 0.1], [0, 0, 0, 0]), "unit quaternion"),
        (([0.2, 0, 0.1], None, [0, 0]), "near has shape"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        load_arm("so101").ik(*arguments)
