import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import bellman_ford
from two_states import EVEN, TARGET, two_states

from armloop.common.errors import InputError
from armloop.controllers import FiniteProblem, evaluate_policy, solve_finite

both_methods = pytest.mark.parametrize("method", ["policy", "value"])


def moved(cell, move):
    return cell[0] + move[0], cell[1] + move[1]


def ending_in(ends):
    return lambda state: 0 if state in ends else math.inf


@both_methods
def test_grid_path(method):
    lines = ["8 7 6 5 4 3 2", "9 8 # # # 2 1", "10 9 8 7 # 1 0", "# # 7 6 # 2 1", "inf # 6 5 4 3 2"]
    exact = {(i, j): float(v) for i, line in enumerate(lines) for j, v in enumerate(line.split()) if v != "#"}
    moves = [(0, 1), (0, -1), (1, 0), (-1, 0)]
    solution = solve_finite(FiniteProblem(exact, moves, moved, lambda *_: 1, ending_in([(2, 6)])), method=method)
    assert {cell: solution.value(cell) for cell in exact} == exact
    assert [exact[cell] for cell in solution.path((2, 0))] == list(range(10, -1, -1))
    with pytest.raises(InputError, match="can be reached"):
        solution.path((4, 0))


def play(lead, style):
    return {lead: 0.9, lead - 1: 0.1} if style == "timid" else {lead + 1: 0.45, lead - 1: 0.55}


CHESS = FiniteProblem(
    range(-11, 12), ["timid", "bold"], play, lambda *_: 0, lambda lead: -0.45 if lead == 0 else -(lead > 0)
)


def test_chess_match():
    solution = solve_finite(CHESS, 2)
    before_second = -solution.q[1, [CHESS.index(lead) for lead in (1, 0, -1)]]
    assert_allclose(before_second, [[0.945, 0.6975], [0.405, 0.45], [0, 0.2025]], atol=1e-12, rtol=0)
    assert_allclose(-solution.q[0, CHESS.index(0)], [0.42525, 0.536625], atol=1e-12, rtol=0)
    assert [solution.action(lead, step=1) for lead in (1, 0, -1)] == ["timid", "bold", "bold"]
    chances = [-solve_finite(CHESS, games).value(0) for games in (1, 3, 4, 10)]
    assert_allclose(chances, [0.45, 0.51435, 0.547205625, 0.513676842], atol=1e-9)


def test_chess_plans_fixed_in_advance_stay_below_one_half():
    chances = []
    for first, second in itertools.product([0, 1], repeat=2):
        before_second = CHESS.expected(CHESS.final)[:, second]
        chances.append(-CHESS.expected(before_second)[CHESS.index(0), first])
    assert_allclose(chances, [0.3645, 0.42525, 0.42525, 0.42525])


@pytest.mark.parametrize(
    ("noise", "values"),
    [({0: 1}, {1.5: 0, 3: 1, -4: 4}), ({-1: 0.25, 0: 0.5, 1: 0.25}, {0: 0.5, 1: 0.5, 1.5: 0.5625, 2: 0.75, 3: 2})],
)
def test_storage(noise, values):
    def step(stock, order):
        return {stock + order + change: chance for change, chance in noise.items()}

    problem = FiniteProblem(np.arange(-14, 15) / 2, np.arange(-2, 3) / 2, step, lambda *_: 0, lambda x: x**2)
    solution = solve_finite(problem, 2)
    assert {stock: solution.value(stock) for stock in values} == pytest.approx(values)
    assert [solution.action(stock, step=1) for stock in (-3, -0.5, 0, 2)] == [1, 0.5, 0, -1]


def test_storage_without_feedback_costs_twice_as_much():
    def step(stock, order):
        return {stock + order + change: chance for change, chance in [(-1, 0.25), (0, 0.5), (1, 0.25)]}

    problem = FiniteProblem(range(-7, 8), [-1, 0, 1], step, lambda *_: 0, lambda x: x**2)
    plans = [problem.expected(last)[problem.index(0)] for last in problem.expected(problem.final).T]
    assert (np.min(plans), solve_finite(problem, 2).value(0)) == (1, 0.5)


ROW, COLUMN = np.mgrid[:15, :20]
HEIGHT = 0.3 * np.sin(0.6 * ROW + 0.3) * np.cos(0.45 * COLUMN) + sum(
    4 * np.exp(-((COLUMN - j) ** 2) / 3) * (1 - np.exp(-((ROW - i) ** 2) / 6)) for i, j in [(2, 6), (12, 13)]
)
CELLS = list(np.ndindex(15, 20))
MOVES = [move for move in itertools.product([-1, 0, 1], repeat=2) if any(move)]


def pedalling(cell, move):
    climb = HEIGHT[moved(cell, move)] - HEIGHT[cell]
    return 0.1 * math.hypot(*move) + climb + 0.5 * abs(climb)


BICYCLE = FiniteProblem(CELLS, MOVES, moved, pedalling, ending_in(CELLS[19::20]))


@both_methods
def test_bicycle_with_downhill_gains(method):
    assert HEIGHT.sum() == pytest.approx(271.204487)
    assert ((BICYCLE.costs < 0).sum(), np.isfinite(BICYCLE.costs).sum()) == (526, 2194)
    solution = solve_finite(BICYCLE, method=method)
    start = solution.best_start(CELLS[::20])
    path = solution.path(start)
    assert (start, len(path) - 1, path[10], path[-1]) == ((3, 0), 23, (6, 10), (12, 19))
    values = [solution.value((row, 0)) for row in (3, 0, 7, 14)]
    assert_allclose(values, [3.06306106, 3.34029868, 3.90732036, 4.06250792], atol=1e-8)


def test_bicycle_in_a_fixed_number_of_moves():
    best = [solve_finite(BICYCLE, steps).values[0, ::20].min() for steps in (18, 19, 20, 22, 25, 30)]
    assert_allclose(best, [math.inf, 5.07027818, 4.41868323, 3.18049926, 3.19321161, 3.60730378], atol=1e-8)


@pytest.mark.parametrize(("sight", "expected"), [(1, 9.200092), (3, 7.339845), (5, 6.758293)])
def test_bicycle_that_sees_only_a_few_moves_ahead(sight, expected):
    eastward = FiniteProblem(CELLS, [(-1, 1), (0, 1), (1, 1)], moved, pedalling)
    cell, total = (7, 0), 0
    while cell[1] < 19:
        move = solve_finite(eastward, min(sight, 19 - cell[1])).action(cell)
        cell, total = moved(cell, move), total + pedalling(cell, move)
    assert total == pytest.approx(expected, abs=1e-6)


def test_start_set_end_set_and_free_final_time():
    problem = FiniteProblem(
        [0, 1, 2, 3, 5, 6, 7, 8, 9],
        range(-2, 3),
        lambda x, u: x + u,
        lambda x, u: u**2 + 1.25 + 0.1 * x,
        lambda x: 3 * (9 - x) if x >= 8 else math.inf,
    )
    best = [solve_finite(problem, steps).values[0, :2].min() for steps in range(3, 9)]
    assert_allclose(best, [math.inf, 22.5, 21.95, 21.9, 21.95, 23.3])
    free = solve_finite(problem)
    assert (free.best_start([0, 1]), free.value(1), len(free.path(1))) == (1, pytest.approx(21.9), 7)


@both_methods
def test_discounted_v_and_q(method):
    solution = solve_finite(two_states(), discount=0.9, method=method)
    assert_allclose(-solution.values, [15.82417582, 18.02197802])
    assert_allclose(-solution.q.ravel(), [15.43956044, 15.82417582, 18.02197802, 17.83516484])
    assert list(solution.policy) == [1, 0]


def test_values_of_given_policies():
    values, q = evaluate_policy(two_states(), EVEN, discount=0.9)
    assert_allclose(-values, [14.36416185, 16.67630058])
    assert_allclose(-q.ravel(), [14.13583815, 14.59248555, 16.80057803, 16.55202312])
    assert_allclose(-evaluate_policy(two_states(), TARGET, discount=0.9)[0], [15.46778043, 17.73508353])
    three_steps = [-evaluate_policy(two_states(), policy, 3, discount=0.9)[0][0] for policy in (TARGET, EVEN)]
    assert_allclose(three_steps, [2.8691732, 3.00335])


@both_methods
def test_an_uncertain_way_out_beats_a_free_loop_and_a_trap(method):
    outcomes = {"wait": "here", "gamble": {"out": 0.99, "trap": 0.01}, "try": {"out": 0.25, "here": 0.75}}
    problem = FiniteProblem(
        ["here", "out", "trap"],
        outcomes,
        lambda state, action: outcomes[action] if state == "here" else state,
        lambda state, action: action == "try",
        ending_in(["out"]),
    )
    solution = solve_finite(problem, method=method)
    assert (solution.action("here"), list(solution.values)) == ("try", [pytest.approx(4), 0, math.inf])
    assert solution.path("here")[-1] == "out"


@both_methods
@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_agree_with_scipy(method, seed):
    random = np.random.default_rng(seed)
    heights = random.normal(size=30)
    lengths = random.uniform(0.1, 1, (30, 30)) + heights - heights[:, None]
    lengths[(random.random((30, 30)) > 0.08) | np.eye(30, dtype=bool)] = math.inf
    problem = FiniteProblem(range(30), range(30), lambda _, to: to, lambda *way: lengths[way], ending_in([0]))
    assert_allclose(solve_finite(problem, method=method).values, bellman_ford(lengths.T.copy(), indices=0), atol=1e-9)


@both_methods
def test_a_negative_loop_is_refused(method):
    problem = FiniteProblem(range(3), [1], lambda x, u: (x + u) % 3, lambda x, u: x - 1.1, ending_in([0]))
    with pytest.raises(InputError, match="negative cost"):
        solve_finite(problem, method=method)


def test_bad_input_names_its_cause():
    with pytest.raises(InputError, match="sum to 1"):
        FiniteProblem([0], [0], lambda *_: {0: 0.5}, lambda *_: 0)
    with pytest.raises(InputError, match="NaN"):
        FiniteProblem([0], [0], lambda *_: 0, lambda *_: math.nan)
    with pytest.raises(InputError, match="never ends"):
        solve_finite(two_states())
