"""Throws from the launch to the landing, which MuJoCo measures."""

import dataclasses
import re
from unittest.mock import Mock

import numpy as np
import pytest
from random_arms import random_arm
from scipy.integrate import solve_ivp

from armloop.common.errors import InputError
from armloop.controllers import Pi2Thrower
from armloop.controllers.throw import throwers
from armloop.dynamics import Arm, load_arm
from armloop.launch import replay, run, train
from armloop.launch.assembly import assemble
from armloop.launch.running import request
from armloop.runtime import Command
from armloop.tasks import Throw

slow = pytest.mark.slow
TARGETS = np.random.default_rng(3).uniform([0.9, -0.4], [1.5, 0.4], (50, 2))
WALL = {"center": [1.0, 0, 0.5], "size": [0.05, 1, 1]}


def throw(arm="openarm", controller=None, policy=None, settings=(), **task):
    settings = dict(settings) | {f"task.{key}": value for key, value in task.items()}
    return run("throw", arm=arm, controller=controller, policy=policy, set=settings)


def miss(trial):
    assert (trial.outcome, trial.summary["interventions"], trial.metrics["collisions"]) == ("completed", 0, 0)
    return trial.metrics["miss_m"]


def late_and_early():
    """Settings for a release that is 5 ms off. A delay that is believed, but is not so, makes it early."""
    return [{"world.release_delay": 0.005}, {"task.release_delay": load_arm("openarm").robot.release_delay + 0.005}]


def event(trial, kind):
    return next(event for event in trial.events if event.kind == kind)


def repeating(motion):
    """A controller that aims an earlier motion again, and learns nothing."""
    return type("Again", (Pi2Thrower,), {
        "__init__": lambda self, arm, task, dt: Pi2Thrower.__init__(self, arm, task, dt, motion, updates=0)
    })  # fmt: skip


def learned(**task):
    return assemble(request("throw", set={f"task.{key}": value for key, value in task.items()})).controller.motion


@pytest.fixture(scope="module")
def again():
    return repeating(learned())


def test_the_default_throw_hits_comes_to_rest_and_replays():
    trial = throw()
    assert miss(trial) < 0.003
    assert trial.metrics["reached"]
    assert (trial.metrics["release"], trial.metrics["strikes"]) == ("fingers", 0)
    assert 0.001 < trial.metrics["scatter_m"] < 0.005
    assert trial.metrics["landing"] == pytest.approx([1.2, 0], abs=0.003)
    assert np.abs(trial.v[-1]).max() < 0.01
    assert replay(trial.path).identical
    assert np.diff(trial.signals["ball"][trial.time > event(trial, "landing").time, 2]).max() > 0  # a bounce
    assert replay(trial.path, simulate=True).identical


@pytest.mark.parametrize(
    ("name", "drag"),
    [("openarm", 0.47), pytest.param("openarm", 0, marks=slow), pytest.param("iiwa14", 0.47, marks=slow)],
)
def test_the_ball_leaves_with_the_hand_and_flies_as_scipy_says(again, name, drag):
    ideal = name == "iiwa14"
    trial = throw(name, None if ideal else again, drag=drag, ball={"mass": 0.02, "radius": 0.029})
    arm, release = load_arm(name), event(trial, "release")
    tick, ball = int(np.searchsorted(trial.time, release.time + 1e-9)) - 1, trial.signals["ball"]
    assert release.time == pytest.approx(trial.metrics["release_time"])
    assert trial.metrics["release"] == ("ideal" if ideal else "fingers")
    held = np.matvec(arm.tool_rotation(trial.q[:tick]).mT, ball[:tick] - arm.tool_position(trial.q[:tick]))
    assert np.abs(held - held[0]).max() < (1e-9 if ideal else 2e-4)
    if ideal:
        assert release.details["velocity"] == pytest.approx(arm.tool_velocity(trial.q[tick], trial.v[tick]))
    resistance = 0.5 * 1.2 * drag * np.pi * 0.029**2 / 0.02

    def floor(_, y):
        return y[2] - 0.029

    def slope(_, y):
        return np.r_[y[3:], [0, 0, -9.81] - resistance * np.linalg.norm(y[3:]) * y[3:]]

    leaving = np.r_[release.details["position"], release.details["velocity"]]
    flight = solve_ivp(slope, (0, 2), leaving, events=floor, rtol=1e-9, atol=1e-10)
    assert trial.metrics["landing"] == pytest.approx(flight.y_events[0][0, :2], abs=5e-5)
    assert event(trial, "landing").time == pytest.approx(release.time + flight.t_events[0][0], abs=5e-5)
    assert miss(trial) < 0.003


@pytest.mark.parametrize("fingers", [True, pytest.param(False, marks=slow)])
def test_the_hand_bears_the_balls_weight_until_it_opens(fingers):
    class Dropping:
        def __init__(self, arm, task, dt):
            self.hold = Command(arm.home, 0.0, arm.actuators.kp, arm.actuators.kd)

        def reset(self, state):
            pass

        def act(self, state):
            self.hold.grip = float(state.time < 2)
            return self.hold

    arm = load_arm()
    arm = arm if fingers else Arm(dataclasses.replace(arm.robot, gripper=None))  # as in a trial from before they moved
    trial = throw(arm, Dropping, ball=0.3, duration=4, settings={"world.damping": 0.5})
    for tick, mass in ((495, 0.3), (-1, 0)):
        q = trial.q[tick]
        lever, jacobian = trial.signals["ball"][495] - arm.tool_position(q), arm.jacobian(q)
        weight = 9.81 * mass * (jacobian[2] + np.cross(jacobian[3:].T, lever)[:, 2])
        assert trial.torque[tick] == pytest.approx(arm.holding_torque(q) + weight, abs=0.01)
    assert not trial.metrics["reached"]


def test_a_ball_that_is_never_let_go_is_a_miss():
    class Keeping:
        def reset(self, state):
            self.hold = dataclasses.replace(state.command, grip=1.0)

        def act(self, state):
            return self.hold

    metrics = throw(controller=Keeping()).metrics
    assert (metrics["reached"], metrics["landing"], metrics["release_time"]) == (False, None, None)
    assert metrics["cost"] is None


@pytest.mark.slow
def test_the_cost_counts_the_miss_that_was_measured(again):
    prompt, late = (throw(controller=again, settings={"world.release_delay": t}).metrics for t in (0, 0.03))
    size, step = load_arm().size, Throw(load_arm(), 0.004).step
    assert late["cost_terms"]["landing"] == pytest.approx(step / 2 * (3000 * late["miss_m"] / size) ** 2)
    assert late["cost"] == pytest.approx(sum(late["cost_terms"].values()))
    assert 0 < prompt["cost"] < late["cost"] / 10


@pytest.mark.slow
def test_a_throw_on_a_bus_is_learned_once(monkeypatch):
    learn = Mock(wraps=throwers.learn)
    monkeypatch.setattr(throwers, "learn", learn)
    assert run("throw", emulate=True, set={"emulator.clock": "stepped"}).metrics["reached"]
    assert learn.call_count == 1


@slow
def test_a_throw_forgives_its_release_and_a_heavy_arm(again):
    assert miss(throw(controller=again, settings={"world.release_delay": 0.005})) < 0.01
    assert miss(throw(controller=again, release_delay=0.005)) < 0.01
    heavy = {"world.mass_scale": 1.1}
    assert miss(throw(controller=again, settings=heavy)) < 0.005


@pytest.mark.slow
def test_what_is_believed_makes_up_for_what_is_so(again):
    late, thick = {"world.release_delay": 0.0305}, {"world.drag_scale": 5}
    assert miss(throw(controller=again, settings=late)) > 0.01
    assert miss(throw(controller=again, settings=thick)) > 0.01
    trial = throw(
        controller=again, settings=late | thick, release_delay=0.0305 + load_arm().robot.release_delay, drag_scale=5
    )
    assert miss(trial) < 0.001
    touching = trial.metrics["release_time"] - trial.time[np.argmin(trial.applied_grip)] - 0.0305
    assert 0 < touching < 0.01


@pytest.mark.slow
def test_a_ball_stays_in_the_bin_unless_it_hits_the_rim():
    where = [1.2, 0.1, 0.3]
    again = repeating(learned(bin=where))
    inside, short = (throw(controller=again, bin=where, aim=[aim, 0]) for aim in (0, -0.09))
    assert miss(inside) < 0.003
    assert inside.metrics["in_bin"]
    assert np.linalg.norm(inside.signals["ball"][-1, :2] - where[:2]) < 0.075
    assert event(short, "landing").details["on"] == "bin"
    assert not short.metrics["in_bin"]
    assert not short.metrics["reached"]


@pytest.mark.parametrize(("arm", "x"), [("so101", 3), pytest.param("openarm", 30, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_target_out_of_range_is_refused_with_a_range_that_is_true(tmp_path, arm, x):
    with pytest.raises(InputError, match="whose range that way is about") as refusal:
        throw(arm, target=[x, 0])
    assert not list(tmp_path.rglob("*.mcap"))
    farthest = float(re.search(r"gets to \(([\d.]+)", str(refusal.value))[1])
    assert miss(throw(arm, target=[0.95 * farthest, 0])) < 0.02


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task.target": [1, 0, 0.3]}, "bin"),
        ({"task.target": [1, 0], "task.bin": [2, 0, 0.3]}, "differ"),
        ({"task.ball": -1}, "ball.mass"),
        ({"task.bin": {"diameter": 0.05}}, "does not fit"),
        ({"task.duration": 1}, "at least"),
        ({"task.ball": {"radius": 0.05}}, "no room to let go"),
        ({"task.ball": 3}, "would slip"),
        ({"task.object": "cube"}, "no object"),
        ({"task.grasp": [0, 0, 1, 1, 0, 0, 0]}, "not between the fingers"),
        ({"scene.floor": None}, "floor"),
        ({"controller.kind": "mppi"}, "pi2, ilqr"),
        ({"controller.demonstration": __file__}, "demonstration is for"),
    ],
)
def test_bad_settings_get_a_message(settings, message):
    with pytest.raises(InputError, match=message):
        run("throw", set=settings)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["timing", "masses"])
def test_spreading_the_rollouts_is_what_makes_a_throw_forgiving(option):
    worlds = late_and_early() if option == "timing" else [{"world.mass_scale": 1.1}]
    robust, plain = (
        max(miss(throw(settings=world | more)) for world in worlds) for more in ({}, {f"controller.{option}": 0})
    )
    assert robust < plain / 1.5


@pytest.mark.slow
def test_pi2_on_fifty_targets():
    misses, shifts = [miss(throw(target=target)) for target in TARGETS], []
    for target in TARGETS[:7]:
        again = repeating(learned(target=target))
        shifts += [miss(throw(controller=again, target=target, settings=off)) for off in late_and_early()]
    assert np.median(misses) <= 0.003
    assert max(misses) <= 0.01
    assert max(np.median(shifts[::2]), np.median(shifts[1::2])) <= 0.01


@pytest.mark.slow
def test_the_table_on_fifty_targets_that_it_has_not_seen():
    table = train("throw", out="table.npz").policy
    trials = [throw(policy=table, target=target) for target in TARGETS]
    assert np.median([miss(trial) for trial in trials]) <= 0.005
    assert max(map(miss, trials)) <= 0.015
    assert replay(trials[0].path).identical
    assert miss(throw(policy=table, release_delay=0.013, settings={"world.release_delay": 0.013})) < 0.005


@pytest.mark.slow
def test_balls_land_in_a_raised_bin():
    trials = [throw(target=target, bin={"height": 0.3, "diameter": 0.15}) for target in TARGETS[:20]]
    assert sum(trial.metrics["in_bin"] and miss(trial) < 0.02 for trial in trials) >= 19


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        {"target": [3, 0]},
        {"target": [1.5, 0], "settings": {"scene.obstacles": [WALL]}},
        {"controller": "ilqr"},
        *({"arm": "so101", "ball": 0.01, "target": [x, 0]} for x in (0.55, 0.75, 1.0)),
        *({"arm": arm} for arm in ("so101", "openmanipulator", "iiwa14", "pendulum")),
    ],
    ids=str,
)
def test_other_arms_and_targets(case):
    assert miss(throw(**case)) <= 0.02


@pytest.mark.slow
@pytest.mark.parametrize("file", ["iiwa14/iiwa14.xml", "so101/so101_new_calib.urdf", "so101/scene.xml"])
def test_a_users_own_file(shared, file):
    assert miss(throw(shared / "models" / file)) <= 0.02


@pytest.mark.slow
def test_the_default_ball_suits_a_very_light_wrist():
    assert miss(throw(random_arm(0, ".", urdf=True))) <= 0.02


@pytest.mark.slow
def test_an_arm_without_torque_limits_keeps_to_what_the_safety_layer_allows(shared):
    arm = shared / "models/iiwa14/iiwa14.xml"
    assert miss(throw(arm, target=[2, 0], settings={"arm.actuators": "torque"})) <= 0.02


@pytest.mark.slow
def test_a_target_beside_an_arm_that_moves_in_a_plane_is_not_called_too_far():
    with pytest.raises(InputError, match="Choose a target nearer to that"):
        throw("pendulum", target=[0.2, 0.1])


@slow
@pytest.mark.parametrize("seed", [20, 22])
def test_a_swing_that_nears_the_end_of_a_range_leaves_room_to_stray(seed):
    trial = run("throw", arm="koch", seed=seed)
    assert trial.metrics["reached"] and not trial.summary["interventions"]


@slow
def test_a_table_is_aimed_with_the_joints_that_have_speed_to_spare():
    train("throw", arm="iiwa14", out="table.npz", set={"task.spread": [0.15, 0.2]})
    trial = run("throw", arm="iiwa14", policy="table.npz", set={"task.target": [1.03, -0.17]})
    assert trial.metrics["miss_m"] < 0.005 and not trial.summary["interventions"]
