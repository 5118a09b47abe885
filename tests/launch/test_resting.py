"""An arm starts wherever it lies, is led out, and is put back. See also benchmarks/resting.py."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from emulated import Stepped, wired

import armloop
from armloop.dynamics.resting import bedded, covering, lifted, stops_of, with_stops
from armloop.launch import release, run
from armloop.sim.physics import Physics
from armloop.sim.spec import WorldSpec

OWNERS = np.radians(
    [(-0.7, -104.2, 96.5, 71.9, -89.5), (-0.1, -103.0, 96.5, 71.3, -0.2), (-4.3, -104.2, 96.8, -101.6, 17.5)]
)
FOLDED = OWNERS[1]  # past the lift's stop, 6 mm into itself and 17 mm into the table


@pytest.fixture
def resting(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return importlib.import_module("benchmarks.resting")


def lying_at(pose, **spec):
    return Stepped("so101", start=dict(zip(wired("so101").joints, pose, strict=True)), **spec)


def with_room(pose):
    return with_stops(wired("so101"), covering(stops_of(wired("so101")), pose))


def test_shapes_that_overlap_where_an_arm_lies_bear_it_and_do_not_throw_it():
    def after_a_second(robot):
        physics = Physics(robot, WorldSpec(), FOLDED)
        physics.advance(1.0)
        return np.abs(physics.q - FOLDED).max(), len(physics.events)

    assert after_a_second(with_room(FOLDED))[0] > 0.05
    assert after_a_second(bedded(with_room(FOLDED), [FOLDED])) == (pytest.approx(0, abs=1e-3), 0)


def test_a_pose_is_lifted_off_the_table_by_the_height_asked_for():
    arm, q = armloop.load_arm("so101"), np.radians([81, 23, 5, 57.5, 0])
    assert arm.tool_position(q)[2] < 0.005
    rise = arm.tool_position(lifted(arm.robot, q, 0.007)) - arm.tool_position(q)
    assert rise[2] == pytest.approx(0.007, abs=0.001) and np.linalg.norm(rise) < 0.012
    assert (lifted(arm.robot, arm.home, 0.007) == arm.home).all()


def test_limits_widen_only_to_where_the_arm_lies_and_never_past_a_users():
    rig = lying_at(FOLDED, devices={"shoulder_pan": {"stops": (-2.1, 2.1)}})
    robot = rig.connect().robot
    assert FOLDED[1] - 0.03 < robot.limits.low[1] < FOLDED[1]
    assert robot.limits.high == pytest.approx(rig.robot.limits.high) and stops_of(robot)[0, 1] == pytest.approx(2.1)
    rig.robot = wired("so101", limits={"shoulder_lift": {"position": [-1.7, 1.0]}})
    assert rig.connect().robot.limits.low[1] == -1.7


def test_an_arm_that_was_held_in_the_air_is_not_put_back_there():
    rig = Stepped("so101")
    assert rig.connect().bed is None and (rig.plant.robot.rest == rig.robot.rest).all()


@pytest.mark.parametrize("led_inside", [False, True])
def test_a_joint_that_lies_past_its_stored_limits_is_not_snatched_and_they_are_put_back(led_inside):
    stored = {"min_position": 2048 - 1000, "max_position": 2048 + 1000}  # 88°
    rig = lying_at(OWNERS[2], devices={"wrist_flex": {"zero": np.pi, "registers": stored}})
    rig.start()
    rig.drive(0.3)
    assert rig.q == pytest.approx(OWNERS[2], abs=0.02)
    if led_inside:
        rig.first.command.q[3] += 0.4
        rig.drive(0.5)
    rig.plant.hold() if led_inside else rig.plant.release()
    servo = rig.device("wrist_flex")
    assert stored.items() <= servo.registers.items() and not servo.eeprom_writes


@pytest.mark.slow
@pytest.mark.parametrize(("pose", "file"), [(0, "arm-03"), (1, "arm-17"), (2, "arm-13")])
def test_owners_arms_reach_and_are_put_back(resting, shared, pose, file):
    path = shared / f"data/lerobot_calibrations/{file}.json"
    outcome = resting.out_and_back("so101", OWNERS[pose], resting.as_lerobot_left_it(path), path)
    assert outcome.refusal is None and outcome.error < 0.01 and outcome.away < 0.01 and outcome.force < 3


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "seed"), [("so101", 0), ("koch", 1)])
def test_an_arm_that_fell_reaches_and_is_put_back(resting, arm, seed):
    outcome = resting.fallen(arm, seed)[1]
    assert outcome.refusal is None and outcome.error < 0.01 and outcome.away < 0.03 and outcome.force < 3


@pytest.mark.slow
@pytest.mark.parametrize("by", ["script", "later script", "another rest pose"])
def test_where_an_arm_lay_outlasts_the_connection_unless_another_pose_is_asked_for(by):
    weak = {name: {"voltage": 5.0} for name in wired("so101").joints}
    rig, end = lying_at(FOLDED, devices=weak), FOLDED
    how = {"port": rig.link, "calibration": rig.calibration}
    if by != "script":
        assert run("reach", arm="so101", controller="lqr", **how).metrics["reached"]
    if by == "another rest pose":
        end = np.array([0.5, rig.robot.rest[1]])  # the other joints sink on from there
        release("so101", set={"arm.rest.shoulder_pan": 0.5}, **how)
    else:
        with armloop.connect("so101", **how) as robot:
            robot.move_to([0.25, 0.05, 0.15])
            robot.release()
    rig.wait(1.0)
    assert rig.q[: len(end)] == pytest.approx(end, abs=0.08)
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)
