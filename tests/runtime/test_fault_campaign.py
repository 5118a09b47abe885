"""A small share of the campaign in benchmarks/faults.py."""

import numpy as np
import pytest

import armloop

pytestmark = pytest.mark.slow


@pytest.fixture
def faults(benchmark_module):
    return benchmark_module("faults")


@pytest.mark.parametrize(("arm", "seed"), [("openarm", 0), ("so101", 7), ("openmanipulator", 20), ("so101", 25)])
def test_a_harmless_run_gives_no_alarm(faults, arm, seed):
    assert faults.harmless(arm, seed).reason is None


@pytest.mark.parametrize("seed", [3027, 3207])
def test_an_arm_that_is_heavier_than_its_model_keeps_up_with_its_throw(faults, seed):
    outcome = faults.harmless("yam", seed)
    assert outcome.job.startswith("throw") and outcome.peak_speed > 3 and outcome.peak_force == 0
    assert outcome.reason is None


@pytest.mark.parametrize(("seed", "settings"), [(7101, {}), (9065, {"world.payload": 0.37, "task.target": [1.7, 0.3]})])
def test_a_throw_with_a_load_that_nobody_told_of_stays_off_the_floor(faults, seed, settings):
    outcome = faults.perform("yam", "throw", "pi2", faults.mismatch("yam", np.random.default_rng(seed)) | settings)
    assert outcome.payload > 0.3 and outcome.peak_speed > 3 and outcome.peak_force == 0


def test_a_servo_arm_throws_with_a_small_load(faults):
    outcome = faults.harmless("so100", 2008)
    assert outcome.job.startswith("throw") and outcome.payload > 0.05 and outcome.reason is None


def test_a_servo_arm_does_not_swing_out_to_where_it_cannot_hold_its_load(faults):
    world = faults.mismatch("so101", np.random.default_rng(2)) | {"world.payload": faults.model("so101").rated_payload}
    outcome = faults.perform("so101", "throw", "ilqr", world, keep="trial.mcap")
    assert "has the torque for" in outcome.reason
    assert not any(event.kind == "collision" for event in armloop.load_trial("trial.mcap").whole.events)


def test_a_throw_does_not_begin_with_a_load_that_it_lacks_the_torque_for(faults):
    outcome = faults.perform("yam", "throw", "pi2", {"world.payload": 0.9, "task.target": [1.7, 0.3]})
    assert "has the torque for" in outcome.reason and outcome.peak_speed < 2 and outcome.peak_force == 0


@pytest.mark.parametrize(
    ("arm", "seed", "most"), [("openarm", 0, 25.0), ("so101", 4, 8.0), ("openmanipulator", 8, 8.0)]
)
def test_an_unknown_obstacle_stops_the_arm(faults, arm, seed, most):
    outcome = faults.contact(arm, seed)
    assert 0 < outcome.reaction < 0.1 and outcome.peak_force < most and outcome.left < 3


@pytest.mark.parametrize(("arm", "seed"), [("openarm", 0), ("so101", 1), ("openmanipulator", 2)])
def test_a_jam_stops_the_arm(faults, arm, seed):
    outcome = faults.jam(arm, seed)
    assert 0 < outcome.reaction < 0.1 and outcome.torque_left < 0.3
