"""Fit forty noisy samples with each basis: once with about enough functions, and once with too many."""

import numpy as np
from _plot import finish, panels

from armloop.controllers import Fourier, Gaussian, LocalLinear, Polynomial, Tiles, Wavelet, fit_basis


def truth(x):
    return np.sin(2 * np.pi * x) + x


random, dense = np.random.default_rng(0), np.linspace(0, 1, 500)
x = (np.arange(40) + random.random(40)) / 40
targets = truth(x) + random.normal(0, 0.2, 40)
pairs = [
    (Gaussian.even(0, 1, 6), Gaussian.even(0, 1, 30)),
    (Fourier(3, period=2), Fourier(12, period=2)),
    (Polynomial(5, centre=0.5, scale=0.5), Polynomial(22, centre=0.5, scale=0.5)),
    (Tiles.even(0, 1, 10), Tiles.even(0, 1, 40)),
    (LocalLinear(Tiles.even(0, 1, 4)), LocalLinear(Tiles.even(0, 1, 20))),
    (Wavelet(3), Wavelet(6)),
]
for ax, pair in zip(panels(2, 3).flat, pairs, strict=True):
    for basis, width in zip(pair, [2.0, 0.8], strict=True):
        curve = fit_basis(basis, x, targets)(dense)
        error = np.sqrt(np.mean((curve - truth(dense)) ** 2))
        ax.plot(dense, curve, linewidth=width, label=f"{basis.size} functions: {error:.2f} off")
    ax.plot(x, targets, "k.", markersize=3)
    ax.set(title=type(basis).__name__, ylim=(-1.5, 2))
    ax.legend(loc="lower left", fontsize="small")
finish()
