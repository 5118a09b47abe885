"""The observer, payloads and the collision reflex, judged by the simulation's true values."""

import contextlib

import mujoco
import numpy as np
import pytest
from closed_loop import PARALLELOGRAM
from emulated import Stepped

import armloop
from armloop import Fault, InputError, load_arm, replay, run
from armloop.hw.emulator.remote import obey
from armloop.runtime.interface import Command
from armloop.tasks import Reach

STEPPED = {"emulator.clock": "stepped"}


def sphere_at_target(arm):
    target = Reach(load_arm(arm), 0.01).target.tolist()
    return [{"center": target, "radius": 0.07 * load_arm(arm).size}]


@pytest.mark.slow
def test_a_force_at_the_tool_is_observed_as_mujoco_applies_it():
    with armloop.connect("openarm", set={"world.mass_scale": 1.1}) as robot:
        robot.move_joints(robot.arm.home + 0.3)
        physics, force = robot._connection.plant.physics, np.array([6.0, -8.0, 10.0])
        jacobian = np.zeros((3, physics.model.nv))
        mujoco.mj_jacSite(physics.model, physics.data, jacobian, None, physics.model.site("armloop_tool").id)
        tool = physics.data.site("armloop_tool").xpos
        body = physics.model.site("armloop_tool").bodyid[0]
        physics.data.xfrc_applied[body] = np.r_[force, np.cross(tool - physics.data.xipos[body], force)]
        with pytest.raises(Fault, match="from outside"):
            robot.wait(1.0)
        assert robot.state.external_force == pytest.approx(force, abs=2.0)
        assert robot.state.external_torque == pytest.approx(force @ jacobian[:, physics.robot.dofs], abs=0.8)
    assert np.array_equal(robot.trial.signals["external_force"][-1], robot.state.external_force)


@pytest.mark.parametrize("actuators", ["impedance", "torque"])
def test_a_payload_is_weighed_and_carried(actuators):
    trial = run("reach", controller="lqr", set={"world.payload": 3.0, "arm.actuators": actuators})
    assert trial.signals["payload"][[0, -1], 0] == pytest.approx(3.0, rel=0.05)
    assert np.abs(trial.v).max() < 0.6 and trial.metrics["held_m"] < 0.002
    assert replay(trial).identical


def test_an_unloaded_arm_carries_nothing_however_heavy_its_links():
    trial = run("reach", controller="lqr", set={"world.mass_scale": 1.2})
    assert trial.outcome == "completed" and trial.signals["payload"][-1] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("mass", "speed", "error"), [(2.0, 1.5, 0.002), (3.0, 1.5, 0.002), (4.0, 2.0, 0.005)])
def test_an_unknown_payload_shakes_no_drive(mass, speed, error):
    trial = run("reach", emulate=True, set=STEPPED | {"world.payload": mass})
    assert np.abs(trial.whole.v).max() < speed and trial.metrics["held_m"] < error


@pytest.mark.slow
def test_a_motion_at_full_speed_does_not_whip_a_heavy_load():
    trial = run("reach", emulate=True, set=STEPPED | {"world.payload": 3.0, "task.speed": 1})
    assert "Lower task.speed" in trial.summary["reason"] and np.abs(trial.whole.v).max() < 1.5
    assert replay(trial).identical
    with armloop.connect("openarm", set={"world.payload": 3.0}) as robot:
        robot.move_to([0.2595, 0.0251, 0.2855], speed=1)
    assert 0.5 < np.abs(robot.trial.v).max() < 2.5 and replay(robot.trial).identical


@pytest.mark.slow
def test_a_load_beyond_the_rating_ends_in_a_gentle_stop():
    trial = run("reach", emulate=True, set=STEPPED | {"world.payload": 3.0, "arm.payload": 1.0})
    assert "rated for 1" in trial.summary["reason"] and np.abs(trial.whole.v).max() < 1.0


@pytest.mark.slow
def test_a_loaded_arm_keeps_still_through_a_stop_a_pause_and_a_new_connection():
    rig = Stepped("openarm", world={"payload": 2.0}, start={})
    with armloop.connect("openarm", rig.link, calibration=rig.calibration) as robot:
        robot.move_joints(robot.arm.home)
        robot.move_joints(robot.arm.home + 0.3, wait=False)
        robot.wait(0.3)
        obey(rig.emulator, {"fault": {"kind": "hot", "joint": "joint1"}})
        with pytest.raises(Fault, match="overheating"):
            robot.wait()
    assert obey(rig.emulator, {})["peak_speed"] < 2.0
    rig.device("joint1").temperature = 30.0
    rig.wait(2.0)
    before = obey(rig.emulator, {})["tool"]
    with armloop.connect("openarm", rig.link, calibration=rig.calibration) as robot:
        robot.wait(1.0)
        assert robot.state.payload == pytest.approx(2.0, rel=0.05)
    after = obey(rig.emulator, {})
    assert after["peak_speed"] < 0.1 and after["tool"] == pytest.approx(before, abs=0.002)


@pytest.mark.parametrize(("arm", "most"), [("openarm", 25.0), pytest.param("so101", 8.0, marks=pytest.mark.slow)])
def test_a_collision_stops_the_arm_and_lets_go(arm, most):
    trial = run("reach", arm=arm, controller="lqr", set={"world.obstacles": sphere_at_target(arm)})
    force = trial.signals["contact_force"][:, 0]
    (stop,) = (event for event in trial.events if event.kind == "stop")
    assert "has hit something at link" in trial.summary["reason"] and not stop.details["outside"]
    assert 0 <= stop.time - trial.time[np.argmax(force > 0)] < 0.1
    window = round(0.05 * trial.header["rate"])
    assert np.convolve(force, np.ones(window) / window).max() < most and force[-1] < 3
    assert replay(trial).identical and replay(trial, simulate=True).identical


@pytest.mark.slow
def test_a_jammed_joint_is_let_go_and_does_not_whip_when_freed():
    rig = Stepped("openarm")
    with armloop.connect("openarm", rig.link, calibration=rig.calibration) as robot:
        robot.move_joints({"joint1": 0.9}, wait=False)
        robot.wait(0.4)
        jammed = obey(rig.emulator, {"fault": {"kind": "block", "joint": "joint1"}})["time"]
        with pytest.raises(Fault, match="'joint1' is blocked"):
            robot.wait()
    assert rig.bench.time - jammed < 0.5
    rig.wait(5.0)
    assert abs(obey(rig.emulator, {"hand": {"joint1": None}})["torques"]["joint1"]) < 0.3 * 40
    rig.wait(1.0)
    assert obey(rig.emulator, {})["peak_speed"] < 0.2
    assert replay(robot.trial).identical


@pytest.mark.slow
def test_a_script_may_press_on_what_it_declares_and_lets_go_at_its_end():
    rig, point = Stepped("so101"), [0.22, 0.0, -0.005]
    with armloop.connect("so101", rig.link, calibration=rig.calibration) as robot:
        with pytest.raises(InputError):
            robot.move_to(point)
        with pytest.raises(InputError, match="floor"):
            robot.may_touch("flor")
        robot.may_touch("floor")
        robot.move_to(point)
        robot.wait(1.0)
        assert robot.state.in_contact and robot.state.external_force[2] > 1
        assert obey(rig.emulator, {})["contact_force"] > 1
    assert robot.trial.outcome == "completed" and replay(robot.trial).identical
    rig.wait(1.0)
    assert obey(rig.emulator, {})["contact_force"] < 1


@pytest.mark.slow
def test_a_contact_that_is_no_longer_declared_may_be_left_and_not_made_again():
    with armloop.connect("openarm") as robot:
        above = robot.arm.tool_position(robot.arm.home)
        robot.set_obstacles([{"center": (above - [0, 0, 0.13]).tolist(), "size": [0.1, 0.1, 0.04]}])
        robot.may_touch("obstacle 1")
        robot.move_to(above - [0, 0, 0.115])
        assert robot.state.in_contact
        robot.may_touch()
        robot.move_to(above)
        with pytest.raises(InputError):
            robot.move_to(above - [0, 0, 0.115])
    assert robot.trial.outcome == "completed" and replay(robot.trial).identical


@pytest.mark.slow
def test_a_task_may_touch_only_what_it_declares():
    task = {"task.target": [0.22, 0.0, -0.005], "task.may_touch": ["floor"]}
    trial = run("reach", arm="so101", controller="lqr", set=task)
    assert trial.outcome == "completed" and not trial.metrics["collisions"]
    assert trial.signals["external_force"][-1, 2] > 1 and not trial.signals["contact_force"].any()
    assert replay(trial).identical and replay(trial, simulate=True).identical
    box = {"center": [0.22, 0.0, 0.02], "size": [0.2, 0.2, 0.04]}
    trial = run("reach", arm="so101", controller="lqr", set=task | {"world.obstacles": [box]})
    assert "hit something" in trial.summary["reason"]


@pytest.mark.parametrize(("damping", "outcome"), [(0.0, "stopped"), (1.0, "completed")])
def test_a_run_that_ends_oscillating_is_not_completed(damping, outcome):
    class Spring:
        def reset(self, state):
            pass

        def act(self, state):
            return Command(0.15, kp=10.0, kd=damping, torque=0.73)

    trial = run("reach", arm={"model": "pendulum", "limits": {"pivot": {"torque": 5}}}, controller=Spring())
    assert trial.outcome == outcome and ("oscillates" in (trial.summary["reason"] or "")) == (outcome == "stopped")


@pytest.mark.parametrize("obstructed", [False, True])
def test_a_plant_that_measures_no_torque_is_judged_by_its_commands(monkeypatch, obstructed):
    world = {"world.obstacles": sphere_at_target("so101") * obstructed, "world.mass_scale": 1.15, "world.delay": 0.004}
    monkeypatch.setattr("armloop.sim.physics.Physics.torque", property(lambda physics: np.zeros(5)))
    trial = run("reach", arm="so101", controller="lqr", set=world)
    assert not trial.torque.any() and ("has hit something" in (trial.summary["reason"] or "")) == obstructed
    assert trial.signals["contact_force"][-1] < 3 and replay(trial).identical


@pytest.mark.slow
@pytest.mark.parametrize("obstructed", [False, True])
def test_an_arm_with_a_closed_loop_feels_a_collision(tmp_path, obstructed):
    (tmp_path / "loop.xml").write_text(PARALLELOGRAM)
    arm = str(tmp_path / "loop.xml")
    world = {"world.obstacles": sphere_at_target(arm) * obstructed, "world.mass_scale": 1.15, "world.friction": 0.02}
    trial = run("reach", arm=arm, controller="lqr", set=world)
    assert ("has hit something" in (trial.summary["reason"] or "")) == obstructed
    assert trial.signals["contact_force"][-1] < 3 and replay(trial).identical


@pytest.mark.slow
def test_a_joint_that_is_jammed_beside_its_stop_is_felt():
    rig = Stepped("openarm", start={"joint4": 0.005}, faults=[{"kind": "block", "joint": "joint4"}])
    robot = armloop.connect("openarm", rig.link, calibration=rig.calibration)
    with robot, pytest.raises(Fault, match="'joint4' is blocked"):
        robot.move_joints({"joint4": 1.0})
    assert np.abs(robot.trial.torque[:, 3]).max() < 0.3 * 27


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "point"), [("so101", [0.22, 0.0, -0.025]), ("openarm", None)])
@pytest.mark.parametrize("known", [True, False])
def test_a_new_connection_lets_go_of_what_a_dead_host_left_the_arm_pressing_on(arm, point, known, monkeypatch):
    tool = load_arm(arm).tool_position(load_arm(arm).home)
    shelf = [] if point else [{"center": (tool - [0, 0, 0.1]).tolist(), "size": [0.1, 0.1, 0.04]}]
    rig = Stepped(arm, world={"obstacles": shelf})
    with monkeypatch.context() as dying:
        scene = {"scene.obstacles": shelf}
        with armloop.connect(arm, rig.link, calibration=rig.calibration, set=scene) as robot:
            robot.may_touch("obstacle 1" if shelf else "floor")
            robot.move_to(point or tool - [0, 0, 0.08])
            dying.setattr(robot._connection, "come_to_rest", lambda: None)
            dying.setattr(robot._connection.plant, "hold", lambda: None)
    rig.wait(1.0)
    before = obey(rig.emulator, {})
    assert before["contact_force"] > 4
    scene = scene if known else {"scene.floor": -0.1}
    with contextlib.suppress(Fault), armloop.connect(arm, rig.link, calibration=rig.calibration, set=scene) as robot:
        robot.wait(1.0)
    rig.wait(1.0)
    after = obey(rig.emulator, {})
    assert after["contact_force"] < 3 and after["peak_speed"] < 1.2
    assert after["tool"] == pytest.approx(before["tool"], abs=0.01)


@pytest.mark.parametrize("start", [1.0, 2.0])
def test_a_start_that_the_motor_cannot_hold_teaches_the_observer_nothing_false(start):
    trial = run("swingup", controller="lqr", set={"task.start": [start], "task.duration": 1.5})
    assert trial.outcome == "completed" and np.abs(trial.signals["external_torque"]).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("file", ["iiwa14/iiwa14.xml", "panda/panda.yaml"])
def test_makers_files_with_no_torque_limits_or_very_stiff_servos_give_no_false_alarm(shared, file):
    world = {"world.friction": 0.02, "world.delay": 0.004, "world.payload": 3.0}
    with armloop.connect(shared / "models" / file, set=world) as robot:
        for offset in (0.3, -0.3):
            robot.move_joints(robot.arm.home + offset, speed=1.0)
    assert robot.trial.outcome == "completed"
