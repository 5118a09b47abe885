import json

import casadi as ca
import numpy as np
import pytest
from numpy.testing import assert_allclose

from armloop.common.errors import InputError
from armloop.controllers import (
    Fourier,
    Gaussian,
    LocalLinear,
    Polynomial,
    Tiles,
    Wavelet,
    basis_from,
    fit_basis,
    least_squares,
)
from armloop.controllers.solvers.quadratic import stage_function
from armloop.dynamics import Cost, LeastSquares, Problem, System
from armloop.dynamics.compiler.kernel import Kernel

UNIT = np.linspace(0, 1, 101)
MIDDLES = (np.arange(100) + 0.5) / 100
BUMPS = Gaussian.even(0, 1, 9)
LINE_X, LINE_T = np.arange(4.0), np.array([1.0, 3, 4, 8])
LINE = np.column_stack([LINE_X, np.ones(4)])
LOW, HIGH = [-1, 0, 2], [1, 4, 3]
OVER_A_STATE = [
    Gaussian.even(LOW, HIGH, [3, 2, 2]),
    Gaussian.even(LOW, HIGH, 3, overlap=0.6, normalised=True),
    Fourier(2, [4, 8, 2]),
    Polynomial(3, centre=[0, 2, 2.5], scale=[1, 2, 0.5]),
    Tiles.even(LOW, HIGH, [3, 2, 1], tilings=3),
    LocalLinear(Gaussian.even(LOW, HIGH, 2, normalised=True)),
    Wavelet(2, LOW, HIGH),
]


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (Cost(lambda x: ca.norm_1(x)), 19),
        (Cost(lambda x: ca.norm_2(x)), 13),
        (Cost(lambda x: ca.sum1(ca.fabs(x) ** 3) ** (1 / 3)), 12.207055),
        (Cost(lambda x: ca.norm_inf(x)), 12),
        (LeastSquares(lambda x: np.diag([2, 2, 0]) @ x), 10**2 / 2),
    ],
)
def test_each_norm_serves_as_a_compiled_cost(cost, expected):
    problem = Problem(System(lambda x, u: x, 3, 1, 1.0), 1, final=cost)
    final = Kernel(stage_function(problem))([3, -4, 12], 0, problem.table()[-1])[2]
    assert final == pytest.approx([expected], abs=1e-6)


def test_gaussians_recover_their_weights_and_fade_outside_the_data():
    design = np.exp(-((UNIT[:, None] - np.arange(9) / 8) ** 2) * 32)
    assert_allclose(fit_basis(BUMPS, UNIT, design @ np.arange(1, 10)).weights, np.arange(1, 10), atol=1e-9)
    sine = np.sin(2 * np.pi * UNIT)
    fit = fit_basis(BUMPS, UNIT, sine)
    assert np.sqrt(np.mean((fit(UNIT) - sine) ** 2)) == pytest.approx(0.01065060, abs=1e-8)
    assert (fit.weights[0], fit(1.5)[0]) == pytest.approx((-0.43457024, 0.000143), abs=1e-6)


def test_normalised_gaussians_carry_the_nearest_one_on():
    assert_allclose(Gaussian([0, 1], [0.01, 0.01], normalised=True)([-50, 0.5, 50]), [[1, 0], [0.5, 0.5], [0, 1]])


def test_fourier():
    x = 2 * np.pi * np.arange(64) / 64
    fit = fit_basis(Fourier(3), x, 1 + 2 * np.cos(x) - 0.5 * np.sin(3 * x))
    assert_allclose(fit.weights, [2, 2, 0, 0, 0, 0, -0.5], atol=1e-9)


def test_polynomials_interpolate_and_overfit():
    assert_allclose(fit_basis(Polynomial(3), LINE_X, [1, 0, 5, 22]).weights, [1, -2, 0, 1], atol=1e-9)
    x, dense = np.linspace(-1, 1, 11), np.linspace(-1, 1, 4001)
    for degree, worst in [(4, 0.3448), (10, 1.9156)]:
        fit = fit_basis(Polynomial(degree), x, 1 / (1 + 25 * x**2))
        assert np.abs(fit(dense) - 1 / (1 + 25 * dense**2)).max() == pytest.approx(worst, abs=1e-3)


def test_tiles_hold_cell_means_and_count_an_edge_once():
    tiles = Tiles.even(0, 1, 4)
    assert_allclose(fit_basis(tiles, MIDDLES, MIDDLES**2).weights, [0.020825, 0.145825, 0.395825, 0.770825])
    assert_allclose(tiles([-3, 0.25, 0.5, 1]), np.eye(4))


def test_local_linear():
    targets = np.where(MIDDLES < 0.4, 1 + 2 * MIDDLES, 4 - 3 * MIDDLES)
    assert_allclose(fit_basis(LocalLinear(Tiles([[0.4]])), MIDDLES, targets).weights, [1, 2, 4, -3], atol=1e-9)


def test_haar_wavelets():
    x = (np.arange(8) + 0.5) / 8
    assert_allclose(Wavelet(3)(x).T @ Wavelet(3)(x), 8 * np.eye(8), atol=1e-12)
    weights = fit_basis(Wavelet(3), x, [4, 6, 10, 12, 8, 6, 5, 5]).weights
    assert_allclose(weights, [7, 1, -2.121320, 0.707107, -0.5, -0.5, 0.5, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("basis", "function"),
    [
        (OVER_A_STATE[2], lambda a, b, c: np.sin(np.pi * (a / 2 - c)) + np.cos(np.pi * b / 2)),
        (OVER_A_STATE[3], lambda a, b, c: a * b * c - b**3 + 1),
        (OVER_A_STATE[5], lambda a, b, c: 2 * a - b + c),
        (OVER_A_STATE[6], lambda a, b, c: (a > 0.5) * (b < 1) - 2.0 * (c > 2.25)),
    ],
)
def test_a_function_of_a_state_inside_the_span_is_recovered(basis, function):
    seen, unseen = np.random.default_rng(0).uniform(LOW, HIGH, (2, 800, 3))
    assert_allclose(fit_basis(basis, seen, function(*seen.T))(unseen), function(*unseen.T), atol=1e-9)


@pytest.mark.parametrize("basis", OVER_A_STATE, ids=lambda basis: type(basis).__name__)
def test_one_point_a_batch_and_a_stored_copy_agree(basis):
    points = np.random.default_rng(1).uniform(LOW, HIGH, (200, 3))
    fit = fit_basis(basis, points, np.sin(points[:, :2]), ridge=1e-3)
    assert basis(points).shape == (200, basis.size)
    assert_allclose([fit.at(point) for point in points], fit(points), atol=1e-10)
    assert np.array_equal(basis_from(json.loads(json.dumps(basis.describe())))(points), basis(points))


def test_the_line_and_its_likelihood():
    assert_allclose(least_squares(LINE, LINE_T), [2.2, 0.7])
    fit = fit_basis(Polynomial(1), LINE_X, LINE_T)
    assert np.sum((fit(LINE_X) - LINE_T) ** 2) == pytest.approx(1.8)
    assert fit.log_likelihood(LINE_X, LINE_T) == pytest.approx(-4.078739, abs=1e-6)


def test_svd_copes_with_repeated_and_nearly_repeated_columns():
    assert_allclose(least_squares(LINE[:, [0, 0, 1]], LINE_T), [1.1, 1.1, 0.7])
    assert_allclose(fit_basis(Polynomial(10), UNIT, np.polyval(np.ones(11), UNIT)).weights, 1, atol=1e-6)


def test_gradient_steps_converge_or_are_refused():
    weights = least_squares(LINE, LINE_T, method="gradient", rate=0.05, iterations=500)
    assert_allclose(weights, [2.2, 0.7], atol=1e-12, rtol=0)
    with pytest.raises(InputError, match=r"0\.118975"):
        least_squares(LINE, LINE_T, method="gradient", rate=0.119)


@pytest.mark.parametrize("method", ["svd", "ridge", "recursive", "gradient"])
def test_every_method_gives_the_same_ridge_fit(method):
    fit = fit_basis(BUMPS, UNIT, np.sin(2 * np.pi * UNIT), method=method, ridge=1e-3, iterations=30_000)
    assert fit.weights[0] == pytest.approx(-0.4324082, abs=1e-6)


def test_an_outlier_pulls_the_line_unless_it_is_given_no_importance():
    x = np.array([10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5])  # Anscombe's third set
    t = [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]
    assert_allclose(fit_basis(Polynomial(1), x, t).weights, [3.002455, 0.499727], atol=1e-6)
    assert_allclose(fit_basis(Polynomial(1), x, t, importance=x != 13).weights, [4.005649, 0.345390], atol=1e-6)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Gaussian([0, 1], 0), "above 0"),
        (lambda: Gaussian.even([0] * 14, [1] * 14, 5), "limit"),
        (lambda: Fourier(50, [1] * 14), "limit"),
        (lambda: Polynomial(2.5), "whole number"),
        (lambda: Tiles([[1, 0]]), "rise"),
        (lambda: BUMPS([[0, 1]]), "shape"),
        (lambda: fit_basis(BUMPS, [0, 1], [0, np.nan]), "NaN"),
        (lambda: basis_from({"kind": "Gausian"}), "Gaussian"),
        (lambda: basis_from({"kind": "Wavelet", "level": 3}), "level"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
