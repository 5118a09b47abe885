import casadi as ca
import numpy as np
import pytest
from classic_problems import SQUARES, mountain_car, mountain_car_table, on_top, pendulum, steps_to_the_top, swing
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are

from armloop.common.errors import InputError
from armloop.controllers import (
    Axis,
    Fourier,
    Gaussian,
    LocalLinear,
    Polynomial,
    Tiles,
    Wavelet,
    fit_basis,
    grid_points,
    solve_fitted,
    solve_grid,
)
from armloop.dynamics import Cost, Problem, System

LOW, HIGH = np.array([-1.2, -0.07]), np.array([0.6, 0.07])
HILLS = grid_points([Axis(-1.2, 0.6, 40), Axis(-0.07, 0.07, 40)])
BEST_STEPS = 97.64


@pytest.mark.slow
def test_it_finds_the_riccati_solution():
    A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
    problem = Problem(System(lambda x, u: A @ x + B @ u, 2, 1, 1.0), running=SQUARES)
    states = grid_points([Axis(-1, 1, 7)] * 2)
    fitted = solve_fitted(problem, Polynomial(2, [0, 0]), states, np.linspace(-3, 3, 301), 0.95, noise=[0, 0.1])
    S = solve_discrete_are(np.sqrt(0.95) * A, np.sqrt(0.95) * B, np.eye(2), np.eye(1))
    assert_allclose(fitted.value(states), np.vecdot(states @ S, states) + 0.01 * S[1, 1] * 19, rtol=2e-3)
    assert fitted.action([1, 0]) == pytest.approx(-0.95 * (B.T @ S @ A)[0, 0] / (1 + 0.95 * B.T @ S @ B)[0], abs=0.02)


@pytest.mark.slow
def test_it_agrees_with_a_grid_where_the_value_is_smooth():
    problem, actions = (
        Problem(System(lambda x, u: x + 0.1 * (ca.sin(x) + u), 1, 1, 0.1), running=SQUARES),
        np.linspace(-4, 4, 81),
    )
    states, table = np.c_[np.linspace(-2, 2, 101)], solve_grid(problem, [Axis(-2, 2, 2001)], actions, 0.98)
    rough, close = (
        solve_fitted(problem, basis, states, actions, 0.98, 1e-6)
        for basis in (Gaussian.even(-2, 2, 12, normalised=True), Polynomial(8))
    )
    assert_allclose(close.value(states), table.value(states), atol=0.01 * table.values.max())
    assert close.misfit < rough.misfit < np.abs(rough.value(states) - table.value(states)).max() < rough.misfit / 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("basis", "most_steps"),
    [
        (Gaussian.even(LOW, HIGH, 10), 1.05 * BEST_STEPS),
        (Gaussian.even(LOW, HIGH, 10, normalised=True), 1.05 * BEST_STEPS),
        (Fourier(8, 2 * (HIGH - LOW)), 1.05 * BEST_STEPS),
        (Wavelet(4, LOW, HIGH), 1.05 * BEST_STEPS),
        (Tiles.even(LOW, HIGH, 8, tilings=4), 1.25 * BEST_STEPS),
        (LocalLinear(Tiles.even(LOW, HIGH, 8)), 1.25 * BEST_STEPS),
        (Polynomial(8, (LOW + HIGH) / 2, (HIGH - LOW) / 2), 140),  # too smooth for a value that jumps
    ],
    ids=lambda value: type(value).__name__,
)
def test_on_mountain_car_every_basis_settles_near_the_best_fit_that_it_allows(basis, most_steps):
    fitted = solve_fitted(mountain_car(), basis, HILLS, [-1, 0, 1], 0.99, goal=on_top)
    truth = mountain_car_table(201, 0.99).value(HILLS)
    error, least = (np.abs(fit(HILLS) - truth).mean() for fit in (fitted.value, fit_basis(basis, HILLS, truth)))
    assert error < 2 * least
    assert steps_to_the_top(fitted.action).mean() < most_steps


@pytest.mark.slow
def test_with_noise_it_swings_the_pendulum_up_as_a_grid_does():
    settings = {"actions": [-2, 0, 2], "discount": 0.97, "noise": [0, 0.1]}
    axes = [Axis(-np.pi, np.pi, 201, periodic=True), Axis(-8, 8, 201)]
    basis = Gaussian.even([-np.pi, -8], [np.pi, 8], 14, overlap=0.7, normalised=True)
    fitted = solve_fitted(pendulum(), basis, grid_points(axes)[::23], **settings)
    cost, end = swing(fitted.action, (3, 0))
    assert cost < 1.05 * swing(solve_grid(pendulum(), axes, **settings).action, (3, 0))[0] and abs(end[0]) < 0.15


def test_a_fit_that_overshoots_does_not_diverge():
    # Tsitsiklis and Van Roy's example: each plain backup multiplies the line's slope by about 1.2.
    rising = Problem(System(lambda x, u: 2 + 0 * x, 1, 1, 1.0), running=Cost(lambda x, u: 1))
    line = Gaussian([3], [np.sqrt(1.5 / np.log(2))])  # twice as high at 2 as at 1
    assert solve_fitted(rising, line, [[1], [2]], [0], 0.99).value([2]) == pytest.approx(100, rel=0.21)


def test_a_cost_without_end_is_reported():
    endless = Problem(System(lambda x, u: 2 * x, 1, 1, 1.0), running=Cost(lambda x, u: x))
    with pytest.raises(InputError, match="does not settle"):
        solve_fitted(endless, Polynomial(1), [[1], [2]], [0], 1)
