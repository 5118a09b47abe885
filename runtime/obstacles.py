"""The scene's obstacles while the loop runs: they may be replaced at any tick, and may move."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.scene_spec import Obstacle

SPARE = 8
"""A simulation has room for so many obstacles more than it was built with."""


@dataclass(frozen=True)
class LiveObstacles:
    """Obstacles as they were `given`, and have moved `since` that time (s). With None, they have yet to set off."""

    given: tuple[Obstacle, ...]
    since: float | None = None

    @cached_property
    def velocities(self) -> Array:
        """m/s, (count, 3)."""
        return np.reshape([each.velocity or (0.0, 0.0, 0.0) for each in self.given], (-1, 3))

    @cached_property
    def moving(self) -> bool:
        """Some obstacle is under way."""
        return self.since is not None and bool(self.velocities.any())

    def shifts(self, time: float | Array) -> Array:
        """Return how far each has moved by `time`, or by each of several; m, (..., count, 3)."""
        return np.multiply.outer(time - (time if self.since is None else self.since), self.velocities)

    def counted_from(self, began: float) -> Self:
        """Return these in the time of an activity that `began` then."""
        return self if self.since is None else replace(self, since=self.since - began)


def fit_in_place(before: Sequence[Obstacle], after: Sequence[Obstacle]) -> bool:
    """Return whether a running simulation can take these obstacles: it cannot add a mesh, or very many."""
    meshes = {index: each.vertices for index, each in enumerate(before)}
    known = all(each.vertices in (None, meshes.get(index)) for index, each in enumerate(after))
    return known and len(after) <= max(len(before), SPARE)
