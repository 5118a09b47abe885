"""A shaky hand throws a ball upward. It has only half a metre either way, so it swings back first."""

from _plot import finish, panels

from armloop.controllers import ExpectationPropagation, PathProblem, Wall
from armloop.dynamics import Cost, Problem, System

FLIGHT = 0.5  # s after the release, when the ball should be 1 m up

hand = System(lambda x, u, dt: [x[0] + dt * (x[1] + dt * u), x[1] + dt * u], nx=2, nu=1, dt=0.04)
miss = Cost(lambda x: 10 * (x[0] + FLIGHT * x[1] - 9.81 * FLIGHT**2 / 2 - 1) ** 2)
problem = Problem(hand, steps=25, running=Cost(lambda x, u: u**2 / 8), final=miss)

ax, times = panels(), [0.04 * step for step in range(26)]
for label, walls, colour in [("no limits", [], "C1"), ("limits", [Wall(range(1, 26), [(-0.5, 0.5)])], "C0")]:
    estimator = ExpectationPropagation(PathProblem(problem, walls, noise=4))
    runs = estimator.simulate([0, 0], episodes=20)
    print(f"With {label}, the first control is {estimator.estimate([0, 0]).control[0]:+.2f} m/s²")
    ax.plot(times, runs.states[..., 0].T, colour, linewidth=0.7)[0].set_label(label)
ax.hlines([-0.5, 0.5], 0, 1, color="grey")
ax.set(xlabel="time, s", ylabel="the hand's height, m")
ax.legend()
finish()
