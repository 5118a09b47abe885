import itertools

import casadi as ca
import numpy as np
import pytest
from classic_problems import SQUARES, TIME, drive, mountain_car_table, pendulum, steps_to_the_top, swing
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import map_coordinates
from scipy.optimize import fsolve

from armloop.common.errors import InputError
from armloop.controllers import Axis, GridTable, grid_points, solve_grid, solve_ilqr
from armloop.dynamics import Cost, Problem, System

TO_THE_DISC = {"goal": lambda x: ca.sumsqr(x) <= 0.01 + 1e-12, "failure": 20}  # nodes on its rim count
SHIPS = [(3.66, -1.86), (2, 0), (0, 1), (-2, 1)]
VALLEY = np.c_[np.linspace(-0.6, -0.4, 201), np.zeros(201)]


def integrator(dt, size=1):
    return System(lambda x, u, dt: x + dt * u, size, size, dt)


def sail(x, heading, dt):
    return [x[0] + dt * (ca.cos(heading) - x[1] - dt * ca.sin(heading) / 2), x[1] + dt * ca.sin(heading)]


def ship_table(fine):
    problem = Problem(System(sail, 2, 1, 0.1 / fine), running=TIME)
    axes = [Axis(-3, 7, 100 * fine + 1), Axis(-3, 3, 60 * fine + 1)]
    return solve_grid(problem, axes, np.radians(np.arange(0, 360, 10)), **TO_THE_DISC)


def test_zermelos_ship():
    times, coarse, fine = [5.36001, 1.68771, 1.04725, 2.83003], ship_table(1), ship_table(2)
    assert_allclose([coarse.value(SHIPS[0]), fine.value(SHIPS[0])], [5.426, 5.401], atol=1e-3)
    assert (np.abs(fine.value(SHIPS) - times) < np.abs(coarse.value(SHIPS) - times)).all()
    states, _, time = fine.rollout(SHIPS[0])
    assert time == pytest.approx(times[0], rel=0.02) and np.linalg.norm(states[-1]) <= 0.1


@pytest.mark.slow
def test_zermelos_ship_follows_the_closed_form_for_a_point():
    def closed_form(first, last):
        """The start and the time of the best path with this first and last heading."""
        (tan_a, tan_b), (sec_a, sec_b) = np.tan([first, last]), 1 / np.cos([first, last])
        log = np.log((tan_b + sec_b) / (tan_a + sec_a))
        return np.array([(tan_a * (sec_b - sec_a) - sec_b * (tan_b - tan_a) - log) / 2, sec_a - sec_b, tan_b - tan_a])

    ends, table = np.radians([105, 240]), ship_table(4)
    *start, time = closed_form(*ends)
    assert_allclose([*start, time], [3.658658, -1.863703, 2 + 2 * np.sqrt(3)], atol=1e-6)
    nearby = fsolve(lambda ends: closed_form(*ends)[:2] - SHIPS[0], ends)
    assert closed_form(*nearby)[2] == pytest.approx(5.45787, abs=1e-5)
    assert (table.value(SHIPS[0]), table.rollout(SHIPS[0])[2]) == pytest.approx((5.382, 5.375), abs=1e-3)
    headings = table.rollout(start)[1][:, 0]
    best = np.pi + np.arctan(np.tan(ends[0]) + 0.025 * np.arange(len(headings)))  # the tangent grows at rate 1
    assert np.degrees(np.abs(headings - best).mean()) < 5  # half the gap between the table's headings
    # There is no current at the origin, so what is left inside the disc takes as long as it is far.
    times = [time + np.linalg.norm(states[-1]) for states, _, time in map(table.rollout, SHIPS)]
    assert_allclose(times, [5.45787, 1.78534, 1.14973, 2.92768], atol=0.025)


def test_mountain_car():
    table = mountain_car_table(201)
    assert table.value(VALLEY).mean() == pytest.approx(98.99, abs=0.005)
    assert steps_to_the_top(table.best_action).mean() == pytest.approx(98.09, abs=0.3)
    assert steps_to_the_top(lambda x: table.action(x, blend=False)).mean() < 100
    assert steps_to_the_top(lambda x: np.where(x[:, 1:] >= 0, 1, -1)).mean() == pytest.approx(119.40, abs=0.01)


@pytest.mark.slow
def test_mountain_car_agrees_with_plain_sweeps_that_charge_nothing_inside_the_goal():
    table = mountain_car_table(201)
    nodes, (place, speed) = [axis.nodes for axis in table.axes], grid_points(table.axes).T
    *following, done = drive(place, speed, np.c_[[-1, 0, 1]])
    places = (np.array(following).T - [-1.2, -0.07]).T / np.reshape([0.009, 0.0007], (2, 1, 1))
    for inside, mean in [(1, 99.13), (0, 98.99)]:  # a step's charge there leaks out by interpolation
        values = np.zeros((201, 201))
        for _ in range(270):
            values = 1 + (~done * map_coordinates(values, places, order=1, mode="nearest")).min(axis=0)
            values = values.reshape(201, 201)
            values[np.ix_(nodes[0] >= 0.5, nodes[1] >= 0)] *= inside
        assert RegularGridInterpolator(nodes, values)(VALLEY).mean() == pytest.approx(mean, abs=0.005)
    assert_allclose(table.values, values, atol=1e-3)


@pytest.mark.slow
def test_finer_grids_find_the_mountain_cars_best_times():
    errors = [mountain_car_table(nodes).value(VALLEY).mean() - 97.64 for nodes in (101, 201, 401, 801)]
    assert (np.diff([*errors, 0]) < 0).all() and errors[-1] < 0.15
    steps = steps_to_the_top(mountain_car_table(1601).best_action)
    assert (list(steps[::50]), steps.max()) == ([104, 103, 102, 91, 83], 104)
    assert steps.mean() == pytest.approx(97.64, abs=0.005)


def parking_table(fine, radius=0.1):
    system = System(lambda x, u, dt: [x[0] + dt * x[1] + dt**2 * u / 2, x[1] + dt * u], 2, 1, 0.05 / fine)
    axes, options = [Axis(-3, 3, 120 * fine + 1)] * 2, {"goal": lambda x: ca.sumsqr(x) <= radius**2 + 1e-12}
    return solve_grid(Problem(system, running=TIME), axes, [-1, 0, 1], failure=20, **options)


def test_minimum_time_double_integrator():
    starts, times = [(1, 0), (0, 1), (1, 1), (-2, 1)], [1.860, 2.238, 3.322, 2.046]
    coarse, fine = parking_table(1), parking_table(2)
    assert np.abs(fine.value(starts) - times).max() < 0.12 < np.abs(coarse.value(starts) - times).max()
    assert_allclose(fine.value(starts), [1.929, 2.305, 3.392, 2.123], atol=1e-3)
    assert_allclose([fine.rollout(start)[2] for start in starts], times, atol=0.06)


def test_a_path_does_not_wait_for_ever_beside_its_goal():
    table = parking_table(1)
    ends = [table.rollout([x, 0], steps=100)[0][-1] for x in np.linspace(0.101, 0.15, 8)]
    assert np.linalg.norm(ends, axis=1).max() <= 0.1 + 1e-9


@pytest.mark.slow
def test_the_double_integrator_nears_the_closed_form_as_its_goal_shrinks_to_a_point():
    x, v = (starts := np.array([(1, 0), (0, 1), (1, 1), (-2, 1)])).T
    side = np.sign(x + v * np.abs(v) / 2)
    times = side * v + 2 * np.sqrt(side * x + v**2 / 2)
    assert_allclose(times, [2, 2.414214, 3.449490, 2.162278], atol=1e-6)
    tables = [parking_table(4, radius) for radius in (0.1, 0.025)]
    assert_allclose(tables[0].value(starts), [1.860, 2.238, 3.322, 2.046], atol=0.045)
    assert_allclose(tables[1].value(starts), times, atol=0.12)
    assert (tables[0].value(starts) < times).all()
    assert_allclose(tables[1].action(starts)[:, 0], -side)


@pytest.mark.slow
def test_pendulum_swing_up_over_a_horizon():
    for nodes, value in [(101, 312.1), (201, 306.4)]:
        axes = [Axis(-np.pi, np.pi, nodes, periodic=True), Axis(-8, 8, nodes)]
        table = solve_grid(pendulum(200), axes, np.linspace(-2, 2, 21))
        assert table.value([np.pi, 0]) == pytest.approx(value, abs=0.1)
    cost, end = swing(table.best_action, (np.pi, 0))
    assert 295 < cost <= 310 and abs(end[0]) < 0.1
    assert table.rollout([np.pi / 2, 0])[2] == pytest.approx(116.243, rel=0.005)
    for start, best in [([np.pi, 0], 295.301), ([np.pi / 2, 0], 116.243)]:
        refined = solve_ilqr(pendulum(200), start, table.rollout(start)[1])
        assert refined.cost == pytest.approx(best, rel=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [100, 101])
def test_the_stored_policy_swings_up_whether_or_not_the_top_is_a_node(nodes):
    axes = [Axis(-np.pi, np.pi, nodes, periodic=True), Axis(-8, 8, nodes)]
    table = solve_grid(pendulum(), axes, np.linspace(-2, 2, 9), discount=0.99, tolerance=1e-8)
    cost, end = swing(table.action, (np.pi, 0))
    assert cost < 340 and np.abs(end).max() < 0.05
    plain_sweeps = solve_grid(pendulum(1200), axes, np.linspace(-2, 2, 9), discount=0.99)
    assert_allclose(table.values, plain_sweeps.values[0], atol=1e-4)


@pytest.mark.parametrize("discount", [0.5, 0.95])
def test_two_controls_agree_with_plain_value_iteration(discount):
    def step(x, u):
        return [x[0] + 0.3 * x[1] + 0.2 * u[1], x[1] + 0.3 * (u[0] - x[0] * x[1] / 9)]

    def cost(x, u):
        return (x[0] - 2) ** 2 + x[1] * u[0] + u[1] ** 2 - 1

    axes, actions = [Axis(0, 6, 13, periodic=True), Axis(-2, 3, 10)], [[-1, 0], [1, 0.5], [0.3, -1], [0, 0]]
    table = solve_grid(Problem(System(step, nx=2, nu=2, dt=0.3), running=Cost(cost)), axes, actions, discount, 1e-9)
    x, u = grid_points(axes).T[..., None], np.transpose(actions)
    x[0] %= 6
    angle, speed = step(x, u)
    values = np.zeros((13, 10))
    for _ in range(500):
        following = map_coordinates(values, [angle % 6 * 2, (speed + 2) * 1.8], order=1, mode="nearest")
        q = 0.3 * cost(x, u) + discount * following
        values = q.min(axis=1).reshape(13, 10)
    assert_allclose(table.values, values, atol=1e-5)
    assert_allclose(table.action(grid_points(axes).tolist()), u.T[q.argmin(axis=1)], atol=1e-9)


@pytest.mark.parametrize(("unit", "tolerance"), [(1e-8, None), (1e12, None), (1, 1e-300)])
def test_neither_the_costs_unit_nor_a_tolerance_below_rounding_changes_the_answer(unit, tolerance):
    def values(unit, tolerance):
        problem = Problem(pendulum().system, running=Cost(lambda x, u: unit * ca.sumsqr(x)))
        axes = [Axis(-np.pi, np.pi, 21, periodic=True), Axis(-8, 8, 21)]
        return solve_grid(problem, axes, [-2, 0, 2], 0.99, tolerance).values / unit

    assert_allclose(values(unit, tolerance), values(1, 1e-8), atol=0.05)


@pytest.mark.slow
def test_noise_and_a_discount_give_the_closed_form():
    problem, x = Problem(integrator(0.01), running=SQUARES), np.array([[-1.0], [0], [0.5]])
    table = solve_grid(problem, [Axis(-3, 3, 1201)], np.linspace(-3, 3, 121), np.exp(-0.005), 1e-6, noise=[0.5])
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
        problem, [Axis(-1, 5, 241), Axis(-2, 2, 161)], np.linspace(0, 2 * np.pi, 48, endpoint=False), **options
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
    whole = solve_grid(Problem(integrator(0.1, 4), running=SQUARES), axes, grid_points([steps] * 4), 0.95, 1e-9)
    parts = [solve_grid(Problem(integrator(0.1), running=SQUARES), [axis], steps.nodes, 0.95, 1e-9) for axis in axes]
    x = np.random.default_rng(0).uniform(-1, 1, (50, 4))
    assert_allclose(whole.value(x), sum(part.value(x[:, [i]]) for i, part in enumerate(parts)), atol=1e-6)


def test_look_ups_agree_with_scipy_and_wrap_or_stop_at_the_ends():
    random, axes = np.random.default_rng(0), [Axis(0, 6, 7, periodic=True), Axis(-1, 2, 5)]
    controls, x = random.random((7, 5, 3)), random.uniform([0, -1], [6, 2], (4, 25, 2))
    table, nodes = GridTable(axes, controls[..., 0], controls), [axis.nodes for axis in axes]
    assert_allclose(table.action(x), RegularGridInterpolator(nodes, controls)(x), atol=0.025)
    assert_allclose(table.action(x, blend=False), RegularGridInterpolator(nodes, controls, "nearest")(x))
    assert_allclose(table.value(x - [18, 0]), RegularGridInterpolator(nodes, controls[..., 0])(x))
    assert table.value([1, 1e300]) == pytest.approx(controls[1, -1, 0]) and isinstance(table.value([1, 0]), float)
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
    for axes in (line, line[0], [(0, 1, 5)] * 2):
        with pytest.raises(InputError, match="one Axis for each"):
            solve_grid(pendulum(), axes, [0])
    with pytest.raises(InputError, match="Give a Problem"):
        solve_grid(integrator(0.1), line, [0])
    for actions in ([], [[1], [1, 2]], "line", [[1, 2], [3, 4]], [np.nan]):
        with pytest.raises(InputError, match="action"):
            solve_grid(Problem(integrator(0.1)), line, actions)
    with pytest.raises(InputError, match="tolerance"):
        solve_grid(Problem(integrator(0.1)), line, [0], tolerance=0)
    with pytest.raises(InputError, match="array of numbers"):
        solve_grid(Problem(integrator(0.1)), line, [0]).value([[1], [2, 3]])
