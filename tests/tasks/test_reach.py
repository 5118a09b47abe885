import re

import casadi as ca
import numpy as np
import pytest
from random_arms import random_arm

from armloop import connect, replay
from armloop.common.errors import InputError
from armloop.dynamics import Cost, LeastSquares, Problem, load_arm
from armloop.dynamics.poses import PoseSampler
from armloop.launch import run
from armloop.runtime.tick import TORQUE
from armloop.tasks import Task

CONTROLLERS = ["lqr", "ilqr", "mpc", "mppi"]


def free_pose(arm, seed):
    random, survey = np.random.default_rng(seed), PoseSampler(arm.robot)
    while True:
        q = random.uniform(np.maximum(arm.limits.low, -3), np.minimum(arm.limits.high, 3))
        if not survey.collision(q) and (np.abs(arm.holding_torque(q)) < 0.9 * arm.limits.torque).all():
            return q


def assert_every_controller_reaches(arm, target):
    for controller in CONTROLLERS:
        trial = run("reach", arm=arm, controller=controller, set={"task.target": target})
        allowed = 0.005 if controller == "mppi" or arm.actuators.kind == "position" else 0.002
        error = np.linalg.norm(arm.tool_position(trial.signals.get("true_q", trial.q)[-1]) - target)
        assert error < allowed and trial.metrics["error_m"] == pytest.approx(error), controller
        assert trial.metrics["reached"] and not trial.summary["interventions"], controller


@pytest.mark.parametrize("name", ["openarm", "so101", "openmanipulator", "iiwa14", "pendulum"])
def test_bundled_arms(name):
    arm = load_arm(name)
    assert_every_controller_reaches(arm, arm.tool_position([0.35] if name == "pendulum" else free_pose(arm, 0)))


@pytest.mark.slow
@pytest.mark.parametrize("file", ["iiwa14/iiwa14.xml", "so101/scene.xml", "so101/so101_new_calib.urdf"])
def test_makers_files(shared, file):
    arm = load_arm(shared / "models" / file)
    assert_every_controller_reaches(arm, arm.tool_position(free_pose(arm, 1)))


@pytest.mark.parametrize("seed", [11, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 18))])
@pytest.mark.slow
def test_random_arms(seed, tmp_path):
    arm = load_arm(random_arm(seed, tmp_path, urdf=bool(seed % 2)))
    assert_every_controller_reaches(arm, arm.tool_position(free_pose(arm, seed)))


def test_orientation():
    from scipy.spatial.transform import Rotation

    arm = load_arm("iiwa14")
    q = free_pose(arm, 2)
    wanted = Rotation.from_matrix(arm.tool_rotation(q))
    for orientation in (wanted.as_euler("xyz"), wanted.as_quat(scalar_first=True)):
        trial = run("reach", arm=arm, set={"task.target": arm.tool_position(q), "task.orientation": orientation})
        assert trial.metrics["reached"]
        np.testing.assert_allclose(arm.tool_rotation(trial.q[-1]), wanted.as_matrix(), atol=2e-3)


@pytest.mark.parametrize("shape", [{"radius": 0.05}, {"size": [0.2, 0.03, 0.2]}])
@pytest.mark.slow
def test_goes_around_what_lies_on_the_direct_way(shape):
    arm = load_arm("so101")
    turn = np.array([0.8, 0, 0, 0, 0])
    settings = {"arm.home": arm.home - turn, "task.target": arm.tool_position(arm.home + turn)}
    direct = run("reach", arm="so101", set=settings)
    settings["scene.obstacles"] = [{"center": arm.tool_position(arm.home).tolist(), **shape}]
    survey = PoseSampler(
        load_arm("so101", home=list(arm.home - turn), scene={"obstacles": settings["scene.obstacles"]}).robot
    )
    assert any(survey.collision(q) for q in direct.q)
    for controller in CONTROLLERS:
        trial = run("reach", arm="so101", controller=controller, set=settings)
        assert trial.metrics["reached"] and not any(survey.collision(q) for q in trial.q)


def test_the_clearance_penalty_peaks_at_the_obstacle():
    from armloop.planning.penetration import Penetration

    tip = load_arm("pendulum").tool_position([1.0])
    arm = load_arm("pendulum", scene={"obstacles": [{"center": tip.tolist(), "radius": 0.05}]})
    poses = np.linspace(-3, 3, 61)[:, None]
    spheres = Penetration.of(arm, poses)
    scenes = spheres.scene(arm, poses, 0.01)
    depths = np.array(
        [float(ca.evalf(spheres.depth(ca.SX(q), scene)[0])) for q, scene in zip(poses, scenes, strict=True)]
    )
    assert poses[depths.argmax(), 0] == pytest.approx(1.0) and not depths[np.abs(poses[:, 0] - 1) > 0.5].any()


def test_a_target_out_of_reach_is_missed_by_its_distance(caplog):
    arm = load_arm("so101")
    trial = run("reach", arm=arm, set={"task.target": [1.0, 0, 0.1166]})
    assert trial.outcome == "completed" and not trial.metrics["reached"] and "out of reach" in caplog.text
    assert trial.metrics["error_m"] == pytest.approx(1.0 - 0.0692 - 0.116 - 0.135 - 0.159, abs=0.004)


def test_a_target_under_the_floor_is_missed_without_a_collision(caplog):
    trial = run("reach", arm="so101", set={"task.target": [0.2, 0, -0.04]})
    start = np.linalg.norm(load_arm("so101").tool_position(trial.q[0]) - [0.2, 0, -0.04])
    assert 0.04 < trial.metrics["error_m"] < start / 2
    assert not trial.metrics["collisions"] and "collision" in caplog.text


@pytest.mark.parametrize("controller", CONTROLLERS)
def test_a_motor_too_weak_to_hold_the_goal(controller, caplog):
    level = load_arm("pendulum").tool_position([np.pi / 2])
    trial = run("reach", arm="pendulum", controller=controller, set={"task.target": level})
    assert trial.outcome == "completed" and not trial.metrics["reached"]
    assert np.abs(trial.applied[:, TORQUE]).max() <= 2 and np.abs(trial.requested[:, TORQUE]).max() <= 2
    assert "takes 4.905 N m at joint 'pivot', which has 2: 2.905 N m short" in caplog.text and "track" in caplog.text


def test_lqr_finds_the_holding_torque_and_does_not_sag():
    arm = load_arm("pendulum", limits={"pivot": {"torque": 10}})
    trial = run("reach", arm=arm, controller="lqr", set={"task.target": arm.tool_position([np.pi / 2])})
    assert trial.effort[-1, 0] == pytest.approx(4.905, abs=1e-4) and trial.metrics["error_m"] < 1e-5


SCENE = """<mujoco><worldbody>
<body name="arm" pos="0 0 1"><joint name="driven" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 -.4" size=".02"/>
<site name="tool" pos="0 0 -.4"/>{}</body>{}</worldbody>
<actuator><motor joint="driven" ctrlrange="-9 9"/></actuator></mujoco>"""


def test_lqr_leaves_a_free_ball_out(tmp_path):
    path = tmp_path / "ball.xml"
    path.write_text(SCENE.format("", '<body pos="0 1 .5"><freejoint/><geom size=".03"/></body>'))
    trial = run("reach", arm=path, controller="lqr")
    assert trial.joints == ("driven",) and trial.metrics["error_m"] < 0.002


def test_lqr_names_the_joint_that_no_motor_can_steady(tmp_path):
    path = tmp_path / "pole.xml"
    rod = '<geom type="capsule" fromto="0 0 0 0 0 .4" size=".02"/>'
    pole = f'<body pos="0 .1 0"><joint name="pole" axis="1 0 0"/>{rod}</body>'
    path.write_text(SCENE.format(pole, ""))
    with pytest.raises(InputError, match=r"no control affects.*joint 'pole'"):
        run("reach", arm={"model": str(path), "tool": "tool", "home": [0, 0]}, controller="lqr")
    assert not list(tmp_path.glob("runs/*"))


class Lift(Task):
    """A user's task: no reference, and the arm's own inputs."""

    def make_problem(self):
        n, aim = self.arm.n, self.arm.home + 0.2
        system = self.arm.system(self.step, friction=False)
        running = LeastSquares(lambda x, u: [30 * (x[:n] - aim), 8 * x[n:], 1e-2 * u])
        return Problem(system, self.steps, running, LeastSquares(lambda x: [10 * (x[:n] - aim), x[n:]]))


@pytest.mark.parametrize(
    "name, controller", [("so101", "ilqr"), ("so101", "mpc"), ("pendulum", "mpc"), ("pendulum", "mppi")]
)
def test_a_users_own_task(name, controller):
    arm = load_arm(name)
    trial = run(arm=arm, task=Lift, controller=controller)
    np.testing.assert_allclose(trial.q[-1], arm.home + 0.2, atol=0.01)
    assert trial.metrics["reached"] is None and trial.metrics["cost"] > 0


def test_mppi_stops_with_a_reason_when_every_cost_is_nan():
    class Spoilt(Task):
        def make_problem(self):
            return Problem(self.system, self.steps, Cost(lambda x, u, t: ca.sumsqr(x) + ca.sqrt(1.5 - t)))

    trial = run(task=Spoilt(load_arm("pendulum"), 0.002), controller="mppi")
    assert "0 diverged, and the cost of 256 is not a number" in trial.summary["reason"]
    assert trial.complete and np.isfinite(trial.applied).all() and trial.summary["planner"]["plans"] > 10


def test_a_loaded_arms_obstacles_are_never_dropped():
    from armloop.tasks import Reach

    scene = {"obstacles": [{"center": [0.25, 0.15, 0.15], "radius": 0.04}]}
    inside = {"task.target": [0.25, 0.15, 0.15], "arm.rate": 200, "scene.floor": -0.01}
    trial = run("reach", arm=load_arm("so101", scene=scene), set=inside)
    assert trial.metrics["error_m"] > 0.04 and trial.launch["scene"]["obstacles"]
    task = Reach(load_arm("so101"), 0.01)
    for launch in ({"scene": scene}, {"rate": 200}):
        with pytest.raises(InputError, match="already built"):
            run(launch, task=task)
    with pytest.raises(InputError, match="cannot take target"):
        run(task=task, set={"task.target": [0.2, 0, 0.2]})


def test_a_start_gets_round_an_obstacle_at_home():
    arm = load_arm("so101")
    settings = {"scene.obstacles": [{"center": arm.tool_position(arm.home).tolist(), "radius": 0.03}]}
    assert run("reach", arm="so101", set=settings | {"task.start": arm.home + np.eye(5)[0]}).metrics["reached"]


@pytest.mark.slow
def test_a_goal_in_joints_at_full_speed():
    goal = {"shoulder_pan": 1.2, "wrist_roll": -1.0}
    gentle, fast = (run("reach", arm="so101", set={"task.goal": goal, "task.speed": speed}) for speed in (None, 1))
    for trial in (gentle, fast):
        assert trial.metrics["reached"] and not trial.summary["interventions"]
        assert trial.q[-1] == pytest.approx([1.2, -0.5, 0.4, 0.7, -1.0], abs=0.01)
        away = np.linalg.norm(load_arm("so101").tool_position(trial.q) - trial.metrics["target"], axis=1) > 0.01
        assert trial.metrics["arrival_s"] == pytest.approx(trial.time[away][-1] + 0.01)
    assert np.abs(gentle.v).max() < 1.2 and fast.metrics["arrival_s"] < 0.65
    with pytest.raises(InputError, match="one or the other"):
        run("reach", arm="so101", set={"task.goal": goal, "task.target": [0.2, 0, 0.2]})


@pytest.mark.parametrize("controller", ["lqr", "ilqr"])
def test_a_duration_is_met_or_refused_with_the_least_that_can_be(controller):
    def lasting(seconds):
        return run(
            "reach", arm="so101", controller=controller, set={"task.target": [0.1, 0.25, 0.1], "task.duration": seconds}
        )

    with pytest.raises(InputError, match=r"task.duration is 0.2 s, and the arm needs") as refusal:
        lasting(0.2)
    least = float(re.search(r"needs ([\d.]+) s", str(refusal.value))[1])
    with pytest.raises(InputError, match=f"needs {least} s"):
        lasting(least - 0.02)
    for trial in map(lasting, (least, 1.5 * least)):
        assert trial.metrics["reached"] and not trial.summary["interventions"]


def test_a_search_that_gives_up_does_not_call_the_target_unreachable(tmp_path, caplog):
    (tmp_path / "arm.xml").write_text(SCENE.format("", ""))
    posts = [{"center": [side * 0.3, 0, 1], "radius": 0.03} for side in (-1, 1)]
    trial = run(
        "reach", arm=tmp_path / "arm.xml", set={"arm.home": [0], "task.target": [0, 0, 1.4], "scene.obstacles": posts}
    )
    assert not trial.metrics["reached"] and trial.metrics["arrival_s"] is None
    assert "ran out of time" in caplog.text and "out of reach" not in caplog.text


@pytest.mark.slow
def test_a_cup_is_carried_round_a_box(shared):
    panda, target = shared / "models/panda/panda.yaml", [0.5, 0.35, 0.25]
    arm = load_arm(panda)
    start = arm.ik([0.5, -0.35, 0.25], [np.pi, 0, 0], near=arm.home)
    scene = {"scene.obstacles": [{"center": [0.5, 0, 0.3], "size": [0.3, 0.15, 0.6]}], "arm.home": start}
    scene["world.mass_scale"] = 1.03

    def tilt(trial):
        return np.degrees(np.arccos(-arm.tool_rotation(trial.q)[:, 2, 2].clip(-1, 1)).max())

    assert tilt(run("reach", arm=panda, set=scene | {"task.target": target})) > 10
    trial = run("reach", arm=panda, set=scene | {"task.target": target, "task.max_tilt": 0.087})
    assert trial.metrics["reached"] and tilt(trial) == pytest.approx(np.degrees(trial.metrics["tilt_rad"]), abs=0.01)
    with connect(panda, set=scene) as robot:
        with pytest.raises(InputError, match=r"tilts the tool by 0.3 rad"):
            robot.move_to(target, [np.pi, 0.3, 0], max_tilt=0.087)
        with pytest.raises(InputError, match="not degrees"):
            robot.move_to(target, max_tilt=5)
        robot.move_to(target, speed=1, max_tilt=0.087)
    assert max(tilt(trial), tilt(robot.trial)) < 5 and replay(robot.trial).identical
    assert arm.tool_position(robot.trial.q[-1]) == pytest.approx(target, abs=0.002)


@pytest.mark.slow
def test_max_tilt_is_used_up_before_a_target_counts_as_out_of_reach():
    tilted = load_arm("yam").tool_position([-0.519, 1.6848, 2.9819, -1.6551, 0.5142, 0.1849])
    metrics = run("reach", arm="yam", set={"task.target": tilted, "task.max_tilt": 0.22}).metrics
    assert metrics["reached"] and 0.7 * 0.22 < metrics["tilt_rad"] <= 0.22
    metrics = run("reach", arm="koch", set={"task.target": [0.014, -0.058, 0.333], "task.max_tilt": 0.2}).metrics
    assert not metrics["reached"] and metrics["error_m"] < 0.115  # with all of the tilt, 0.111 is the least


@pytest.mark.slow
def test_a_tilt_that_was_passed_is_reported_in_radians():
    metrics = run("reach", arm="so101", set={"task.target": [0.2, 0.15, 0.15], "task.max_tilt": 0.002}).metrics
    assert metrics["violations"]["max_tilt"] == pytest.approx(metrics["tilt_rad"] - 0.002) and not metrics["reached"]
