"""Cycle from the left edge of a map to the right. Climbing costs three times what descending gives back."""

import itertools

import numpy as np
from _plot import finish, panels

from armloop.controllers import FiniteProblem, solve_finite

i, j = np.mgrid[:15, :20]
height = 0.3 * np.sin(0.6 * i + 0.3) * np.cos(0.45 * j)
for ridge, gap in [(6, 2), (13, 12)]:
    height += 4 * np.exp(-((j - ridge) ** 2) / 3) * (1 - np.exp(-((i - gap) ** 2) / 6))


def step(cell, move):
    return cell[0] + move[0], cell[1] + move[1]


def effort(cell, move):
    climb = height[step(cell, move)] - height[cell]
    return 0.1 * np.hypot(*move) + (1.5 if climb > 0 else 0.5) * climb


moves = [move for move in itertools.product([-1, 0, 1], repeat=2) if any(move)]
problem = FiniteProblem(np.ndindex(15, 20), moves, step, effort, lambda cell: 0 if cell[1] == 19 else np.inf)
ax = panels()
ax.figure.colorbar(ax.imshow(height, cmap="YlOrBr"), label="height")
for label, steps in [("any number of moves", None), ("19 moves", 19)]:
    solution = solve_finite(problem, steps)
    start = solution.best_start((row, 0) for row in range(15))
    print(f"In {label}: {solution.value(start):.4f}")
    ax.plot(*np.transpose(solution.path(start))[::-1], "C0.-" if steps is None else "k.:", label=label)
ax.set(xticks=[], yticks=[])
ax.legend(loc="lower left", fontsize="small")
finish()
