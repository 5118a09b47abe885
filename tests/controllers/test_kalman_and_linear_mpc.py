import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov
from scipy.optimize import minimize

from armloop.common.errors import InputError
from armloop.controllers import Infeasible, KalmanFilter, LinearMPC, solve_lqg, solve_lqr
from armloop.dynamics import Cost, Problem, System

A, B, C = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), [1, 0]
W, V, Q, R = np.diag([1e-4, 1e-2]), 0.01, np.eye(2), 0.1


def test_three_measurements():
    belief = KalmanFilter(A, B, C, W, V)
    belief.update(0.1)
    for y in (0.25, 0.3):
        belief.predict(1)
        belief.update(y)
    assert_allclose(belief.mean, [0.28841060, 0.80367058], atol=1e-8)
    assert_allclose(belief.covariance, [[0.00668874, 0.03344371], [0.03344371, 0.34889621]], atol=1e-8)
    assert belief.log_likelihood == pytest.approx(0.36098965)


def test_a_lost_measurement_is_left_out():
    both, one = KalmanFilter(A, B, np.eye(2), W, [[V, 0.01], [0.01, 1]]), KalmanFilter(A, B, C, W, V)
    both.update([np.nan, np.nan])
    assert_allclose(both.update([0.3, np.nan]), one.update(0.3))
    assert_allclose(both.covariance, one.covariance)
    assert both.log_likelihood == pytest.approx(one.log_likelihood)


def test_steady_state_and_its_cost():
    belief = KalmanFilter(A, B, C, W, V)
    gain, before, after = belief.steady_state()
    assert_allclose(gain[:, 0], [0.36868629, 0.79455252], atol=1e-8)
    assert_allclose(before, [[0.005839985, 0.012585700], [0.012585700, 0.056401752]], atol=1e-9)
    assert_allclose(after, [[0.003686863, 0.007945525], [0.007945525, 0.046401752]], atol=1e-9)
    assert solve_lqg(belief, Q, R).expected_cost == pytest.approx(0.07725449)
    all_known = KalmanFilter(A, B, np.eye(2), W, 1e-14 * np.eye(2))
    assert solve_lqg(all_known, Q, R).expected_cost == pytest.approx(0.02368343)


def test_the_long_run_cost_agrees_with_a_lyapunov_equation_and_needs_the_newest_measurement():
    belief = KalmanFilter(A, B, C, W, V)
    K, (F, _, _), eye = solve_lqg(belief, Q, R).regulator.gain, belief.steady_state(), np.eye(2)
    # Each is a linear function of [state, prediction, measurement noise].
    state, predicted, updated = np.eye(2, 5), np.eye(2, 5, 2), np.hstack([F * C, eye - F * C, F])
    for acted_on, expected in [(updated, 0.07725449), (predicted, 0.09337790)]:
        u = -K @ acted_on
        step = np.vstack([A @ state + B @ u, A @ updated + B @ u, np.zeros(5)])
        covariance = solve_discrete_lyapunov(step, np.diag([*W.diagonal(), 0, 0, V]))
        assert np.trace((state.T @ state + R * u.T @ u) @ covariance) / 2 == pytest.approx(expected)


@pytest.mark.slow
def test_lqg_over_a_horizon_costs_what_it_predicts():
    prior, horizon = ([1, 0], 0.1 * np.eye(2)), {"steps": 20, "final": 10 * Q}
    all_known = KalmanFilter(A, B, np.eye(2), W, 1e-14 * np.eye(2), *prior)
    assert solve_lqg(all_known, Q, R, **horizon).expected_cost == pytest.approx(8.125443)
    belief, random, total, runs = KalmanFilter(A, B, C, W, V, *prior), np.random.default_rng(0), 0, 300
    for _ in range(runs):
        lqg, x = solve_lqg(belief, Q, R, **horizon), random.multivariate_normal(*prior)
        for _ in range(20):
            u = lqg.control(x[0] + random.normal(0, 0.1))
            total, x = total + (x @ x + R * u @ u) / 2, A @ x + B @ u + random.normal(0, [0.01, 0.1])
        total += 5 * x @ x
    assert lqg.expected_cost == pytest.approx(9.508031)
    assert total / runs == pytest.approx(9.508031, abs=19 / np.sqrt(runs))
    with pytest.raises(InputError, match="over"):
        lqg.control(0)


def test_filters_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="never measured"):
        KalmanFilter(A, B, [0, 1], W, V).steady_state()
    with pytest.raises(InputError, match="W must be a covariance"):
        KalmanFilter(A, B, C, -W, V)


@pytest.fixture(scope="module")
def mpc():
    S, system = solve_discrete_are(A, B, Q, R), System(lambda x, u: A @ x + B @ u, 2, 1, 1.0, low=-1, high=1)
    problem = Problem(system, 10, Cost(lambda x, u: (x.T @ x + R * u**2) / 2), Cost(lambda x: x.T @ S @ x / 2))
    return LinearMPC(problem, [-np.inf, -0.55], [np.inf, 0.55])


def test_mpc_plan(mpc):
    states, controls, cost = mpc.solve([2, 0])
    assert_allclose(controls[:, 0], [-1] * 5 + [-0.5, 0, 0, 0, 0], atol=1e-8)
    assert_allclose(states[1:], states[:-1] @ A.T + controls @ B.T, atol=1e-9)
    assert cost == pytest.approx(33.64136248, abs=1e-6)
    assert mpc.control([0.1, 0]) == pytest.approx([-0.25857009])


def test_mpc_in_closed_loop_keeps_the_speed_limit(mpc):
    states, total = [np.array([2.0, 0])], 0
    for _ in range(100):
        u = mpc.control(x := states[-1])
        total += (x @ x + R * u @ u) / 2
        states.append(A @ x + B @ u)
    assert_allclose(states[20], [1.0525, -0.55], atol=1e-6)
    assert total == pytest.approx(35.830447, abs=1e-4) and np.abs(states)[:, 1].max() <= 0.55 + 1e-9


def test_the_clipped_lqr_control_breaks_that_limit():
    gain, states = solve_lqr(A, B, Q, R).gain, [np.array([2.0, 0])]
    for _ in range(100):
        states.append(A @ states[-1] + B @ np.clip(-gain @ states[-1], -1, 1))
    assert np.min(states, axis=0)[1] == pytest.approx(-1.0456, abs=1e-4)


def test_mpc_reports_an_infeasible_start_and_carries_on(mpc):
    with pytest.raises(Infeasible, match=r"0\.7"):
        mpc.control([0, 0.7])
    assert mpc.control([0, 0.65]) == pytest.approx([-1])


def test_mpc_with_every_kind_of_term_agrees_with_scipy():
    def running(x, u, t):
        return (x[0] - t) ** 2 + x[1] ** 2 + u[0] ** 2 + u[1] ** 2 + 0.5 * u[0] * x[1] + u[1]

    def step(x, u):
        return [1.1 * x[0] + u[0] + 0.1, x[1] + 0.5 * x[0] + u[1]]

    def run(controls):
        states, total = [[0.2, -1]], 0
        for k, u in enumerate(controls.reshape(6, 2)):
            total += 0.5 * running(states[-1], u, 0.5 * k)
            states.append(step(states[-1], u))
        return total + (states[-1][0] - 3) ** 2, np.ravel(states[1:])

    system = System(step, 2, 2, 0.5, low=-0.4, high=0.4)
    _, controls, cost = LinearMPC(Problem(system, 6, Cost(running), Cost(lambda x: (x[0] - 3) ** 2)), high=1.2).solve(
        [0.2, -1]
    )
    limits = {"bounds": [(-0.4, 0.4)] * 12, "constraints": {"type": "ineq", "fun": lambda u: 1.2 - run(u)[1]}}
    best = minimize(lambda u: run(u)[0], np.zeros(12), tol=1e-12, **limits)
    assert cost == pytest.approx(best.fun, abs=1e-7)
    assert_allclose(controls.ravel(), best.x, atol=1e-4)


def test_mpc_holds_an_unstable_system_over_a_long_horizon():
    system = System(lambda x, u: 2 * x + u, 1, 1, 1.0, low=-1, high=1)
    mpc = LinearMPC(Problem(system, 200, Cost(lambda x, u: ca.sumsqr(x) + ca.sumsqr(u))), -2, 2)
    states, controls, _ = mpc.solve([0.9])
    assert_allclose(controls[:2, 0], -1)
    assert abs(states[50, 0]) < 1e-9
    with pytest.raises(Infeasible):
        mpc.solve([1.01])
