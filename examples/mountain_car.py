"""A car too weak for the hill backs up first. A table finds that from the model, and Q-learning by trying."""

import casadi as ca
import numpy as np
from _plot import finish, panels

from armloop.controllers import Axis, Gaussian, learn_q, solve_grid
from armloop.dynamics import Cost, Problem, System


def drive(x, push):
    speed = ca.fmin(ca.fmax(x[1] + 0.001 * push - 0.0025 * ca.cos(3 * x[0]), -0.07), 0.07)
    place = ca.fmin(ca.fmax(x[0] + speed, -1.2), 0.6)
    return [place, ca.if_else(place <= -1.2, ca.fmax(speed, 0), speed)]


def on_top(x):
    return ca.logic_and(x[0] >= 0.5, x[1] >= 0)


car, time, pushes = System(drive, nx=2, nu=1, dt=1.0), Cost(lambda x, u: 1), [-1, 0, 1]
axes = [Axis(-1.2, 0.6, 201), Axis(-0.07, 0.07, 201)]
table = solve_grid(Problem(car, running=time), axes, pushes, goal=on_top, failure=500)
states, _, steps = table.rollout([-0.5, 0])

basis = Gaussian.even([-1.2, -0.07], [0.6, 0.07], 10, overlap=0.7, normalised=True)
policy = learn_q(Problem(car, 200, time), basis, pushes, starts=[[-0.5, 0]], goal=on_top)
print(f"The table takes {steps:g} steps. Q-learning ends at {policy.curve[-1]:.0f}, exploration included.")

left, right = panels(1, 2)
left.figure.colorbar(left.contourf(axes[0].nodes, axes[1].nodes, table.values.T, 12, cmap="Blues_r"))
left.plot(*states.T, "C1o-", markevery=[0])
left.set(xlabel="position", ylabel="speed", title="Steps to the top")
right.plot(16 * np.arange(1, len(policy.curve) + 1), policy.curve, label="while exploring")
right.axhline(steps, color="C1", label="the table")
right.set(xlabel="episodes", ylabel="steps", title="Q-learning")
right.legend()
finish()
