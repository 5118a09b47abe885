"""The axes of a grid over states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError


@dataclass(frozen=True)
class Axis:
    """`count` evenly spaced nodes from `low` to `high`, both included. If `periodic`, the two ends are one state."""

    low: float
    high: float
    count: int
    periodic: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"An axis runs from {self.low} to {self.high}. Give finite ends, the lower first.")
        if not isinstance(self.count, int | np.integer) or self.count < 2:
            raise InputError(f"An axis needs a whole number of nodes, at least 2, not {self.count!r}.")

    @property
    def nodes(self) -> Array:
        """The nodes' coordinates, (count,)."""
        return np.linspace(self.low, self.high, self.count)

    @property
    def spacing(self) -> float:
        """The distance between neighbouring nodes."""
        return (self.high - self.low) / (self.count - 1)

    def holds(self, x: float) -> bool:
        """Return whether `x` lies on the axis, rounding aside."""
        return self.periodic or self.low - 1e-9 * self.spacing <= x <= self.high + 1e-9 * self.spacing


def grid_points(axes: Sequence[Axis]) -> Array:
    """Return every node of a grid, (nodes, len(axes)), the last axis changing fastest."""
    return np.stack(np.meshgrid(*(axis.nodes for axis in axes), indexing="ij"), axis=-1).reshape(-1, len(axes))
