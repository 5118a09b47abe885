import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, linalg, optimize

from armloop.common.boxqp import box_qp
from armloop.common.errors import InputError
from armloop.controllers import solve_lqr
from armloop.controllers.solvers.doubling import solve_by_doubling

A, B, Q, R, X0 = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), np.eye(2), 0.1, np.array([1.0, 0])


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(np.squeeze(actual), expected, rtol=0, atol=tolerance)


def states(regulator, x):
    path = [x]
    for gain, offset in zip(regulator.gain, regulator.offset, strict=True):
        path.append(A @ path[-1] + B @ (offset - gain @ path[-1]))
    return np.array(path)


def test_finite_horizon():
    regulator = solve_lqr(A, B, Q, R, steps=20, final=10 * Q)
    close(regulator.cost_to_go[0], [[13.43265368, 3.23846772], [3.23846772, 4.61529581]])
    close(regulator.gain[0], [2.61683504, 3.45337243])
    close(regulator.cost(X0), 6.71632684)
    close(states(regulator, X0)[-1], [0.20409395, -0.06963841])
    free_end = solve_lqr(A, B, Q, R, steps=20)
    close(free_end.gain[[0, -1]], [[2.39538044, 3.37936824], [0, 0]])
    close(free_end.cost(X0), 6.32633373)


def test_costates_are_the_slope_of_the_cost_to_go():
    regulator = solve_lqr(A, B, Q, R, steps=20, final=10 * Q)
    path = states(regulator, X0)
    costates = np.matvec(regulator.cost_to_go, path)
    close(costates[[0, 1, 20]], [[13.43265368, 3.23846772], [12.43265368, 1.99520235], [2.04093952, -0.69638406]])
    close(costates[:-1], path[:-1] + costates[1:] @ A, 1e-9)
    close(-R * np.matvec(regulator.gain, path[:-1]) + costates[1:] @ B, np.zeros(20), 1e-9)


def test_infinite_horizon():
    regulator = solve_lqr(A, B, Q, R)
    close(regulator.cost_to_go, [[13.31722444, 3.20156212], [3.20156212, 4.60351402]])
    close(regulator.gain, [2.58570090, 3.44343592])
    close(solve_lqr(1, 1, 1, 1).cost_to_go, (1 + 5**0.5) / 2)
    close(solve_lqr(A, B, Q, R, steps=1000).gain[0], regulator.gain[0], 1e-10)  # across several chunks
    crossed = solve_lqr(A, B, Q, R, N=[[0.1, 0.2]])
    close(crossed.cost_to_go, [[12.23437798, 1.87228132], [1.87228132, 1.92044347]])
    close(crossed.gain, [2.87026388, 3.51158932])


def test_continuous_time():
    system = np.array([[0, 1], [0, 0]]), np.array([[0], [1]]), np.eye(2), 1
    regulator = solve_lqr(*system, continuous=True)
    close(regulator.cost_to_go, [[3**0.5, 1], [1, 3**0.5]])
    close(regulator.gain, [1, 3**0.5])

    def riccati(_, flat):
        S, (A, B, Q, _) = flat.reshape(2, 2), system
        return (A.T @ S + S @ A - S @ B @ B.T @ S + Q).ravel()

    exact = integrate.solve_ivp(riccati, (0, 1), 2 * np.eye(2).ravel(), rtol=1e-11, atol=1e-12).y[:, -1]
    finite = solve_lqr(*system, continuous=True, dt=0.001, steps=1000, final=2 * np.eye(2))
    close(finite.cost_to_go[0].ravel(), exact)


def test_affine_terms():
    terms = {"N": [[0.1, 0.2]], "c": [0, -0.05], "q": [0.2, -0.1], "r": 0.05, "s": 0.01}
    regulator = solve_lqr(A, B, Q, R, steps=20, final=10 * Q, **terms)
    close(regulator.gain[0], [2.90660771, 3.52347340])
    close(regulator.offset[0], -0.14372299)
    close(regulator.slope[0], [2.90858515, -0.34887374])
    close([regulator.constant[0], regulator.cost(X0)], [0.79411075, 9.87264691])
    close(solve_lqr(A, B, Q, R, **terms).offset, solve_lqr(A, B, Q, R, steps=500, **terms).offset[0, 0])
    slow = {"continuous": True, **terms}
    close(solve_lqr(A - Q, B, Q, R, **slow).offset, solve_lqr(A - Q, B, Q, R, dt=1e-5, **slow).offset[0], 1e-4)


def test_tracking():
    angles = 0.1 * np.arange(51)
    regulator = solve_lqr(
        A, B, Q, R, steps=50, final=10 * Q, reference=np.column_stack([np.sin(angles), np.cos(angles)])
    )
    close([regulator.cost([0, 0]), regulator.offset[0, 0]], [3.33894260, 3.23252164])
    close(states(regulator, np.zeros(2))[-1], [-0.95078179, 0.20516357])


def test_what_can_be_stabilised_is_solved():
    regulator = solve_lqr(np.diag([2, 0.5]), [[1], [0]], Q, 1)
    close(regulator.cost_to_go, np.diag([2 + 5**0.5, 4 / 3]))
    close(regulator.gain, [1.61803399, 0])
    close(solve_lqr(2, 1, 0, 1).cost_to_go, 3)


@pytest.mark.parametrize(
    "A, B, message",
    [
        (np.diag([2, 0.5]), [[0], [1]], "eigenvalue 2.*state 0"),
        (np.diag([-2, 0.5]), [[0], [1]], "eigenvalue -2.*state 0"),
        ([[2, 1], [0, 2]], [[1], [0]], "eigenvalue 2.*state 1"),
    ],
)
def test_what_cannot_is_refused_with_the_mode(A, B, message):
    with pytest.raises(InputError, match=message):
        solve_lqr(A, B, Q, 1)
    assert np.isfinite(solve_lqr(A, B, Q, 1, steps=5).gain).all()


def test_a_free_marginal_mode_and_bad_input_are_refused():
    for arguments, message in [
        ((1, 1, 0, 1), "costs nothing"),
        ((A, B, np.eye(3), R), "Q has shape"),
        ((A, B, Q, np.nan), "NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            solve_lqr(*arguments)


@pytest.mark.parametrize("seed", range(80))
def test_as_accurate_as_scipy_on_singular_and_badly_scaled_problems(seed):
    random = np.random.default_rng(seed)
    scale, A, B, C = (
        np.logspace(-3, 3, 6),
        random.normal(size=(6, 6)),
        random.normal(size=(6, 2)),
        random.normal(size=(2, 6)),
    )
    A[:, 0] = 0
    A, B, Q = scale[:, None] * A / scale, scale[:, None] * B, (C / scale).T @ (C / scale)
    R = np.diag([1e-6, 1e4]) if seed % 2 else np.zeros((2, 2))

    def residual(S):
        error = A.T @ S @ A - S + Q - A.T @ S @ B @ np.linalg.solve(R + B.T @ S @ B, B.T @ S @ A)
        return np.abs(error * np.outer(scale, scale)).max() / np.abs(S * np.outer(scale, scale)).max()

    theirs = residual(linalg.solve_discrete_are(A, B, (Q + Q.T) / 2, R))
    assert residual(solve_lqr(A, B, Q, R).cost_to_go) <= max(theirs, 1e-14)


@given(st.integers(0, 10_000), st.integers(1, 9))
def test_box_qp_equals_bounded_least_squares(seed, n):
    random = np.random.default_rng(seed)
    matrix, aim = random.normal(size=(n + 2, n)), 3 * random.normal(size=n + 2)
    low = random.normal(size=n)
    high, x = low + random.uniform(0.01, 2, n), np.empty(n)
    assert box_qp(
        matrix.T @ matrix, -matrix.T @ aim, low, high, x, np.empty(n, bool), np.empty((n, n)), np.empty((2, n))
    )
    np.testing.assert_allclose(x, optimize.lsq_linear(matrix, aim, (low, high), method="bvls").x, atol=1e-8)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_doubling_by_itself_agrees_with_scipy(seed, continuous):
    random = np.random.default_rng(seed)
    A, B, root = random.normal(size=(5, 5)), random.normal(size=(5, 2)), random.normal(size=(7, 7))
    cost = root @ root.T
    Q, R, N = cost[:5, :5], cost[5:, 5:], cost[5:, :5]
    expected = (linalg.solve_continuous_are if continuous else linalg.solve_discrete_are)(A, B, Q, R, s=N.T)
    assert solve_by_doubling(A, B, Q, R, N, continuous) == pytest.approx(expected, rel=1e-7)
