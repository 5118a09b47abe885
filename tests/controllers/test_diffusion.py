import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import multivariate_normal, norm

from armloop.common.errors import InputError
from armloop.controllers import Axis, grid_points, propagate_density, simulate_sde, solve_linear_hjb

PATHS = 20_000


def assert_moments(samples, mean, variance, tails=1):
    assert samples.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / PATHS))
    assert samples.var() == pytest.approx(variance, abs=4 * tails * variance * np.sqrt(2 / PATHS))


def test_brownian_motion_with_drift():
    x = simulate_sde(lambda x: 5, lambda x: 2, [0], 0.5, 4, paths=PATHS)[..., 0]
    assert_moments(x[:, -1], 10, 8)
    assert np.cov(x[:, 1], x[:, 4])[0, 1] == pytest.approx(2, abs=4 * np.sqrt(20 / PATHS))


def test_ornstein_uhlenbeck_paths():
    x = simulate_sde(lambda x: 2 * (1 - x), lambda x: 0.5, [3], 0.01, 100, paths=PATHS)
    assert_moments(x[:, -1], 1.265239, 0.062021)


def test_noise_that_depends_on_the_state_is_read_as_ito():
    x = simulate_sde(lambda x: 0.1 * x, lambda x: 0.3 * x, [1], 0.01, 100, paths=PATHS)
    assert_moments(x[:, -1], 1.105171, 0.115025, tails=1.35)  # a log-normal's variance scatters more


def test_a_noise_matrix_gives_its_square_as_covariance():
    matrix = np.array([[1, 0, 0.5], [1, 1, 0]])
    x = simulate_sde(lambda x: 0, lambda x: matrix[None], [0, 0], 0.25, 4, paths=PATHS)
    assert_allclose(np.cov(x[:, -1].T), matrix @ matrix.T, atol=0.08)


def test_a_point_spreads_into_a_gaussian():
    axis = Axis(-6, 6, 601)
    density = propagate_density(lambda x: 0, lambda x: 1, [axis], np.eye(601)[300] / axis.spacing, 1.0)
    assert_allclose(density, norm.pdf(axis.nodes), atol=1e-4)


def test_ornstein_uhlenbeck_density():
    axis = Axis(-1.995, 4.995, 700)
    x = axis.nodes
    density = propagate_density(lambda x: 2 * (1 - x), lambda x: 0.5, [axis], norm.pdf(x, 3, 0.2), 1.0)
    mass = density * axis.spacing
    assert mass.min() >= 0 and mass.sum() == pytest.approx(1, abs=1e-10)
    assert mass @ (x - mass @ x) ** 2 == pytest.approx(0.062088, abs=5e-4)
    assert np.abs(density - norm.pdf(x, 1.270671, np.sqrt(0.062088))).sum() * axis.spacing < 5e-3


def test_a_double_well_settles_to_its_stationary_density():
    axis = Axis(-2.995, 2.995, 600)
    x = axis.nodes
    density = propagate_density(lambda x: x - x**3, lambda x: 1, [axis], norm.pdf(x, 1, 0.2), 40)
    assert density @ x**2 * axis.spacing == pytest.approx(0.893465, abs=1e-3)
    assert_allclose(density, np.exp(x**2 - x**4 / 2) / 4.165748, atol=1e-3)


def test_a_density_in_two_dimensions_follows_the_lyapunov_equation():
    a, axes = np.array([[-1, 1], [-1, -0.5]]), [Axis(-3, 3, 61)] * 2
    points = grid_points(axes)
    start = multivariate_normal([1, 0], 0.1).pdf(points).reshape(61, 61)
    mass = propagate_density(lambda x: x @ a.T, lambda x: [0.6, 0.8], axes, start, 1, steps=50).ravel() * 0.01
    settled = solve_continuous_lyapunov(a, -np.diag([0.36, 0.64]))
    covariance = settled + expm(a) @ (0.1 * np.eye(2) - settled) @ expm(a).T
    assert_allclose(mass @ points, expm(a)[:, 0], atol=2e-3)
    assert_allclose(np.cov(points.T, aweights=mass, ddof=0), covariance, atol=3e-3)


def test_a_density_drifts_round_a_circle():
    axis = Axis(0, 2 * np.pi, 201, periodic=True)
    density = propagate_density(lambda x: 2, lambda x: 1, [axis], 1 + np.cos(axis.nodes), 2)
    assert_allclose(density, 1 + np.exp(-1) * np.cos(axis.nodes - 4), atol=1e-3)


def test_the_linear_hjb_equation_gives_the_closed_forms():
    axis = Axis(-6, 6, 1201)
    cost, control = solve_linear_hjb(
        lambda x: 0, lambda x: 1, [axis], 1, temperature=1, final=lambda x: 2 * x[:, 0] ** 2
    )
    assert (cost[700], control[700, 0]) == pytest.approx((1.2047189562, -0.8), abs=1e-4)
    cost, _ = solve_linear_hjb(lambda x: 0, lambda x: 0.5, [axis], 1, temperature=0.5, running=lambda x: x[:, 0] ** 2)
    assert_allclose(cost[500:701], 0.761594 * axis.nodes[500:701] ** 2 + 0.108445, atol=1e-3)


def test_an_infinite_running_cost_is_a_wall():
    axis = Axis(-1, 3, 801)
    wall = {"temperature": 1, "running": lambda x: np.where(x[:, 0] < 1e-9, np.inf, 0)}
    cost, control = solve_linear_hjb(lambda x: 0, lambda x: 1, [axis], 0.25, **wall)
    survival = 2 * norm.cdf(1) - 1  # by reflection, from one deviation away
    assert (np.exp(-cost[300]), control[300, 0]) == pytest.approx((survival, 4 * norm.pdf(1) / survival), abs=1e-3)
    assert np.isinf(cost[:200]).all() and np.isfinite(control).all()


def test_a_grid_too_large_is_refused():
    with pytest.raises(InputError, match="limit"):
        solve_linear_hjb(lambda x: 0, lambda x: 1, [Axis(0, 1, 1000)] * 4, 1, temperature=1)
