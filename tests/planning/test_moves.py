"""Planned moves, judged by MuJoCo's own kinematics and contacts, and by running them."""

import functools

import mujoco
import numpy as np
import pytest
from closed_loop import PARALLELOGRAM
from random_arms import random_arm
from scipy.spatial.transform import Rotation, Slerp

from armloop.common.errors import Fault, InputError
from armloop.dynamics import load_arm
from armloop.dynamics.robot import TOOL_SITE
from armloop.dynamics.scene_spec import Obstacle
from armloop.dynamics.servo_motors import TICK
from armloop.launch import run
from armloop.planning import MovePlanner
from armloop.tasks import Task

DT = 0.004
BUNDLED = ["so101", "openmanipulator", "openarm", "iiwa14", "pendulum"]
POST = {"obstacles": [{"center": [0.27, 0.11, 0.1], "size": [0.12, 0.02, 0.2]}]}

CART_AND_POLE = """<mujoco><worldbody><body pos="0 0 1"><joint name="cart" type="slide" axis="1 0 0" range="-1 1"/>
<geom size=".05"/><body><joint name="pole" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 -.5" size=".01"/>
<site name="tool" pos="0 0 -.5"/></body></body></worldbody>
<actuator><motor joint="cart" ctrlrange="-20 20"/></actuator></mujoco>"""

TWO_LINKS = """<mujoco><worldbody>
<body pos="0 0 1"><joint range="-170 170"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".01"/>
<body pos=".4 0 0"><joint range="-150 150"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".01"/>
<site name="tool" pos=".4 0 0"/></body></body></worldbody></mujoco>"""


@functools.cache
def planner_for(name, post=False):
    return MovePlanner(load_arm(name, POST if post else None), DT)


def planner_from(folder, text):
    (folder / "arm.xml").write_text(text)
    return MovePlanner(load_arm(folder / "arm.xml"), DT)


def at_rest(q):
    return np.r_[q, np.zeros(len(q))]


def seen(arm, poses):
    """Return the tool's positions and rotations, and the deepest overlap at each pose."""
    model, data, rows = arm.robot.model, mujoco.MjData(arm.robot.model), []
    for q in np.atleast_2d(poses):
        arm.robot.place(data, q)
        mujoco.mj_fwdPosition(model, data)
        tool = data.site(TOOL_SITE)
        rows.append((tool.xpos.copy(), tool.xmat.reshape(3, 3).copy(), -data.contact.dist.min(initial=0)))
    positions, rotations, depths = map(np.array, zip(*rows, strict=True))
    return positions, Rotation.from_matrix(rotations), depths


def off_line(points, start, end):
    return np.linalg.norm(np.cross(points - start, end - start), axis=1).max() / np.linalg.norm(end - start)


def assert_sound(planner, motion, x):
    """It begins in `x`, ends at rest, jumps nowhere and touches nothing."""
    assert (motion.states[0] == x).all() and not motion.v[-2:].any()
    assert np.diff(motion.q, axis=0) == pytest.approx(motion.v[1:] * motion.step, abs=1e-12)
    assert (np.abs(motion.v) <= planner.envelope.speed).all()
    assert (np.abs(motion.a) <= 1.001 * planner.envelope.braking).all()
    assert not seen(planner.arm, motion.q)[2].any()


def execute(arm, states, step, **settings):
    """Track `states` through the safety layer, and return the trial."""

    class Planned(Task):
        def __init__(self, arm, dt):
            super().__init__(arm, dt)
            self.start, self.reference = states[0, : arm.n], np.vstack([states, *[states[-1]] * 50])
            self.duration = (len(self.reference) - 1) * step

    trial = run("reach", arm=arm, task=Planned, controller="lqr", **settings)
    assert trial.summary["outcome"] == "completed" and trial.metrics["collisions"] == 0
    assert not trial.summary["interventions"]
    return trial


def assert_a_script_runs(planner, speed):
    """From rest: a joint move, a pose move that takes over from it halfway, and a line."""
    arm, servos = planner.arm, planner.arm.actuators.kind == "position"
    target, end = seen(arm, [arm.home - 0.03, arm.home + (0.03 if arm.n == 1 else -0.1)])[0]
    first = planner.to_joints(at_rest(arm.robot.rest), arm.home + 0.15, speed)
    half = len(first.states) // 2
    second = planner.to_pose(first.states[half], target, speed=speed)
    line = planner.line(second.states[-1], end, speed=speed)
    for motion, x in ((first, at_rest(arm.robot.rest)), (second, first.states[half]), (line, second.states[-1])):
        assert_sound(planner, motion, x)

    before = np.vstack([first.states[:half], second.states, *[second.states[-1]] * 50])
    world = {"world.mass_scale": 1.02, "world.delay": 0.001}
    trial = execute(arm, np.vstack([before, line.states]), line.step, set=world)
    points, rotations, _ = seen(arm, trial.q[trial.time >= len(before) * line.step])
    assert np.linalg.norm(points[-1] - end) < (0.005 if servos else 0.002)
    assert off_line(points, target, end) < (0.006 if servos else 0.002)
    if arm.n >= 7:
        assert (rotations * rotations[0].inv()).magnitude().max() < 0.02


@pytest.mark.parametrize("speed", [None, 1])
@pytest.mark.parametrize("name", ["so101", *(pytest.param(name, marks=pytest.mark.slow) for name in BUNDLED[1:])])
def test_bundled_arms_follow_their_moves(name, speed):
    assert_a_script_runs(planner_for(name), speed)


@pytest.mark.slow
def test_the_panda_follows_its_moves(shared):
    assert_a_script_runs(planner_for(shared / "models/panda/panda.yaml"), 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [11, 12])
def test_random_arms_follow_their_moves(seed, tmp_path):
    assert_a_script_runs(MovePlanner(load_arm(random_arm(seed, tmp_path)), DT), None)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["so101", "openarm", "iiwa14"])
def test_the_safety_layer_leaves_a_dash_to_the_end_of_a_range_alone(name):
    planner = planner_for(name)
    arm = planner.arm
    motion = planner.to_joints(at_rest(arm.home), {arm.joints[0]: arm.limits.high[0]}, speed=1)
    short = 0.003 + (2 * TICK if arm.actuators.bus_servos else 0.001)
    assert execute(arm, motion.states, motion.step).q[-1, 0] == pytest.approx(arm.limits.high[0] - short, abs=0.001)


def test_speed_is_a_share_of_the_limits_and_the_default_is_gentle():
    planner = planner_for("so101")
    x, goal = at_rest(planner.arm.home), {"shoulder_pan": 1.8}
    gentle, slow, half, full = (planner.to_joints(x, goal, speed) for speed in (None, 0.1, 0.5, 1))
    assert gentle.q[-1] == pytest.approx(np.r_[1.8, planner.arm.home[1:]])
    assert np.abs(gentle.v).max() == pytest.approx(1.2, abs=0.01)
    for motion, share in ((slow, 0.1), (half, 0.5), (full, 1)):
        assert 0.6 * share < np.abs(motion.v).max() / 4.7 <= share


def test_a_move_goes_round_an_obstacle_with_the_same_bits_each_time():
    planner = planner_for("so101", post=True)
    arm, x = planner.arm, at_rest(planner.arm.home)
    goal = arm.home + np.r_[-0.9, np.zeros(4)]
    assert seen(arm, np.linspace(arm.home, goal))[2].any()
    target = seen(arm, goal)[0][0]
    for plan in (lambda each: each.to_joints(x, goal), lambda each: each.to_pose(x, target)):
        motion = plan(planner)
        assert_sound(planner, motion, x)
        assert seen(arm, motion.q[-1])[0][0] == pytest.approx(target, abs=1e-5)
        assert (plan(MovePlanner(arm, DT)).states == motion.states).all()
    with pytest.raises(InputError, match=r"On the line, .*obstacle 1"):
        planner.line(x, target)


def test_a_pose_is_met_in_either_notation_by_the_nearest_configuration():
    planner = planner_for("iiwa14")
    x, near = at_rest(planner.arm.home), planner.arm.home + 0.2
    (position,), rotation, _ = seen(planner.arm, near)
    for orientation in (rotation[0].as_euler("xyz"), rotation[0].as_quat(scalar_first=True)):
        end = planner.to_pose(x, position, orientation).q[-1]
        (reached,), turned, _ = seen(planner.arm, end)
        assert reached == pytest.approx(position, abs=1e-5) and (turned * rotation.inv()).magnitude() < 1e-4
        assert np.linalg.norm(end - x[:7]) < 1.05 * np.linalg.norm(near - x[:7])


def test_a_detour_is_preferred_to_a_change_of_configuration(tmp_path):
    """The forearm's straight way is blocked, and that to the other elbow's pose is not."""
    (tmp_path / "arm.xml").write_text(TWO_LINKS)
    arm = load_arm(
        tmp_path / "arm.xml", {"obstacles": [{"center": [0.31, -0.732, 1], "radius": 0.01}]}, home=[-2, -0.2]
    )
    near, flipped = np.array([0.0, 2.0]), np.array([2.0, -2.0])
    assert seen(arm, np.linspace(arm.home, near, 400))[2].any()
    assert not seen(arm, np.linspace(arm.home, flipped, 400))[2].any()
    motion = MovePlanner(arm, DT).to_pose(at_rest(arm.home), seen(arm, flipped)[0][0])
    assert motion.q[-1] == pytest.approx(near, abs=1e-3) and not seen(arm, motion.q)[2].any()


@pytest.mark.slow
def test_another_configuration_is_taken_if_the_nearest_is_cut_off(tmp_path):
    """A post stops the upper arm from swinging past -0.3 rad."""
    (tmp_path / "arm.xml").write_text(TWO_LINKS)
    scene = {"obstacles": [{"center": [0.096, -0.03, 1], "radius": 0.01}]}
    arm = load_arm(tmp_path / "arm.xml", scene, home=[0.2, 2])
    near, flipped = np.array([-1.0, 2.0]), np.array([1.0, -2.0])
    assert not seen(arm, near)[2].any()
    motion = MovePlanner(arm, DT).to_pose(at_rest(arm.home), seen(arm, near)[0][0])
    assert motion.q[-1] == pytest.approx(flipped, abs=1e-3)


def test_a_line_turns_the_tool_evenly():
    planner = planner_for("iiwa14")
    x = at_rest(planner.arm.home)
    (start,), facing, _ = seen(planner.arm, planner.arm.home)
    end, wanted = start + [-0.2, 0.3, -0.1], Rotation.from_rotvec([0.2, 0.3, 0.7]) * facing[0]  # noqa: RUF005
    motion = planner.line(x, end, wanted.as_euler("xyz"))
    assert_sound(planner, motion, x)
    points, rotations, _ = seen(planner.arm, motion.q)
    shares = np.clip(np.linalg.norm(points - start, axis=1) / np.linalg.norm(end - start), 0, 1)
    assert off_line(points, start, end) < 1e-5 and points[-1] == pytest.approx(end, abs=1e-5)
    assert (Slerp([0, 1], Rotation.concatenate([facing[0], wanted]))(shares) * rotations.inv()).magnitude().max() < 1e-4


@pytest.mark.parametrize("name", ["so101", "openmanipulator"])
def test_with_few_joints_a_line_keeps_the_tilt(name):
    planner = planner_for(name)
    x = at_rest(planner.arm.home)
    (start,), facing, _ = seen(planner.arm, planner.arm.home)
    sideways, down = start + np.array([[0, 0.1, 0], [0, 0, -0.08]])
    for end in (sideways, down):
        points, rotations, _ = seen(planner.arm, planner.line(x, end).q)
        turns = (rotations * facing[0].inv()).as_rotvec()
        assert off_line(points, start, end) < 1e-5 and points[-1] == pytest.approx(end, abs=1e-4)
        assert np.abs(turns[:, :2]).max() < 1e-3 and (np.abs(turns[-1, 2]) > 0.2) == (end is sideways)
    with pytest.raises(InputError, match="too few joints"):
        planner.line(x, sideways, facing[0].as_euler("xyz"))


def test_a_five_joint_arm_that_points_down_keeps_all_of_its_orientation():
    planner = planner_for("so101")
    q = np.array([0, 0.1, 0.1, np.pi / 2 - 0.2, 0])
    (start,), facing, _ = seen(planner.arm, q)
    rotations = seen(planner.arm, planner.line(at_rest(q), start + np.array([0, 0.06, 0.01])).q)[1]
    assert (rotations * facing[0].inv()).magnitude().max() < 1e-3


def test_lines_past_limits_and_singularities_are_refused():
    planner = planner_for("iiwa14")
    for q, way in ((planner.arm.home, [0.5, 0, 0]), (np.zeros(7), [0, 0, -0.1])):
        with pytest.raises(InputError, match="cannot go straight"):
            planner.line(at_rest(q), seen(planner.arm, q)[0][0] + way)
    planner, q = planner_for("so101"), np.array([1.85, -0.5, 0.4, 0.7, 0])
    with pytest.raises(InputError, match="'shoulder_pan' comes to the end of its range"):
        planner.line(at_rest(q), seen(planner.arm, q)[0][0] + [-0.1, 0.03, 0])


def test_a_line_that_would_whip_the_base_round_is_refused():
    planner = planner_for("openmanipulator")
    q = planner.to_pose(at_rest(planner.arm.home), [0.06, 0.002, 0.33]).q[-1]
    with pytest.raises(InputError, match="singularity"):
        planner.line(at_rest(q), [-0.02, 0.002, 0.33])


def test_a_line_takes_over_from_a_move_that_turns_the_tool():
    planner = planner_for("openmanipulator")
    arm = planner.arm
    first = planner.to_joints(at_rest(arm.home), arm.home + 0.3)
    x = first.states[len(first.states) // 2]
    motion = planner.line(x, seen(arm, arm.home)[0][0])
    assert_sound(planner, motion, x)
    before, after = seen(arm, motion.q[[0, -1]])[1]
    assert np.abs((after * before.inv()).as_rotvec()[:2]).max() < 1e-3


def test_a_move_that_goes_on_in_the_same_direction_does_not_stop_first():
    planner = planner_for("so101")
    first = planner.to_joints(at_rest(planner.arm.home), {"shoulder_pan": 0.8})
    x = first.states[len(first.states) // 2]
    motion = planner.to_joints(x, {"shoulder_pan": 1.8})
    assert_sound(planner, motion, x)
    assert motion.v[: len(motion.v) // 2, 0].min() > 0.5 * x[5] and motion.v.max() < 1.21


@pytest.mark.parametrize("name", ["so101", "iiwa14"])
def test_a_take_over_at_any_moment_stays_within_the_range(name):
    planner = planner_for(name)
    arm = planner.arm
    first = planner.to_joints(at_rest(arm.home), {arm.joints[0]: arm.limits.high[0]}, speed=1)
    for x in first.states[:: len(first.states) // 12]:
        motion = planner.to_joints(x, arm.home, speed=1)
        assert_sound(planner, motion, x)
        assert motion.q[:, 0].max() <= planner.envelope.high[0] + 1e-9 and motion.q[-1] == pytest.approx(arm.home)
    x = at_rest(arm.home)  # so fast that it takes most of the joint's braking
    x[0], x[arm.n] = planner.envelope.high[0] - 0.02, np.sqrt(1.6 * planner.envelope.braking[0] * 0.02)
    assert planner.to_joints(x, arm.home).q[:, 0].max() <= planner.envelope.high[0] + 1e-9


def test_a_take_over_brakes_hard_before_an_obstacle_or_is_refused():
    planner = planner_for("so101", post=True)
    arm = planner.arm
    sweep = arm.home + np.outer(np.linspace(0, -0.9, 200), np.eye(5)[0])
    touching = sweep[seen(arm, sweep)[2].astype(bool).argmax()]
    x = np.r_[touching + 0.1 * np.eye(5)[0], -1.5, np.zeros(4)]
    assert_sound(planner, planner.to_joints(x, arm.home), x)
    # With a slow move to follow, braking would be drawn out, here into the obstacle.
    assert_sound(planner, planner.to_joints(x, {"shoulder_pan": 1.5}, speed=0.1), x)
    x[5] = -3
    with pytest.raises(InputError, match="too fast to stop"):
        planner.to_joints(x, arm.home)


def test_an_arm_lifts_off_what_it_lies_on_and_lies_down_again():
    lying = np.array([0, 0.0, 0.6, 0.7, 0])
    arm = load_arm("so101")
    sweep = np.linspace(arm.home, lying + np.r_[0, 0.5, 0, 0, 0], 400)
    lying = sweep[(seen(arm, sweep)[2] > 0.003).argmax()]
    planner = MovePlanner(load_arm("so101", rest=lying.tolist()), DT)
    aside = lying + np.r_[1.5, np.zeros(4)]
    for start, goal in ((lying, arm.home), (arm.home, lying), (aside, lying)):
        motion = planner.to_joints(at_rest(start), goal)
        depths = seen(arm, motion.q)[2]
        from_ends = np.minimum(*(np.abs(motion.q - end).max(axis=1) for end in (start, goal)))
        assert 0.003 < depths.max() < 0.005 and not depths[from_ends > 0.5].any()
        assert motion.q[-1] == pytest.approx(goal)
    with pytest.raises(InputError, match=r"At q, .*'floor'"):
        planner.to_joints(at_rest(arm.home), aside)
    with pytest.raises(Fault, match=r"'floor'.* where the arm is now, \d+ mm deep"):
        planner.to_joints(at_rest(sweep[-1]), arm.home)


def test_an_arm_does_not_lie_down_into_an_obstacle():
    arm = load_arm("so101")
    planner, rest = MovePlanner(arm, DT), arm.robot.rest
    planner.checker.set_obstacles([Obstacle(center=arm.tool_position(rest), radius=0.01)])
    with pytest.raises(InputError, match="obstacle 1"):
        planner.to_joints(at_rest(arm.home), rest)


@pytest.mark.parametrize("name", ["so101", "iiwa14"])
def test_a_line_to_where_the_tool_is_stands_still(name):
    planner = planner_for(name)
    home = planner.arm.home
    motion = planner.line(at_rest(home), planner.arm.tool_position(home))
    assert np.abs(motion.q - home).max() < 1e-6 and motion.duration < 1


def test_an_arm_slightly_outside_its_range_is_led_back():
    planner = planner_for("so101")
    arm = planner.arm
    q = np.r_[arm.limits.high[0] + 0.02, arm.home[1:]]
    assert planner.hold(q).q[:, 0] == pytest.approx(arm.limits.high[0] - 0.003 - 2 * TICK)
    assert not planner.hold(q).v.any()
    down = seen(arm, q)[0][0] - [0, 0, 0.05]
    for motion in (planner.to_joints(at_rest(q), arm.home), planner.line(at_rest(q), down)):
        assert_sound(planner, motion, at_rest(q))
    assert planner.to_joints(at_rest(q), {"wrist_roll": 1}).q[-1, 0] < arm.limits.high[0]


@pytest.mark.parametrize(
    ("move", "arguments", "cause"),
    [
        ("to_joints", ([0, 0, 0],), "shape"),
        ("to_joints", ([0, np.nan, 0, 0, 0],), "NaN"),
        ("to_joints", (["0"] * 5,), "numbers"),
        ("to_joints", ("home",), "numbers"),
        ("to_joints", ([0, -30, 25, 40, 0],), "not degrees"),
        ("to_joints", ({"shoulder_pan": 2.5},), "outside its range"),
        ("to_joints", ({"elbow": 0.1},), "Did you mean 'elbow_flex'"),
        ("to_joints", ({"elbow_flex": None},), "NaN"),
        ("to_joints", ({"shoulder_lift": 1.2},), "'floor'"),
        ("to_joints", ({}, 0), "share of the limits"),
        ("to_joints", ({}, 50), "share of the limits"),
        ("to_joints", ({}, "fast"), "share of the limits"),
        ("to_joints", ({}, np.nan), "share of the limits"),
        ("to_joints", ({"shoulder_pan": 1}, 1e-9), "duration"),
        ("to_pose", ([0.2, 0.1],), "shape"),
        ("to_pose", ([200, 0, 100],), "cannot be reached"),
        ("to_pose", ([0.2, 0, -0.03],), "'floor'"),
        ("to_pose", ([0.2, 0, 0.1], [0, 90, 0]), "degrees"),
        ("to_pose", ([0.2, 0, 0.1], [0, 0, 0, 0]), "unit quaternion"),
        ("to_pose", ([0.2, 0, 0.1], [0, 0, 1.5]), "cannot be reached with this orientation"),
        ("line", ([0.2, 0, np.inf],), "infinity"),
        ("line", ([200, 0, 100],), "cannot go straight"),
        ("line", ([0.3, 0, -0.01],), "'floor'"),
    ],
)
def test_what_cannot_be_done_is_refused(move, arguments, cause):
    planner = planner_for("so101")
    with pytest.raises(InputError, match=cause):
        getattr(planner, move)(at_rest(planner.arm.home), *arguments)


def test_a_move_near_the_torque_limit_slows_down():
    planner = planner_for("pendulum")
    motion = planner.to_joints([0.395, 0], [0.385], speed=1)
    assert np.abs(planner.arm.inverse_dynamics(motion.q, motion.v, motion.a)).max() < 2


def test_too_heavy_differs_from_no_path():
    planner = planner_for("pendulum")
    with pytest.raises(InputError, match=r"too heavy to hold: joint 'pivot' needs 4\.1\d N m"):
        planner.to_joints([0, 0], [1.0])
    with pytest.raises(InputError, match=r"No path was found.*more torque"):
        planner.to_joints([0, 0], [np.pi])
    with pytest.raises(InputError, match="degrees"):
        planner.to_joints([0, 0], [20])


def test_a_joint_without_a_motor_is_not_swung(tmp_path):
    planner = planner_from(tmp_path, CART_AND_POLE)
    for goal in ({"pole": 0.5}, {"cart": 0.5}):
        with pytest.raises(InputError, match="'pole' has no motor"):
            planner.to_joints(np.zeros(4), goal, speed=1)
    assert planner.to_joints(np.zeros(4), {"cart": 0.05}, speed=0.05).q[-1] == pytest.approx([0.05, 0])


@pytest.mark.slow
def test_a_closed_loop_stays_closed(tmp_path):
    planner = planner_from(tmp_path, PARALLELOGRAM)
    first = planner.to_joints(at_rest(planner.arm.home), {"a": 0.3, "b": -0.4})
    corner = np.array([0.3 * (np.sin(0.3) + np.cos(-0.4)), 0, 0.5 + 0.3 * (np.cos(0.3) - np.sin(-0.4))])
    end = corner - [0.05, 0, 0.1]
    line = planner.line(first.states[-1], end)
    trial = execute(planner.arm, np.vstack([first.states, line.states]), line.step)
    points = seen(planner.arm, trial.q[trial.time > first.duration])[0]
    assert off_line(points, corner, end) < 0.002 and points[-1] == pytest.approx(end, abs=0.002)
