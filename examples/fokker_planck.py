"""A noisy particle in a double well: the Fokker-Planck density against many simulated paths."""

import numpy as np
from _plot import finish, panels

from armloop.controllers import Axis, propagate_density, simulate_sde


def drift(x):
    return x - x**3


def noise(x):
    return 1.0


axis = Axis(-3, 3, 601)
point = np.isclose(axis.nodes, 1.5) / axis.spacing
paths = simulate_sde(drift, noise, start=[1.5], dt=0.005, steps=1600, paths=10_000)

ax = panels()
for time, colour in [(0.1, "C0"), (1.0, "C1"), (8.0, "C2")]:
    density = propagate_density(drift, noise, [axis], point, time)
    samples = paths[:, round(time / 0.005), 0]
    print(f"After {time} s the mean is {density @ axis.nodes * axis.spacing:.3f}; sampled, {samples.mean():.3f}")
    ax.hist(samples, 40, density=True, color=colour, alpha=0.3)
    ax.plot(axis.nodes, density, colour, label=f"{time} s")
ax.set(xlabel="position", ylabel="density", xlim=(-2.5, 2.5))
ax.legend()
finish()
