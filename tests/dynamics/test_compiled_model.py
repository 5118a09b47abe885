import copy

import casadi as ca
import mujoco
import numpy as np
import pytest
from mujoco import rollout
from random_arms import random_tree

from armloop.common.errors import InputError
from armloop.dynamics import Kernel, Problem, Rollouts, linearize, load_arm
from armloop.dynamics.compiler.equations import potential_energy

OFF = mujoco.mjtDisableBit


def in_mujoco(arm, x0, controls, dt, off=OFF.mjDSBL_CONSTRAINT, servo=False, model=None):
    """States (batch, steps, 2n) after each step."""
    model = copy.copy(model or arm.robot.model)
    model.opt.timestep = dt
    model.opt.disableflags |= int(off) | int(OFF.mjDSBL_CONTACT)
    if servo:
        model.actuator_biasprm[:, 1:3] = -np.column_stack([arm.actuators.kp, arm.actuators.kd])
    data = mujoco.MjData(model)
    arm.robot.place(data, x0[: arm.n], x0[arm.n :])
    states, _ = rollout.rollout(model, data, np.r_[0, data.qpos, data.qvel][None], controls)
    return states[..., np.r_[1 + arm.robot.qpos, 1 + model.nq + arm.robot.dofs]]


def random_motion(arm, seed, batch=5, steps=10):
    random = np.random.default_rng(seed)
    x0 = np.r_[arm.home, np.zeros(arm.n)] + random.uniform(-0.3, 0.3, 2 * arm.n)
    return x0, arm.holding_torque(x0[: arm.n]) + arm.inertias * random.normal(0, 10, (batch, steps, arm.n))


@pytest.mark.parametrize("seed", range(6))
def test_step_equals_mujoco_on_random_trees_at_every_vector_width(seed, tmp_path):
    path = random_tree(seed, tmp_path)
    arm = load_arm(path, actuators="torque")
    assert arm.beyond_equations is None
    x0, controls = random_motion(arm, seed, batch=11)
    expected = in_mujoco(arm, x0, controls, 0.002)
    problem = Problem(arm.system(0.002, friction=False), 10)
    for bits in (128, 256, 512):
        result = Rollouts(problem, lanes=bits // 64).run(problem.table(), x0, controls, keep=["states"])
        np.testing.assert_allclose(result.states[:, 1:], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_derivatives_match_finite_differences(seed, tmp_path):
    arm = load_arm(random_tree(seed, tmp_path), actuators="torque")
    x0, controls = random_motion(arm, seed)
    system, z = arm.system(0.01, friction=False), np.r_[x0, controls[0, 0]]
    (A,), (B,) = linearize(system, x0[None], controls[0, :1])

    def step(z):
        return system.function(z[: system.nx], z[system.nx :], 0.01).full().ravel()

    differences = [(step(z + nudge) - step(z - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(len(z))]
    np.testing.assert_allclose(np.hstack([A, B]), np.transpose(differences), rtol=1e-5, atol=1e-7)


def test_float32_threads_and_many_starts():
    arm = load_arm("iiwa14")
    x0, controls = random_motion(arm, 0, batch=37, steps=30)
    controls[:3] *= 1000  # past the torque limits, which must clip as MuJoCo's do
    exact = arm.rollout(x0, controls, dt=0.002)
    np.testing.assert_array_equal(exact[:, 0], np.tile(x0, (37, 1)))
    np.testing.assert_allclose(exact[:, 1:], in_mujoco(arm, x0, controls, 0.002), atol=1e-8)
    single = arm.rollout(x0, controls.astype(np.float32), dt=0.002)
    assert single.dtype == np.float32
    np.testing.assert_allclose(single[3:], exact[3:], atol=1e-3)
    np.testing.assert_array_equal(arm.rollout(x0, controls, dt=0.002, threads=3), exact)
    np.testing.assert_array_equal(arm.rollout(exact[:, 10], controls[:, 10:], dt=0.002), exact[:, 10:])


def test_nan_is_not_hidden_by_the_torque_limit():
    arm = load_arm("pendulum")
    assert np.isnan(arm.rollout([0, 0], np.full((1, 2, 1), np.nan), dt=0.01)[0, 1:]).all()


@pytest.mark.parametrize("name, inputs", [("so101", "position"), ("openarm", "impedance")])
def test_loops_inside_the_actuators_equal_mujocos(name, inputs):
    arm, random = load_arm({"model": name, "bus": None}), np.random.default_rng(0)
    x0 = np.r_[arm.home, np.zeros(arm.n)]
    goal, speed, torque = random.uniform(-0.25, 0.25, (3, 4, 30, arm.n))  # enough to saturate
    goal, speed, torque = goal + arm.home, *(each * (inputs == "impedance") for each in (speed, torque))
    controls = goal if inputs == "position" else np.concatenate([goal, speed, torque], axis=2)
    expected = in_mujoco(arm, x0, arm.actuators.kp * goal + arm.actuators.kd * speed + torque, 0.001, servo=True)
    ours = arm.rollout(x0, controls, dt=0.001, inputs=inputs, friction=False)
    np.testing.assert_allclose(ours[:, 1:], expected, atol=1e-9)


def test_makers_own_position_actuators_give_the_same_motion(shared):
    path = shared / "models/iiwa14/iiwa14.xml"
    arm = load_arm(path)
    x0 = np.r_[arm.home, np.zeros(7)]
    goals = arm.home + np.random.default_rng(0).uniform(-0.2, 0.2, (3, 20, 7))
    expected = in_mujoco(arm, x0, goals, 0.01, model=mujoco.MjModel.from_xml_path(str(path)))
    np.testing.assert_allclose(arm.rollout(x0, goals, dt=0.01)[:, 1:], expected, atol=1e-9)


def test_stiff_servos_stay_stable_at_a_long_step():
    arm = load_arm("so101", gains={"elbow_flex": {"kp": 1000, "kd": 1}}, limits={"elbow_flex": {"torque": 1000}})
    states = arm.rollout(np.r_[arm.home, np.zeros(5)], np.tile(arm.home + 0.01, (1, 100, 1)), dt=0.02)
    assert abs(states[0, -1, 2] - arm.home[2] - 0.01) < 1e-3
    assert np.abs(states[0, -1, 5:]).max() < 0.02


def test_softened_friction_and_stops_stay_near_mujocos(tmp_path):
    path, joint = tmp_path / "geared.xml", 'armature=".03" damping=".6" frictionloss=".05" range="-60 60"'
    path.write_text(TWO_LINKS.format(f"<default><joint {joint}/></default>"))
    arm, x0 = load_arm(path), np.zeros(4)
    wiggle = 0.15 * np.sin(9 * 0.002 * np.arange(500)[:, None] + np.arange(2))[None]
    expected = in_mujoco(arm, x0, wiggle, 0.002, off=OFF.mjDSBL_CONTACT)[..., :2]
    assert np.abs(arm.rollout(x0, wiggle, dt=0.002)[:, 1:, :2] - expected).max() < 0.0005
    assert np.abs(arm.rollout(x0, wiggle, dt=0.002, friction=False)[:, 1:, :2] - expected).max() > 0.01
    shove = np.tile([3.0, 1.5], (1, 1000, 1))
    expected = in_mujoco(arm, x0, shove, 0.002, off=OFF.mjDSBL_CONTACT)[..., :2]
    assert np.abs(expected[0, -1] - arm.limits.high).max() < 0.01
    assert np.abs(arm.rollout(x0, shove, dt=0.002, stops=True)[:, 1:, :2] - expected).max() < 0.01


TWO_LINKS = """<mujoco><worldbody><body name="upper" pos="0 0 1">
<joint name="a" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 -.3" size=".02"/>
<body name="lower" pos="0 0 -.3"><joint name="b" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 -.3" size=".02"/>
<site name="tool" pos="0 0 -.3"/></body></body></worldbody>{}</mujoco>"""


def test_a_mimic_joint_folds_into_its_leader(tmp_path):
    path = tmp_path / "mimic.xml"
    path.write_text(TWO_LINKS.format('<equality><joint joint1="b" joint2="a" polycoef="0.1 -0.5 0 0 0"/></equality>'))
    arm = load_arm(path)
    assert (arm.joints, arm.beyond_equations) == (("a",), None)
    x0, controls = np.array([0.5, 0.0]), np.full((1, 500, 1), 0.2)
    expected = in_mujoco(arm, x0, controls, 0.001, off=OFF.mjDSBL_CONTACT)
    np.testing.assert_allclose(arm.rollout(x0, controls, dt=0.001)[:, 1:, 0], expected[..., 0], atol=2e-3)


def test_a_tendon_runs_on_mujoco_behind_the_same_interface(tmp_path, caplog):
    from armloop.launch import run

    path = tmp_path / "tendon.xml"
    joints = '<joint joint="a" coef="1"/><joint joint="b" coef="-1"/>'
    path.write_text(TWO_LINKS.format(f'<tendon><fixed name="band" stiffness="0.3">{joints}</fixed></tendon>'))
    arm = load_arm(path)
    assert "Planning on MuJoCo" in caplog.text
    x0, controls = random_motion(arm, 0)
    np.testing.assert_allclose(
        arm.rollout(x0, controls, dt=0.002)[:, 1:], in_mujoco(arm, x0, controls, 0.002), atol=1e-9
    )
    assert run("reach", arm=arm, controller="ilqr").metrics["error_m"] < 0.002


def test_kinematics_and_energy_on_numbers_and_symbols():
    arm = load_arm("openarm")
    poses = arm.home + np.random.default_rng(0).uniform(-1, 1, (2, 3, 7))
    data = mujoco.MjData(arm.robot.model)
    arm.robot.place(data, poses[1, 2])
    mujoco.mj_kinematics(arm.robot.model, data)
    np.testing.assert_allclose(arm.tool_position(poses)[1, 2], data.site("armloop_tool").xpos, atol=1e-12)
    np.testing.assert_allclose(arm.tool_rotation(poses[1, 2]).ravel(), data.site("armloop_tool").xmat, atol=1e-12)
    q = ca.SX.sym("q", 7)
    assert isinstance(arm.tool_position([q[i] for i in range(7)]), ca.SX)
    slope = ca.Function("slope", [q], [ca.gradient(potential_energy(arm.tree, q), q)])
    np.testing.assert_allclose(slope(poses[0, 0]).full().ravel(), arm.holding_torque(poses[0, 0]), atol=1e-10)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-14), (np.float32, 5e-7)])
def test_polynomial_sine_and_cosine(dtype, tolerance):
    from armloop.dynamics import System

    problem = Problem(System(lambda x, u: [ca.sin(x[0]), ca.cos(x[0])], nx=2, nu=1, dt=1), 1)
    angles = np.r_[np.linspace(-7, 7, 1001), np.linspace(-500, 500, 1001)].astype(dtype).astype(float)
    ends = Rollouts(problem, dtype=dtype).run(problem.table(), np.column_stack([angles, angles])).ends
    np.testing.assert_allclose(ends, np.column_stack([np.sin(angles), np.cos(angles)]), rtol=0, atol=tolerance)


def test_every_operation_equals_casadis():
    a, b = ca.SX.sym("a"), ca.SX.sym("b")
    unary = "sqrt fabs floor ceil exp expm1 log log1p tan asin acos atan sinh cosh tanh asinh atanh erf sign"
    binary = "fmin fmax fmod remainder hypot atan2 copysign power lt le eq ne logic_and logic_or"
    terms = [getattr(ca, name)(a) for name in unary.split()] + [getattr(ca, name)(a, b) for name in binary.split()]
    terms += [ca.if_else(b > 0, a, -a), ca.logic_not(b), 1 / a, a**2, a**2.5, ca.acosh(1 + a), 2 * a - b / a]
    function = ca.Function("all", [a, b], [ca.vertcat(*terms)])
    left, right = np.array([[0.3, 0.9, 0.5, 0.7]]), np.array([[-0.7, 0.2, 0.5, 2.0]])
    np.testing.assert_allclose(Kernel(function)(left.T, right.T), function(left, right).full().T, rtol=1e-14)


@pytest.mark.parametrize(
    "x0, controls, message",
    [
        ([0, 0], np.zeros((3, 1)), "batch, steps"),
        ([0, 0, 0], np.zeros((1, 3, 1)), "x0"),
        ([0, 0], np.zeros((1, 3, 2)), "controls"),
    ],
)
def test_wrong_shapes_are_named(x0, controls, message):
    with pytest.raises(InputError, match=message):
        load_arm("pendulum").rollout(x0, controls, dt=0.01)
