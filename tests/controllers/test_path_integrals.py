import functools

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from armloop.common.errors import InputError
from armloop.controllers import (
    Axis,
    ExpectationPropagation,
    MeanField,
    MonteCarlo,
    NoiseFree,
    PathProblem,
    Quadrature,
    Wall,
)
from armloop.controllers.classic.path_integrals.truncated import truncated_moments
from armloop.dynamics import Cost, Problem, System

WALLS = {
    "box": [],
    "step": [Wall(range(21, 31), [(0, 2)])],
    "gap": [Wall(range(21, 31), [(0.5, 1.5)])],
    "chicane": [Wall(range(13, 19), [(0.5, 2)]), Wall(range(33, 39), [(-2, -0.5)])],
    "corridor": [Wall(range(11, 46), [(0.2, 1.0)])],
    "slits": [Wall(range(23, 28), [(-1.5, -0.6), (0.5, 1.1)])],
}
LINE, PLANE = [Axis(-2, 2, 201)], [Axis(-0.5, 0.5, 41), Axis(-6, 8, 57)]


def particle(steps=50, dt=0.02, stiffness=4):
    system = System(lambda x, u: x + dt * u, 1, 1, dt)
    return Problem(system, steps, Cost(lambda x, u: u**2 / 2), Cost(lambda x: stiffness * x**2 / 2))


@functools.cache
def in_box(name):
    return PathProblem(particle(), [Wall(range(1, 51), [(-2, 2)]), *WALLS[name]], noise=1)


def throw(limited=True):
    system = System(lambda x, u: [x[0] + 0.04 * (x[1] + 0.04 * u), x[1] + 0.04 * u], 2, 1, 0.04)
    miss = Cost(lambda x: 10 * (x[0] + 0.5 * x[1] - 2.22625) ** 2)
    walls = [Wall(range(1, 26), [(-0.5, 0.5)])] * limited
    return PathProblem(Problem(system, 25, Cost(lambda x, u: 0.25 * u**2 / 2), miss), walls, noise=4)


def first(estimator, x=(0,), step=0):
    estimate = estimator.estimate(x, step)
    assert estimate.converged
    return estimate.log_z, *estimate.control


@pytest.mark.parametrize(
    ("ends", "moments"),
    [
        ((-1, 2), (-0.2001662943, 0.2296371791, 0.5197625392)),
        ((10, np.inf), (-53.23128515, 10.09809323, 0.009445377826)),
        ((40, 41), (-804.608442, 40.02496885, 0.0006226683786)),
        ((-np.inf, -1000), (-500007.8267, -1000.001000, 9.99994000e-7)),
        ((2, 2.0001), (-12.12937891, 2.000049998, 8.333333314e-10)),
        ((-np.inf, np.inf), (0, 0, 1)),
    ],
)
def test_truncated_moments(ends, moments):
    assert_allclose(truncated_moments(0.0, 1.0, *map(float, ends)), moments, rtol=1e-8)


@pytest.mark.parametrize("steps", [1, 10, 200])
@pytest.mark.slow
def test_ep_is_exact_without_walls_and_for_one_thin_slit(steps):
    free = PathProblem(particle(steps, 1 / steps), temperature=1)
    assert first(ExpectationPropagation(free), [1]) == pytest.approx((-1.2047189562, -0.8), abs=1e-9)
    slit = PathProblem(particle(2 * steps, 0.5 / steps, 0), [Wall([steps], [(0.5, 1.5)])], noise=1)
    assert first(ExpectationPropagation(slit)) == pytest.approx((-1.5014689473, 1.7052138813), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "exact", "ep", "mean_field", "noise_free"),
    [
        ("box", (-0.806664, 0), (-0.810395, 0), (-17.021, 0), 0),
        ("step", (-1.969227, 1.277533), (-2.114741, 1.297860), (-17.192, 0.610), 0),
        ("gap", (-3.532706, 2.049332), (-3.623825, 2.068305), (-18.137, 1.671), 1.190476),
        ("chicane", (-8.907982, 2.910797), (-9.066810, 2.897684), (-21.736, 2.561), 1.923077),
        ("corridor", (-5.516419, 2.294564), (-5.679292, 2.308039), (-17.821, 1.831), 0.909091),
        ("slits", (-2.725756, -0.183976), (-2.766630, -0.152229), (-18.007, 1.512), 1.086957),
    ],
)
def test_particle_in_a_box(name, exact, ep, mean_field, noise_free):
    paths = in_box(name)
    assert first(Quadrature(paths, LINE)) == pytest.approx(exact, abs=1e-5)
    assert first(ExpectationPropagation(paths)) == pytest.approx(ep, abs=1e-5)
    assert first(MeanField(paths)) == pytest.approx(mean_field, abs=2e-3)
    assert first(NoiseFree(paths))[1] == pytest.approx(noise_free, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "worth"),
    [("box", 59900), ("step", 19200), ("gap", 4330), ("chicane", 21), ("corridor", 586), ("slits", 9390)],
)
def test_monte_carlo_in_the_box(name, worth):
    sampler, exact = MonteCarlo(in_box(name), 100_000), first(Quadrature(in_box(name), LINE))
    estimates = [sampler.estimate([0]) for _ in range(10)]
    for estimate in estimates:
        assert_within_sampling_error(estimate, exact, 100_000, 1 / 0.02)
    assert np.mean([estimate.effective_samples for estimate in estimates]) == pytest.approx(worth, rel=0.2)


def test_monte_carlo_meets_the_closed_forms():
    slit = PathProblem(particle(stiffness=0), [Wall([25], [(0.5, 1.5)])], noise=1)
    for paths, x, exact in [
        (PathProblem(particle(), noise=1), 1, (-1.2047189562, -0.8)),
        (slit, 0, (-1.5014689473, 1.7052138813)),
    ]:
        assert_within_sampling_error(MonteCarlo(paths, 100_000).estimate([x]), exact, 100_000, 1 / 0.02)


def test_each_of_two_slits_alone():
    for opening, expected in [((-1.5, -0.6), (-3.476247, -2.010676)), ((0.5, 1.1), (-3.443573, 1.646476))]:
        paths = PathProblem(particle(), [Wall(range(1, 51), [(-2, 2)]), Wall(range(23, 28), [opening])], noise=1)
        assert first(ExpectationPropagation(paths)) == pytest.approx(expected, abs=1e-5)


def assert_within_sampling_error(estimate, exact, samples, variance):
    assert estimate.log_z == pytest.approx(exact[0], abs=4 * np.sqrt(1 / estimate.effective_samples - 1 / samples))
    assert estimate.control[0] == pytest.approx(exact[1], abs=4 * np.sqrt(variance / estimate.effective_samples))


@pytest.mark.slow
def test_the_throw_starts_with_a_backswing_only_when_the_hand_has_limits():
    paths, exact = throw(), (-7.5663, -3.476)
    assert first(Quadrature(paths, PLANE), [0, 0]) == pytest.approx(exact, abs=1e-3)
    assert first(ExpectationPropagation(paths), [0, 0]) == pytest.approx((-7.634065, -3.222473), abs=1e-5)
    sampled = MonteCarlo(paths, 1_000_000).estimate([0, 0])
    assert_within_sampling_error(sampled, exact, 1e6, 4 / 0.04)
    assert sampled.effective_samples == pytest.approx(1050, rel=0.1)
    assert first(MeanField(paths), [0, 0])[0] < exact[0] and first(NoiseFree(paths), [0, 0])[1] < 0
    assert first(ExpectationPropagation(throw(limited=False)), [0, 0]) == pytest.approx((-2.800121, 2.939332))


@pytest.mark.slow
def test_a_guide_saves_samples_and_adds_no_bias():
    paths = in_box("chicane")
    guide = ExpectationPropagation(paths).simulate([0], noisy=False).controls[0]
    guided = MonteCarlo(paths, 100_000, guide=guide).estimate([0])
    assert guided.effective_samples > 30 * MonteCarlo(paths, 100_000).estimate([0]).effective_samples
    assert_within_sampling_error(guided, (-8.907982, 2.910797), 100_000, 1 / 0.02)


def test_several_walls_with_several_openings():
    walls = [Wall([step], [(-1.5, -0.4), (0.1, 0.3), (0.9, 1.2), (8, 9)]) for step in (10, 25, 40)]
    paths = PathProblem(particle(), walls, noise=1)
    exact, ep = Quadrature(paths, [Axis(-4, 4, 401)]), ExpectationPropagation(paths)
    for step in (0, 17, 45):  # a wall that lies behind no longer forks
        assert first(ep, [0.3], step) == pytest.approx(first(exact, [0.3], step), abs=2e-3)


@pytest.mark.slow
def test_two_controls_a_running_cost_and_two_walls_at_one_step_agree_with_sampling():
    system = System(
        lambda x, u, t: [0.9 * x[0] + 0.1 * u[0] + t, x[1] + 0.1 * (x[0] + u[0] + u[1])], 2, 2, 0.1, parameters={"t": 0}
    )
    running = Cost(lambda x, u: (u[0] - 1) ** 2 + u[0] * u[1] + u[1] ** 2 + (x[0] - 1) ** 2 + 3 * x[1] + 2)
    walls = [Wall([3], [(-np.inf, 0.5)], direction=[1, -1]), Wall([3], [(0.2, 1)], direction=1)]
    paths = PathProblem(Problem(system, 5, running, Cost(lambda x: x[0] * x[0])), walls, temperature=2)
    sampled = MonteCarlo(paths, 1_000_000).estimate([0.1, 0])
    assert first(ExpectationPropagation(paths), [0.1, 0]) == pytest.approx((sampled.log_z, *sampled.control), abs=0.03)
    free = PathProblem(paths.problem, temperature=2)
    assert first(MeanField(free), [0.1, 0]) == pytest.approx(first(ExpectationPropagation(free), [0.1, 0]))
    best = NoiseFree(paths)
    assert best.simulate([0.1, 0], noisy=False).states[0, 3, 1] >= 0.2 - 1e-9
    assert NoiseFree(free).simulate([0.1, 0], noisy=False).mean_cost == pytest.approx(
        -2 * first(NoiseFree(free), [0.1, 0])[0]
    )


@pytest.mark.slow
def test_a_wall_that_the_noise_has_not_reached_is_checked_directly():
    system = System(lambda x, u: [x[0] + 0.1 * x[1], x[1] + 0.1 * u], 2, 1, 0.1)
    paths = PathProblem(Problem(system, 3, Cost(lambda x, u: u**2 / 2)), [Wall([1, 2, 3], [(-1, 0)])], noise=1)
    both_below = multivariate_normal([0, 0], [[1, 2], [2, 5]]).cdf([0, 0])
    assert first(ExpectationPropagation(paths), [0, 0])[0] == pytest.approx(np.log(both_below), abs=0.03)
    plane = [Axis(-1, 1, 11)] * 2
    for estimator in (
        ExpectationPropagation,
        MeanField,
        NoiseFree,
        lambda p: MonteCarlo(p, 9),
        lambda p: Quadrature(p, plane),
    ):
        doomed = estimator(paths).estimate([0, 1])
        assert (doomed.log_z, doomed.control[0], doomed.converged) == (-np.inf, 0, False)


def test_nonlinear_dynamics_are_expanded_along_a_given_path():
    system = System(lambda x, u: x + 0.1 * (u + ca.sin(x)), 1, 1, 0.1, low=-0.5)
    problem = Problem(system, 10, Cost(lambda x, u: u**2 / 2), Cost(lambda x: 9 * (x - np.pi) ** 2))
    with pytest.raises(InputError, match="around"):
        PathProblem(problem, noise=0.01)
    estimator = ExpectationPropagation(
        PathProblem(problem, noise=0.01, around=(np.full((11, 1), np.pi), np.zeros((10, 1))))
    )
    assert abs(estimator.simulate([3], 20).states[:, -1].mean() - np.pi) < 0.025
    assert estimator.estimate([30]).control[0] == -0.5


def test_bad_input_names_its_cause():
    with pytest.raises(InputError, match="identity"):
        PathProblem(particle(), noise=2, temperature=1)
    with pytest.raises(InputError, match="no opening at step 3"):
        PathProblem(particle(), [Wall([3], [(0, 1)]), Wall([3], [(2, 3)])], noise=1)
    with pytest.raises(InputError, match="1 to 50"):
        PathProblem(particle(), [Wall([51], [(0, 1)])], noise=1)
    with pytest.raises(InputError, match="lie apart"):
        PathProblem(particle(), [Wall([5], [(0, 2), (1, 3)])], noise=1)
    with pytest.raises(InputError, match="quadratic cost"):
        PathProblem(Problem(particle().system, 5), noise=1)


def assert_closed_loop(estimator, episodes, expected, success_error, cost_error):
    runs = estimator.simulate([0], episodes)
    assert runs.success.mean() == pytest.approx(expected[0], abs=success_error)
    assert runs.mean_cost == pytest.approx(expected[1], rel=cost_error)
    return runs.success.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "exact", "ep", "sampled", "noise_free"),
    [
        ("step", (0.889, 1.711), (0.891, 1.74), (0.874, 1.84), (0.42, 1.2)),
        ("gap", (0.762, 2.998), (0.772, 2.98), (0.763, 3.09), (0.23, 2.2)),
        ("chicane", (0.512, 7.766), (0.526, 7.86), (0.156, 11.8), (0.05, 6.3)),
        ("corridor", (0.297, 3.502), (0.286, 3.52), (0.291, 4.31), (0.02, 1.8)),
        ("slits", (0.722, 2.228), (0.732, 2.23), (0.720, 2.36), (0.32, 1.8)),
    ],
)
def test_particle_in_closed_loop(name, exact, ep, sampled, noise_free):
    paths = in_box(name)
    assert_closed_loop(Quadrature(paths, LINE), 2000, exact, 0.04, 0.08)
    by_ep = assert_closed_loop(ExpectationPropagation(paths), 2000, ep, 0.04, 0.08)
    by_sampling = assert_closed_loop(MonteCarlo(paths, 1000), 1000, sampled, 0.06, 0.12)
    assert name != "chicane" or by_ep > by_sampling + 0.25
    assert_closed_loop(NoiseFree(paths), 1000, noise_free, 0.06, 0.12)


@pytest.mark.slow
def test_more_samples_get_more_particles_through_the_chicane():
    assert_closed_loop(MonteCarlo(in_box("chicane"), 10_000), 400, (0.39, 9.5), 0.06, 0.12)


@pytest.mark.slow
def test_mean_field_steers_through_one_of_two_slits():
    runs = MeanField(in_box("slits")).simulate([0], 20)
    at_the_wall = runs.states[runs.success, 25, 0]
    assert runs.success.mean() > 0.4 and at_the_wall.min() < -0.6 and at_the_wall.max() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "episodes", "expected", "backswing"),
    [
        (lambda paths: Quadrature(paths, PLANE), 2000, (0.932, 0.695, 6.71, 1.77, 8.48), -0.25),
        (ExpectationPropagation, 2000, (0.929, 0.680, 6.65, 1.86, 8.50), -0.23),
        (lambda paths: MonteCarlo(paths, 1000), 1000, (0.903, 0.617, 9.99, 2.41, 12.41), None),
        (lambda paths: MonteCarlo(paths, 10_000), 500, (0.924, 0.636, 7.40, 2.11, 9.52), None),
        (lambda paths: MonteCarlo(paths, 100_000), 200, (0.925, 0.660, 7.02, 1.76, 8.78), None),
    ],
    ids=["exact", "EP", "1e3 samples", "1e4 samples", "1e5 samples"],
)
def test_throw_in_closed_loop(estimator, episodes, expected, backswing):
    runs = estimator(throw()).simulate([0, 0], episodes)
    costs = runs.running_cost[runs.success].mean(), runs.final_cost[runs.success].mean(), runs.mean_cost
    measured = runs.success.mean(), np.mean(runs.final_cost <= 10 * 0.5**2), *costs
    allowed = np.array([0.025, 0.04, 0.4, 0.2, 0.4]) * np.sqrt(2000 / episodes)  # as the sampling error grows
    assert (np.abs(np.subtract(measured, expected)) < allowed).all(), measured
    if backswing:
        assert runs.states[runs.success, :, 0].min(axis=1).mean() == pytest.approx(backswing, abs=0.02)
