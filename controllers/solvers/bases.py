"""Basis functions over time or over a state, which every learner shares. `fitting` finds their weights."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most, unknown

MAX_FUNCTIONS = 100_000  # a basis grows as a power of its dimension, so a slip is refused before it fills the memory


class Basis(ABC):
    """`size` functions of a point with `dims` coordinates. Time is a point with one coordinate."""

    dims: int
    size: int
    _arguments: dict[str, Any]

    @abstractmethod
    def features(self, x: Array) -> Array:
        """Map (..., dims) to (..., size). Checks nothing, so that one point takes microseconds."""

    def __call__(self, points: ArrayLike) -> Array:
        """Return the design matrix (n, size) of points (n, dims), or of (n,) when `dims` is 1."""
        return self.features(_rows("points", points, self.dims))

    def describe(self) -> dict[str, Any]:
        """Return plain values, fit for JSON, from which `basis_from` makes the same basis."""
        arguments = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in self._arguments.items()}
        return {"kind": type(self).__name__, **arguments}

    def _define(self, dims: int, size: int, **arguments: Any) -> None:
        require_at_most("The number of basis functions", size, MAX_FUNCTIONS)
        if not (dims and size):
            raise InputError("A basis needs at least one coordinate and one function.")
        self.dims, self.size, self._arguments = dims, size, arguments


class Gaussian(Basis):
    """Bumps `exp(-|(x - centre) / width|² / 2)`.

    Args:
        centres: (size, dims), or (size,) over one coordinate.
        widths: Standard deviations: one number, one for each coordinate, or the shape of `centres`.
        normalised: Divide by the sum. Plain bumps fade away from the centres; these carry the nearest on.
    """

    def __init__(self, centres: ArrayLike, widths: ArrayLike, normalised: bool = False) -> None:
        centres = _rows("centres", centres)
        size, dims = centres.shape
        widths = _positive("widths", widths if dims > 1 else np.reshape(widths, (-1, 1)), centres.shape)
        self._define(dims, size, centres=centres, widths=widths, normalised=bool(normalised))
        self._normalised = normalised
        # The square is multiplied out, about the middle so that little cancels: no (n, size, dims) array.
        self._middle = centres.mean(axis=0)
        offsets = centres - self._middle
        self._square = np.ascontiguousarray(-0.5 / widths.T**2)
        self._linear = np.ascontiguousarray((offsets / widths**2).T)
        self._constant = -0.5 * ((offsets / widths) ** 2).sum(axis=1)

    @classmethod
    def even(
        cls, low: ArrayLike, high: ArrayLike, counts: ArrayLike, overlap: float = 1.0, normalised: bool = False
    ) -> "Gaussian":
        """A lattice of centres, ends included. `overlap` is the width in spacings: larger is smoother."""
        low, high, counts = _box(low, high, counts)
        lattice = np.meshgrid(*map(np.linspace, low, high, counts), indexing="ij")
        spacing = (high - low) / np.maximum(counts - 1, 1)
        return cls(np.stack(lattice, axis=-1).reshape(-1, len(low)), overlap * spacing, normalised)

    def features(self, x: Array) -> Array:
        z = x - self._middle
        exponent = z.dot(self._linear) + (z * z).dot(self._square) + self._constant
        if not self._normalised:
            return np.exp(exponent)
        bumps = np.exp(exponent - exponent.max(axis=-1, keepdims=True))
        return bumps / bumps.sum(axis=-1, keepdims=True)


class Fourier(Basis):
    """1/2, then a cosine and a sine for each wave whose harmonics sum to at most `order`.

    `period` has one entry for each coordinate. For what does not repeat, give about twice its range.
    """

    def __init__(self, order: int, period: ArrayLike = 2 * math.pi) -> None:
        period = checked("period", period, None)
        dims, order = len(period), _count("order", order)
        size = sum(2**k * math.comb(dims, k) * math.comb(order, k) for k in range(min(dims, order) + 1))
        self._define(dims, size, order=order, period=_positive("period", period, (dims,)))
        waves: list[tuple[int, ...]] = [()]
        for _ in range(dims):
            rooms = [order - sum(map(abs, wave)) for wave in waves]
            waves = [(*w, k) for w, room in zip(waves, rooms, strict=True) for k in range(-room, room + 1)]
        waves = waves[size // 2 :]  # zero, then one of each opposite pair
        self._frequencies = np.repeat(2 * math.pi * np.array(waves) / period, 2, axis=0)[1:].T.copy()
        self._phases = np.array([math.acos(0.5)] + [0, -math.pi / 2] * (size // 2))

    def features(self, x: Array) -> Array:
        return np.cos(x.dot(self._frequencies) + self._phases)


class Polynomial(Basis):
    """Every product of at most `degree` coordinates of `(x - centre) / scale`, lowest degree first.

    `centre` has one entry for each coordinate. High degrees fit best when the data is scaled to about ±1.
    """

    def __init__(self, degree: int, centre: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._centre = checked("centre", centre, None)
        dims, degree = len(self._centre), _count("degree", degree)
        require_at_most("degree", degree, 100)
        self._scale = _positive("scale", scale, (dims,))
        size = math.comb(dims + degree, degree)
        self._define(dims, size, degree=degree, centre=self._centre, scale=self._scale)
        factors = list(itertools.combinations_with_replacement(range(dims + 1), degree))
        self._factors = np.array(factors if degree else [[0]]).T.copy()

    def features(self, x: Array) -> Array:
        z = _with_one((x - self._centre) / self._scale)
        product = z.take(self._factors[0], axis=-1)
        for factor in self._factors[1:]:
            product *= z.take(factor, axis=-1)
        return product


class Tiles(Basis):
    """1 in one cell and 0 elsewhere: a look-up table. Cells are half-open, and the outer ones have no end.

    Args:
        cuts: For each coordinate, the rising places where one cell ends and the next begins.
        shifts: (tilings, dims). Shifted copies of the cells, which share what they learn with neighbours.
    """

    def __init__(self, cuts: Sequence[ArrayLike], shifts: ArrayLike | None = None) -> None:
        self._cuts = [checked("cuts", axis, None) for axis in cuts]
        if any((np.diff(axis) <= 0).any() for axis in self._cuts):
            raise InputError("The cuts of each coordinate must rise.")
        dims, cells = len(cuts), math.prod(len(axis) + 1 for axis in self._cuts)
        self._shifts = np.zeros((1, dims)) if shifts is None else _rows("shifts", shifts, dims)
        cut_lists = [axis.tolist() for axis in self._cuts]
        self._define(dims, cells * len(self._shifts), cuts=cut_lists, shifts=self._shifts)
        self._tilings = np.arange(len(self._shifts))

    @classmethod
    def even(cls, low: ArrayLike, high: ArrayLike, counts: ArrayLike, tilings: int = 1) -> "Tiles":
        """Equal cells in a box, `tilings` times over, each shifted by a different part of a cell."""
        low, high, counts = _box(low, high, counts)
        require_at_most("tilings", _count("tilings", tilings), MAX_FUNCTIONS)
        cuts = [np.linspace(a, b, n + 1)[1:-1] for a, b, n in zip(low, high, counts, strict=True)]
        # Odd multiples keep the copies off the diagonal, along which equal shifts would smear.
        parts = np.outer(np.arange(tilings), 2 * np.arange(len(low)) + 1) / tilings
        return cls(cuts, (parts - np.round(parts)) * (high - low) / counts)

    def features(self, x: Array) -> Array:
        shifted = x.reshape(-1, 1, self.dims) - self._shifts
        cell = self._tilings
        for axis, cuts in enumerate(self._cuts):
            cell = cell * (len(cuts) + 1) + cuts.searchsorted(shifted[..., axis], side="right")
        features = np.zeros((len(shifted), self.size))
        features[np.arange(len(shifted))[:, None], cell] = 1.0
        return features.reshape(*x.shape[:-1], self.size)


class LocalLinear(Basis):
    """Each function of `regions` times 1, then times each coordinate: one linear model for each region.

    `Tiles` make sharp regions, and a normalised `Gaussian` blends them.
    """

    def __init__(self, regions: Basis) -> None:
        self._define(regions.dims, regions.size * (regions.dims + 1), regions=regions.describe())
        self._regions = regions

    def features(self, x: Array) -> Array:
        return _products(self._regions.features(x), _with_one(x))


class Wavelet(Basis):
    """Haar wavelets on a box: 1, then `levels` ever finer sets of steps. Beyond the box the edge carries on."""

    def __init__(self, levels: int, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        self._low, high, _ = _box(low, high, 1)
        dims, levels = len(self._low), _count("levels", levels)
        require_at_most("levels", levels, math.floor(math.log2(MAX_FUNCTIONS)))
        self._define(dims, 2 ** (levels * dims), levels=levels, low=self._low, high=high)
        self._span = high - self._low
        # The constant is the first half of a step twice as wide as the box.
        self._scales = np.array([0.5] + [2**level for level in range(levels) for _ in range(2**level)])
        self._starts = np.array([0] + [start for level in range(levels) for start in range(2**level)])
        self._heights = np.sqrt(np.maximum(self._scales, 1))

    def features(self, x: Array) -> Array:
        unit = np.minimum(np.maximum((x - self._low) / self._span, 0.0), 1 - 1e-12)
        half = np.floor(2 * (unit[..., None] * self._scales - self._starts))
        steps = self._heights * (half == 0) - self._heights * (half == 1)
        features = steps[..., 0, :]
        for axis in range(1, self.dims):
            features = _products(features, steps[..., axis, :])
        return features


def basis_from(description: dict[str, Any]) -> Basis:
    """Return the basis that `Basis.describe` described. The description may come from anybody's file."""
    kinds = {kind.__name__: kind for kind in (Gaussian, Fourier, Polynomial, Tiles, LocalLinear, Wavelet)}
    try:
        arguments = dict(description)
        kind = arguments.pop("kind", None)
        if kind not in kinds:
            raise unknown("basis", kind, kinds)
        if "regions" in arguments:
            arguments["regions"] = basis_from(arguments["regions"])
        return kinds[kind](**arguments)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"This does not describe a basis: {error}") from None


def _with_one(x: Array) -> Array:
    padded = np.empty((*x.shape[:-1], x.shape[-1] + 1))
    padded[..., 0], padded[..., 1:] = 1.0, x
    return padded


def _products(first: Array, second: Array) -> Array:
    size = first.shape[-1] * second.shape[-1]
    return (first[..., :, None] * second[..., None, :]).reshape(*first.shape[:-1], size)


def _rows(name: str, points: Any, dims: int | None = None) -> Array:
    if dims in (None, 1) and np.ndim(points) < 2:
        points = np.reshape(points, (-1, 1))
    return checked(name, points, None, dims)


def _count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{name} must be a whole number, 0 or more, not {value!r}.")
    return int(value)


def _positive(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    try:
        array = checked(name, np.broadcast_to(value, shape), *shape)
    except ValueError:
        raise InputError(f"{name} must be finite: one number, or an array that fits shape {shape}.") from None
    if (array <= 0).any():
        raise InputError(f"{name} must be above 0.")
    return array


def _box(low: ArrayLike, high: ArrayLike, counts: ArrayLike) -> tuple[Array, Array, Array]:
    low = checked("low", low, None)
    high = checked("high", high, len(low))
    if (high <= low).any():
        raise InputError("high must be above low in every coordinate.")
    counts = np.ceil(_positive("counts", counts, low.shape))
    require_at_most("The number of basis functions", counts.prod(), MAX_FUNCTIONS)
    return low, high, counts.astype(int)
