"""The guard, judged by MuJoCo's true poses and forces."""

import re

import numpy as np
import pytest
from strong_arm import Bench

import armloop
from armloop.dynamics.contacts import ContactQuery
from armloop.dynamics.loading.scene import ANYTHING
from armloop.dynamics.robot import TOOL_SITE
from armloop.planning import CollisionChecker
from armloop.runtime import Command
from armloop.runtime.safety.guard import MARGIN
from armloop.runtime.tick import Intervention
from armloop.tasks.task import with_added

WORLD = {"world.mass_scale": 1.15, "world.delay": 0.006}


def guarded(trial):
    return trial.interventions.astype(int) & Intervention.GUARD > 0


def there_and_back(pose, back_at=1.5):
    class ThereAndBack:
        def __init__(self, arm, task, dt):
            self.home = arm.home

        def reset(self, state):
            pass

        def act(self, state):
            return Command(q=np.array(pose) if state.time < back_at else self.home)

    return ThereAndBack


def pendulum(angle):
    ball = {"center": armloop.load_arm("pendulum").tool_position([angle]).tolist(), "radius": 0.05}
    return armloop.load_arm("pendulum", {"obstacles": [ball]}, limits={"pivot": {"torque": 20}})


@pytest.mark.parametrize(
    ("pose", "what"),
    [
        pytest.param([0, 1.2, 0.3, 0.5, 0], "floor", marks=pytest.mark.slow),
        pytest.param([0, -1.2, 1.68, 1.6, 0], "shoulder|base|upper_arm", marks=pytest.mark.slow),
        ([1.35, 0, 0, 0.5, 0], "obstacle"),
    ],
    ids=["floor", "itself", "obstacle"],
)
def test_the_arm_waits_short_of_a_collision_and_moves_away_again(pose, what, tmp_path):
    post = {"center": [0.07, -0.17, 0.15], "radius": 0.02, "height": 0.3, "orientation": [0.1, 0, 0]}
    arm = armloop.load_arm("so101", {"obstacles": [post]})
    query, settings = ContactQuery(arm.robot), WORLD | {"task.duration": 4.0}
    assert re.search(what, " ".join(map(query.describe, query.at(np.array(pose, float)))))
    controller = there_and_back(pose, 2.5)  # on coarse encoders it edges up for a while
    trial = armloop.run("reach", arm=arm, controller=controller, set=settings, out=tmp_path / "t.mcap")
    assert trial.outcome == "completed" and not trial.signals["contact_force"].any()
    assert not any(list(query.at(q)) for q in trial.q)
    waiting = np.searchsorted(trial.time, 2.45)
    assert guarded(trial)[waiting] and np.abs(trial.v[waiting]).max() < 0.1
    assert CollisionChecker(arm, 0.05).clearance(trial.q[waiting]) < 0.015
    assert not guarded(trial)[-1] and np.abs(trial.q[-1] - arm.home).max() < 0.03
    assert armloop.replay(tmp_path / "t.mcap", controller=controller).identical


@pytest.mark.slow
def test_what_the_task_declares_may_be_touched():
    settings = {"task.duration": 1.4, "task.may_touch": ["floor"]}
    trial = armloop.run("reach", arm="so101", controller=there_and_back([0, 1.2, 0.3, 0.5, 0]), set=settings)
    query = ContactQuery(armloop.load_arm("so101").robot)
    assert not guarded(trial).any() and any(list(query.at(q)) for q in trial.q)


@pytest.mark.parametrize("dt", [0.002, 0.02])
def test_ten_times_the_torque_is_held_back_and_is_no_fault(dt):
    bench = Bench(pendulum(0.5), dt).run(1.0, lambda state: (state.q, 0, 0, 0, 200.0))
    assert not bench.reason and not bench.physics.events and bench.flags[-1] & Intervention.GUARD
    assert np.max(bench.q) > 0.15
    bench.run(0.6, lambda state: (state.q, 0, 0, 0, -5.0))
    assert bench.q[-1][0] < -0.2


@pytest.mark.slow
def test_an_overdriven_arm_does_not_reach_the_floor():
    class Shove(there_and_back(None)):
        def act(self, state):
            return Command(torque=arm.holding_torque(arm.home) + 3000 * np.eye(arm.n)[1])

    arm = armloop.load_arm("iiwa14")
    trial = armloop.run("reach", arm=arm, controller=Shove)
    assert guarded(trial)[-1] and not trial.signals["contact_force"].any()


def test_new_obstacles_count_at_once():
    bench = Bench(pendulum(2.5))
    bench.guard.set_obstacles(pendulum(0.5).robot.scene.obstacles)
    assert np.max(bench.run(1.0, lambda state: (state.q, 0, 0, 0, 15.0)).q) < 0.5


def test_what_is_fixed_to_the_hand_is_kept_clear_too():
    class Bulb:
        def add_to(self, source):
            site = source.site(TOOL_SITE)
            site.parent.add_geom(pos=site.pos, size=(0.12, 0, 0), mass=0, **ANYTHING)

    arm = pendulum(0.5)
    bare, told, query = Bench(arm), Bench(arm), ContactQuery(with_added(arm, Bulb()).robot)
    told.guard.set_shapes(with_added(pendulum(2.5), Bulb()), arm.robot.scene.obstacles)
    farthest = [np.max(each.run(1.0, lambda state: (state.q, 0, 0, 0, 15.0)).q, axis=0) for each in (bare, told)]
    assert [bool(list(query.at(q))) for q in farthest] == [True, False] and farthest[1] > 0.05


def test_an_obstacle_that_comes_before_a_tasks_first_tick_blocks_its_plan():
    with armloop.connect("so101") as robot:
        home, pan = robot.arm.home, np.eye(5)[0]
        robot.run("reach", controller="lqr", set={"task.goal": list(home + 1.6 * pan), "task.speed": 1}, wait=False)
        robot.set_obstacles([{"center": robot.arm.tool_position(home + pan).tolist(), "radius": 0.03}])
        assert robot.finish()["reached"] is False
    assert guarded(robot.trial).any() and not robot.trial.signals["contact_force"].any()
    assert armloop.replay(robot.trial).identical


@pytest.mark.slow
def test_it_leaves_alone_a_fast_move_that_ends_just_above_the_floor():
    with armloop.connect("so101", set=WORLD) as robot:
        robot.move_to([0.25, 0.0, 0.02], speed=1.0)
        assert CollisionChecker(robot.arm).clearance(robot.state.q) < MARGIN * robot.arm.size * 2
        robot.move_joints(robot.arm.robot.rest, speed=1.0)
        robot.move_joints(robot.arm.home, speed=1.0)
    assert not guarded(robot.trial).any()


@pytest.mark.slow
def test_random_controllers_touch_nothing(benchmark_module):
    drive = benchmark_module("guard").drive
    found = [drive(seed) for seed in range(2000, 2024)]
    assert min(each.least for each in found) > 0 and sum(each.acted > 0 for each in found) >= 18


@pytest.mark.slow
def test_mpc_at_full_speed_beside_an_obstacle_is_left_alone():
    box = {"center": [0.241, 0.133, 0.173], "size": [0.077, 0.12, 0.02], "orientation": [0.85, -0.08, -0.1]}
    settings = {"task.target": [0.1, 0.153, 0.055], "task.speed": 1, "scene.obstacles": [box]}
    trial = armloop.run("reach", arm="yam", controller="mpc", set=settings)
    assert trial.metrics["reached"] and not guarded(trial).any()
