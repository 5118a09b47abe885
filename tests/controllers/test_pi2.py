"""PI² on the via-point problems of Theodorou, Buchli and Schaal (2010), and movement primitives."""

import functools

import casadi as ca
import numpy as np
import pytest

from armloop.common.errors import InputError
from armloop.controllers import Dmp, Primitive, double_integrator, solve_pi2
from armloop.controllers.solvers.pi2.updates import path_weights
from armloop.dynamics import Cost, Problem

DT, DMP = 0.01, Dmp(0.5, 0.01)
VARIANTS = {
    "active": {},
    "active, reused": {"reuse": 5},
    "constant": {"exploration": "constant"},
    "step": {"exploration": "step"},
    "black-box": {"form": "black-box"},
    "black-box, reused": {"form": "black-box", "reuse": 5},
    "cma": {"form": "cma"},
    "cmaes": {"form": "cmaes"},
}


def minimum_jerk_weights(goal):
    r = np.arange(50)[:, None] / 50
    q, v, a = 10 * r**3 - 15 * r**4 + 6 * r**5, 60 * (r - r**2) ** 2, 240 * (r - 3 * r**2 + 2 * r**3)
    return DMP.fit(q * goal, v * goal, a * goal, goal)


def tip(q):
    return ca.vertcat(ca.sum1(ca.cos(ca.cumsum(q))), ca.sum1(ca.sin(ca.cumsum(q)))) / q.numel()


@functools.cache
def via_point(n):
    """Return the goal, and `solve_pi2` with all but the variant filled in."""
    goal = np.r_[0.5, np.ones(n - 1)] * np.pi / n if n > 1 else np.ones(1)
    burden = np.arange(n, 0, -1) / np.arange(n + 1).sum() * (n > 1)

    def running(x, u, due):
        q = x[:n] + DT * (x[n:] + DT * u)
        return 0.1 * ca.dot(burden, u**2) + due * 1e8 / DT * ca.sumsqr(tip(q) - 0.5 if n > 1 else q - 0.25)

    problem = Problem(double_integrator(n, DT), 50, Cost(running), parameters={"due": np.eye(50)[:, [29]]})
    noise = {"noise": 10, "decay": 0.997} if n > 1 else {"noise": 30, "decay": 0.99}
    start = problem, np.zeros(2 * n), DMP.toward(goal), minimum_jerk_weights(goal)
    return goal, functools.partial(solve_pi2, *start, penalty=DT * burden, **noise)


def median_cost(n, rollouts, **options):
    """The cost at the end, not the best on the way."""
    return np.median([via_point(n)[1](updates=rollouts // 15, seed=seed, **options).curve[-1] for seed in range(5)])


def test_the_first_weights_and_costs_are_the_reference_ones():
    expected = [-158.732, -200.592, -196.377, -120.276, 45.862, 269.254, 418.267, 247.376, -302.753, -372.261]
    assert minimum_jerk_weights(np.ones(1))[0] == pytest.approx(expected, abs=1e-3)
    assert via_point(1)[1](updates=0).cost == pytest.approx(1.943033e7, rel=1e-5)
    assert via_point(10)[1](updates=0).cost == pytest.approx(6.360680e6, rel=1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_one_joint_passes_its_point_within_1500_rollouts(variant):
    assert median_cost(1, 1500, **VARIANTS[variant]) < 1000


@pytest.mark.parametrize("variant", ["active", "constant"])
def test_ten_joints_get_near_the_optimum_within_1500_rollouts(variant):
    assert 11078 < median_cost(10, 1500, **VARIANTS[variant]) < 20_000


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_ten_joints_pass_their_point_within_15000_rollouts(variant):
    goal, solve = via_point(10)
    runs = [solve(updates=1000, seed=seed, **VARIANTS[variant]) for seed in range(5)]
    poses = [DMP.poses(run.weights, np.zeros(10), goal)[30] for run in runs]
    assert np.median([run.curve[-1] for run in runs]) < 19_000
    assert np.median([abs(np.exp(1j * np.cumsum(q)).mean() - (0.5 + 0.5j)) for q in poses]) < 1e-3


def test_adapting_the_covariance_makes_up_for_too_little_noise():
    assert 5 * median_cost(10, 4500, noise=1, form="cma") < median_cost(10, 4500, noise=1)


@pytest.mark.parametrize("form", ["pi2", "cmaes"])
def test_the_result_depends_on_the_seed_and_not_on_threads(form):
    solve = functools.partial(via_point(10)[1], updates=5, samples=100, form=form)
    assert np.array_equal(solve().curve, solve(threads=3).curve)
    assert not np.array_equal(solve().curve, solve(seed=1).curve)


def one_number(cost, **parameters):
    problem = Problem(double_integrator(1, 1.0), 1, final=Cost(cost), parameters=parameters)
    return problem, [0, 0], Primitive(np.ones((1, 1)), np.ones((1, 1)), np.zeros((1, 1)))


def test_a_spread_of_cases_is_learned_as_their_mean_cost():
    start = one_number(lambda x, gain: (gain * x[0] - 1) ** 2, gain=1.0)
    learned = solve_pi2(*start, spread={"gain": [1, 2, 4]}, form="cmaes", updates=60)
    assert learned.weights.item() == pytest.approx(7 / 21, abs=1e-3)


@pytest.mark.parametrize("form", ["pi2", "black-box", "cma", "cmaes"])
def test_rollouts_without_a_cost_are_left_out(form):
    start = one_number(lambda x: (x[0] - 1) ** 2 + 0.01 * ca.sqrt(1.2 - x[0]))
    assert solve_pi2(*start, form=form).weights.item() == pytest.approx(1, abs=0.05)
    with pytest.raises(InputError, match="Every rollout"):
        solve_pi2(*one_number(lambda x: ca.sqrt(-1 - x[0] ** 2)), form=form, updates=3)


def test_path_weights_of_equal_and_infinite_costs():
    weights = path_weights(np.array([[2, 0, np.inf], [2, np.inf, np.inf], [2, 1, np.inf]]))
    assert pytest.approx(np.array([[1 / 3] * 3, [1, 0, 4.54e-5], [0, 0, 0]]), abs=5e-5) == weights.T


def test_a_primitive_repeats_a_noisy_demonstration_and_goes_to_any_goal():
    times = np.linspace(0, 1, 137) ** 1.2
    path = (10 * times**3 - 15 * times**4 + 6 * times**5 + 0.3 * np.sin(np.pi * times) ** 4)[:, None]
    noise = np.pad(np.random.default_rng(0).normal(0, 0.003, (135, 1)), ((1, 1), (0, 0)))
    weights, longer = Dmp(1.0, DT, 15).imitate(times, path + noise), Dmp(1.0, DT, 15, span=3)
    repeated = longer.poses(weights, [0], [1])[:101, 0]
    assert repeated == pytest.approx(np.interp(np.arange(101) * DT, times, path[:, 0]), abs=0.01)
    for goal in (0.1, 0.0):
        poses = longer.poses(weights, [0], [goal])
        assert np.abs(poses).max() < 1
        assert poses[-1] == pytest.approx(goal, abs=1e-3)
