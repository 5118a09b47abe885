import itertools

import casadi as ca
import numpy as np
import pytest
from classic_problems import TIME, mountain_car, on_top, pendulum, steps_to_the_top, swing
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from scipy.linalg import solve_discrete_are

from armloop.common.errors import InputError
from armloop.controllers import (
    Axis,
    Gaussian,
    GridTable,
    Polynomial,
    Tiles,
    grid_points,
    solve_fitted,
    solve_grid,
)
from armloop.dynamics import Cost, Problem, System

TO_THE_DISC = {"goal": lambda x: ca.sumsqr(x) <= 0.01 + 1e-12, "failure": 20}  # nodes on its rim count
SQUARES = Cost(lambda x, u: ca.sumsqr(x) + ca.sumsqr(u))


def integrator(dt, size=1):
    return System(lambda x, u, dt: x + dt * u, size, size, dt)


def sail(x, heading, dt):
    return [x[0] + dt * (ca.cos(heading) - x[1] - dt * ca.sin(heading) / 2), x[1] + dt * ca.sin(heading)]


def test_zermelos_ship():
    starts, times = [(3.66, -1.86), (2, 0), (0, 1), (-2, 1)], [5.36001, 1.68771, 1.04725, 2.83003]
    errors = []
    for fine in (1, 2):
        problem, axes = (
            Problem(System(sail, 2, 1, 0.1 / fine), running=TIME),
            [Axis(-3, 7, 100 * fine + 1), Axis(-3, 3, 60 * fine + 1)],
        )
        table = solve_grid(problem, axes, np.radians(np.arange(0, 360, 10)), **TO_THE_DISC)
        errors.append(table.value(starts) - times)
    assert_allclose(np.array(errors)[:, 0] + times[0], [5.426, 5.401], atol=1e-3)
    assert (np.abs(errors[1]) < np.abs(errors[0])).all()
    states, _, time = table.rollout(starts[0])
    assert time == pytest.approx(times[0], rel=0.02) and np.linalg.norm(states[-1]) <= 0.1


def test_mountain_car():
    table = solve_grid(
        mountain_car(), [Axis(-1.2, 0.6, 201), Axis(-0.07, 0.07, 201)], [-1, 0, 1], goal=on_top, failure=500
    )
    assert table.value(np.c_[np.linspace(-0.6, -0.4, 201), np.zeros(201)]).mean() == pytest.approx(
        97.64, rel=0.02
    )
    assert 97 < steps_to_the_top(table.best_action).mean() <= 99
    assert steps_to_the_top(lambda x: table.action(x, blend=False)).mean() < 100
    assert steps_to_the_top(lambda x: np.where(x[:, 1:] >= 0, 1, -1)).mean() == pytest.approx(
        119.40, abs=0.01
    )


def test_minimum_time_double_integrator():
    starts, times, worst = [(1, 0), (0, 1), (1, 1), (-2, 1)], [1.860, 2.238, 3.322, 2.046], []
    for fine in (1, 2):
        system = System(lambda x, u, dt: [x[0] + dt * x[1] + dt**2 * u / 2, x[1] + dt * u], 2, 1, 0.05 / fine)
        table = solve_grid(
            Problem(system, running=TIME), [Axis(-3, 3, 120 * fine + 1)] * 2, [-1, 0, 1], **TO_THE_DISC
        )
        worst.append(np.abs(table.value(starts) - times).max())
    assert worst[1] < 0.12 < worst[0]
    assert_allclose([table.rollout(start)[2] for start in starts], times, atol=0.06)


def test_pendulum_swing_up_over_a_horizon():
    axes = [Axis(-np.pi, np.pi, 201, periodic=True), Axis(-8, 8, 201)]
    table = solve_grid(pendulum(200), axes, np.linspace(-2, 2, 21))
    assert table.value([np.pi, 0]) == pytest.approx(306.4, abs=0.1)
    cost, end = swing(table.best_action, (np.pi, 0))
    assert 295 < cost <= 310 and abs(end[0]) < 0.1
    assert table.rollout([np.pi / 2, 0])[2] == pytest.approx(116.243, rel=0.005)


@pytest.mark.parametrize("nodes", [100, 101])
def test_the_stored_policy_swings_up_whether_or_not_the_top_is_a_node(nodes):
    axes = [Axis(-np.pi, np.pi, nodes, periodic=True), Axis(-8, 8, nodes)]
    table = solve_grid(pendulum(), axes, np.linspace(-2, 2, 9), discount=0.99, tolerance=1e-8)
    cost, end = swing(table.action, (np.pi, 0))
    assert cost < 340 and np.abs(end).max() < 0.05
    plain_sweeps = solve_grid(pendulum(1200), axes, np.linspace(-2, 2, 9), discount=0.99)
    assert_allclose(table.values, plain_sweeps.values[0], atol=1e-4)


def test_noise_and_a_discount_give_the_closed_form():
    problem, x = Problem(integrator(0.01), running=SQUARES), np.array([[-1.0], [0], [0.5]])
    table = solve_grid(
        problem, [Axis(-3, 3, 1201)], np.linspace(-3, 3, 121), np.exp(-0.005), 1e-6, noise=[0.5]
    )
    assert_allclose(table.value(x), 0.780776 * x[:, 0] ** 2 + 0.390388, rtol=0.01)
    assert_allclose(table.action(x), -0.780776 * x, atol=0.03)


def test_noise_and_a_horizon_give_the_closed_form():
    problem, x = Problem(integrator(0.01), 100, SQUARES), np.array([[-1.0], [0], [0.5]])
    table = solve_grid(problem, [Axis(-3, 3, 1201)], np.linspace(-3, 3, 121), noise=[[0.3, 0.4]])
    assert_allclose(table.value(x), 0.761594 * x[:, 0] ** 2 + 0.108445, rtol=0.01)
    assert_allclose(table.value(x, step=100), 0)


def test_storage_with_gaussian_noise():
    problem = Problem(integrator(1.0), 2, final=Cost(lambda x: x**2))
    table = solve_grid(problem, [Axis(-10, 10, 401)], np.linspace(-1, 1, 41), noise=[1], quadrature=21)
    assert_allclose(
        table.value(np.c_[[0, 1, 1.5, 2, 3]]), [1.150680, 1.150680, 1.232486, 1.505769, 2.924864], atol=1e-2
    )


def test_the_shortest_way_round_a_round_obstacle():
    walker = System(lambda x, u, dt: x + dt * ca.vertcat(ca.cos(u), ca.sin(u)), 2, 1, 0.05)
    problem = Problem(walker, running=TIME, parameters={"centre": [2, 0]})
    options = TO_THE_DISC | {"obstacle": lambda x, centre: ca.sumsqr(x - centre) < 1}
    table = solve_grid(
        problem,
        [Axis(-1, 5, 241), Axis(-2, 2, 161)],
        np.linspace(0, 2 * np.pi, 48, endpoint=False),
        **options,
    )
    states, _, time = table.rollout([4, 0])
    assert time == pytest.approx(2 * np.sqrt(3) + np.pi / 3 - 0.1, rel=0.02)
    assert np.linalg.norm(states - [2, 0], axis=1).min() >= 1 and table.value([2, 0]) == 20


def test_costs_and_goals_see_a_periodic_state_wrapped():
    circle, problem = [Axis(0, 8, 9, periodic=True)], Problem(integrator(1.0), running=Cost(lambda x, u: x))
    table = solve_grid(problem, circle, [3], goal=lambda x: ca.fabs(x - 2) < 0.1, failure=99)
    states, _, cost = table.rollout([12])
    assert (list(states[:, 0]), cost, table.value([12])) == ([12, 7, 2], 11, 11)


def test_leaving_the_grid_fails_if_failure_has_a_cost():
    problem, line = Problem(integrator(1.0), running=TIME), [Axis(0, 3, 4)]
    table = solve_grid(problem, line, [1], 0.5, 1e-9, failure=16)
    states, _, cost = table.rollout([1])
    assert (list(states[:, 0]), cost, table.value([1])) == ([1, 2, 3, 4], 3.75, pytest.approx(3.75))
    assert solve_grid(problem, line, [1], 0.5, 1e-9).value([1]) == pytest.approx(2)


def test_a_cost_map_counts_as_a_running_cost():
    axis, system = Axis(-2, 2, 41), integrator(0.1)
    written = solve_grid(Problem(system, running=SQUARES), [axis], [-1, 0, 1], 0.9)
    mapped = solve_grid(
        Problem(system, running=Cost(lambda x, u: u**2)), [axis], [-1, 0, 1], 0.9, cost_map=axis.nodes**2
    )
    assert_allclose(mapped.values, written.values, atol=1e-6)
    assert mapped.rollout([2], steps=200)[2] == pytest.approx(written.value([2]), abs=1e-3)


def test_a_cost_may_change_with_time_only_over_a_horizon():
    follow = Cost(lambda x, u, t: (x - t) ** 2)
    table = solve_grid(
        Problem(integrator(1.0), 3, follow, Cost(lambda x, t: (x + t) ** 2)), [Axis(-5, 5, 11)], [-1, 0, 1]
    )
    cost = table.rollout([0])[2]
    paths = np.cumsum(list(itertools.product([-1, 0, 1], repeat=3)), axis=1)
    assert cost == table.value([0]) == ((paths - [1, 2, -3]) ** 2).sum(axis=1).min()
    with pytest.raises(InputError, match="changes with time"):
        solve_grid(Problem(integrator(1.0), running=follow), [Axis(-5, 5, 11)], [0])


@pytest.mark.slow
def test_four_axes_give_the_sum_of_four_separate_problems():
    axes, steps = [Axis(-1, 1, count) for count in (5, 6, 7, 9)], Axis(-1, 1, 3)
    whole = solve_grid(
        Problem(integrator(0.1, 4), running=SQUARES), axes, grid_points([steps] * 4), 0.95, 1e-9
    )
    parts = [
        solve_grid(Problem(integrator(0.1), running=SQUARES), [axis], steps.nodes, 0.95, 1e-9)
        for axis in axes
    ]
    x = np.random.default_rng(0).uniform(-1, 1, (50, 4))
    assert_allclose(whole.value(x), sum(part.value(x[:, [i]]) for i, part in enumerate(parts)), atol=1e-6)


def test_look_ups_agree_with_scipy_and_wrap_or_stop_at_the_ends():
    random, axes = np.random.default_rng(0), [Axis(0, 6, 7, periodic=True), Axis(-1, 2, 5)]
    controls, x = random.random((7, 5, 3)), random.uniform([0, -1], [6, 2], (4, 25, 2))
    table, nodes = GridTable(axes, controls[..., 0], controls), [axis.nodes for axis in axes]
    assert_allclose(table.action(x), RegularGridInterpolator(nodes, controls)(x), atol=0.025)
    assert_allclose(table.action(x, blend=False), RegularGridInterpolator(nodes, controls, "nearest")(x))
    assert_allclose(table.value(x - [18, 0]), RegularGridInterpolator(nodes, controls[..., 0])(x))
    assert table.value([1, 1e300]) == pytest.approx(controls[1, -1, 0]) and isinstance(
        table.value([1, 0]), float
    )
    assert np.isnan(table.value([[np.nan, 0], [0, np.nan], [np.inf, 0]])).all()


def test_bad_input_names_its_cause():
    line = [Axis(-1, 1, 11)]
    with pytest.raises(InputError, match=r"1,000,000,000,000 states with 3 actions needs [\d,.]+ GB"):
        solve_grid(Problem(integrator(0.1, 4), running=SQUARES), [Axis(0, 1, 1000)] * 4, np.zeros((3, 4)))
    with pytest.raises(InputError, match=r"NaN or infinity at the state \[-1.0\]"):
        solve_grid(Problem(integrator(0.1), running=Cost(lambda x, u: ca.sqrt(x))), line, [0])
    with pytest.raises(InputError, match="failure"):
        solve_grid(Problem(integrator(0.1), running=TIME), line, [1], goal=lambda x: x > 0)
    with pytest.raises(InputError, match="no end"):
        solve_grid(Problem(integrator(0.1), running=TIME), line, [0, 1], discount=1)
    with pytest.raises(InputError, match="one Axis for each"):
        solve_grid(pendulum(), line, [0])


def test_fitted_value_iteration_finds_the_riccati_solution():
    A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
    problem = Problem(System(lambda x, u: A @ x + B @ u, 2, 1, 1.0), running=SQUARES)
    states = grid_points([Axis(-1, 1, 7)] * 2)
    fitted = solve_fitted(
        problem, Polynomial(2, [0, 0]), states, np.linspace(-3, 3, 301), 0.95, noise=[0, 0.1]
    )
    S = solve_discrete_are(np.sqrt(0.95) * A, np.sqrt(0.95) * B, np.eye(2), np.eye(1))
    assert_allclose(fitted.value(states), np.vecdot(states @ S, states) + 0.01 * S[1, 1] * 19, rtol=2e-3)
    assert fitted.action([1, 0]) == pytest.approx(
        -0.95 * (B.T @ S @ A)[0, 0] / (1 + 0.95 * B.T @ S @ B)[0], abs=0.02
    )


def test_fitted_value_iteration_agrees_with_a_grid_where_the_value_is_smooth():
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
    assert (
        close.misfit
        < rough.misfit
        < np.abs(rough.value(states) - table.value(states)).max()
        < rough.misfit / 0.02
    )


def test_fitted_value_iteration_gets_the_mountain_car_to_its_goal():
    basis = Gaussian.even([-1.2, -0.07], [0.6, 0.07], 10, normalised=True)
    states = grid_points([Axis(-1.2, 0.6, 50), Axis(-0.07, 0.07, 50)])
    fitted = solve_fitted(mountain_car(), basis, states, [-1, 1], 0.99, 1e-2, goal=on_top)
    assert steps_to_the_top(fitted.action, 21).max() < 200


def test_fitted_value_iteration_reports_divergence():
    doubling = Problem(System(lambda x, u: 2 * x, 1, 1, 1.0), running=Cost(lambda x, u: x))
    with pytest.raises(InputError, match="does not settle"):
        solve_fitted(doubling, Polynomial(1), [[1], [2]], [0], 0.9)
    assert solve_fitted(doubling, Tiles([[1.5]]), [[1], [2]], [0], 0.9, 1e-9).value([1, 2]) == pytest.approx(
        [19, 20]
    )
