"""A small share of the campaign in benchmarks/faults.py."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def faults(benchmark_module):
    return benchmark_module("faults")


@pytest.mark.parametrize("seed", [0, 4, 11, 13])
def test_a_harmless_run_gives_no_alarm(faults, seed):
    assert faults.harmless(seed).reason is None


@pytest.mark.parametrize(("seed", "most"), [(0, 25.0), (4, 8.0), (8, 8.0)])
def test_an_unknown_obstacle_stops_the_arm(faults, seed, most):
    outcome = faults.contact(seed)
    assert 0 < outcome.reaction < 0.1 and outcome.peak_force < most and outcome.left < 3


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_jam_stops_the_arm(faults, seed):
    outcome = faults.jam(seed)
    assert 0 < outcome.reaction < 0.1 and outcome.torque_left < 0.3
