"""The shortest way through a maze, from every cell at once."""

import numpy as np
from _plot import finish, panels

from armloop.controllers import FiniteProblem, solve_finite

MAZE = [".......", "..###..", "....#.G", "##..#..", ".#....."]
free = [(i, j) for i, row in enumerate(MAZE) for j, mark in enumerate(row) if mark != "#"]
problem = FiniteProblem(
    free,
    actions=[(0, 1), (0, -1), (1, 0), (-1, 0)],
    step=lambda cell, move: (cell[0] + move[0], cell[1] + move[1]),
    cost=lambda cell, move: 1,
    final=lambda cell: 0 if MAZE[cell[0]][cell[1]] == "G" else np.inf,
)
solution = solve_finite(problem)
rows, columns = np.transpose(solution.path((2, 0)))
print(f"{len(rows) - 1} moves")

ax = panels()
ax.imshow([[mark == "#" for mark in row] for row in MAZE], cmap="Greys", vmax=1.5)
ax.plot(columns, rows, linewidth=16, alpha=0.3, solid_capstyle="round")
for i, j in free:
    ax.text(j, i, f"{solution.value((i, j)):g}", ha="center", va="center")
ax.set(title="Moves left to the goal", xticks=[], yticks=[])
finish()
