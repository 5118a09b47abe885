"""Steer a noisy particle through a chicane, and through either of two slits, by its path integral."""

from _plot import finish, panels

from armloop.controllers import ExpectationPropagation, MonteCarlo, NoiseFree, PathProblem, Wall
from armloop.dynamics import Cost, Problem, System

particle = System(lambda x, u, dt: x + dt * u, nx=1, nu=1, dt=0.02)
problem = Problem(particle, steps=50, running=Cost(lambda x, u: u**2 / 2), final=Cost(lambda x: 2 * x**2))
box = Wall(range(1, 51), [(-2, 2)])
chicane = [Wall(range(13, 19), [(0.5, 2)]), Wall(range(33, 39), [(-2, -0.5)])]
slits = [Wall(range(23, 28), [(-1.5, -0.6), (0.5, 1.1)])]

for row, walls in zip(panels(2, 3), [chicane, slits], strict=True):
    paths = PathProblem(problem, [box, *walls], noise=1)
    estimators = {
        "EP": ExpectationPropagation(paths),
        "Monte Carlo": MonteCarlo(paths, 1000),
        "Noise-free": NoiseFree(paths),
    }
    for ax, (name, estimator) in zip(row, estimators.items(), strict=True):
        runs = estimator.simulate([0], episodes=100)
        ax.set(
            title=f"{name}: {runs.success.mean():.0%} pass, at cost {runs.mean_cost:.1f}", xlim=(0, 50), ylim=(-2, 2)
        )
        print(ax.get_title())
        for states, success in zip(runs.states[:25], runs.success, strict=False):
            ax.plot(states, "C0" if success else "C3", linewidth=0.7)
        for wall in walls:
            span = wall.steps[0], wall.steps[-1]
            ax.fill_between(span, -2, 2, color="grey")
            for opening in wall.openings:
                ax.fill_between(span, *opening, color="white")
ax.figure.supxlabel("step")
ax.figure.supylabel("position")
finish()
