"""Bring a stock to zero in two steps, moving at most one unit a step, with and without random demand."""

import numpy as np
from _plot import finish, panels

from armloop.controllers import Axis, solve_grid
from armloop.dynamics import Cost, Problem, System

store = System(lambda x, u: x + u, nx=1, nu=1, dt=1.0)
problem = Problem(store, steps=2, final=Cost(lambda x: x**2))
ax, stocks = panels(), np.linspace(-4, 4, 161)[:, None]
for demand in (0.0, 0.5, 1.0):
    table = solve_grid(problem, [Axis(-10, 10, 401)], np.linspace(-1, 1, 41), noise=[demand], quadrature=21)
    print(f"Demand's deviation {demand}: cost {table.value([0]):.3f} from a stock of 0")
    ax.plot(stocks, table.value(stocks), label=f"demand's deviation {demand}")
ax.set(xlabel="stock", ylabel="expected final square")
ax.legend()
finish()
