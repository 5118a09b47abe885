"""Zermelo's problem: steer a ship across a shearing current to the origin in the least time."""

import casadi as ca
import numpy as np
from _plot import finish, panels

from armloop.controllers import Axis, solve_grid
from armloop.dynamics import Cost, Problem, System


def sail(x, heading, dt):
    across = ca.sin(heading)
    return [x[0] + dt * (ca.cos(heading) - x[1] - dt * across / 2), x[1] + dt * across]


problem = Problem(System(sail, nx=2, nu=1, dt=0.05), running=Cost(lambda x, heading: 1))
axes, headings = [Axis(-3, 7, 201), Axis(-3, 3, 121)], np.radians(np.arange(0, 360, 10))
table = solve_grid(problem, axes, headings, goal=lambda x: ca.sumsqr(x) <= 0.01, failure=20)

ax = panels()
times = ax.contourf(axes[0].nodes, axes[1].nodes, table.values.T, range(9), cmap="Blues_r")
ax.figure.colorbar(times, label="time to the origin, s")
for start in [(3.66, -1.86), (2, 0), (0, 1), (-2, 1)]:
    states, _, time = table.rollout(start)
    print(f"From {start}: {time:.2f} s")
    ax.plot(*states.T, "C1o-", markevery=[0])
ax.set(xlabel="along the current", ylabel="across it")
finish()
