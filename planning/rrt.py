"""Paths in joint space that keep clear of the scene and the arm itself, and that the motors can hold throughout."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import HOLDING_SHARE, Arm, Mechanism
from armloop.dynamics.compiler.kernel import Kernel, vector_bits
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker
from armloop.planning.geometry import search
from armloop.planning.geometry.edges import NODES, SEARCH, WAYPOINTS
from armloop.planning.geometry.sweep import EXCUSES
from armloop.planning.validation import torque_shortfall

EXTENSIONS = 20
"""How many times a tree tries to grow for each of a search's `attempts`."""

_NEVER_HEAVY = 0.8  # of what the motors may hold: an arm that stays below this in many poses is not weighed again


class PoseConstraint(Protocol):
    """What every pose on a path must keep to.

    Attributes:
        kernel: float64, from a pose (n,) and the shared `params` to the pose after one Newton step onto the constraint
            (n,), and by how much the first one misses it (1,); 0 or less if it does not.
    """

    @property
    def kernel(self) -> Kernel: ...

    @property
    def params(self) -> Array: ...


@remembered
def _holding(mechanism: Mechanism) -> Kernel:
    """Return the kernel of a `PoseConstraint` that the motors can hold the arm."""
    limit = mechanism.limits.torque
    q, limited = ca.SX.sym("q", len(limit)), np.flatnonzero((limit > 0) & np.isfinite(limit)).tolist()
    excess = ca.mmax(ca.fabs(mechanism.holding_torque(q))[limited] - HOLDING_SHARE * limit[limited])
    return Kernel(ca.Function("holding", [q], [ca.densify(ca.vertcat(q, excess))]))


class RrtConnect:
    """Finds paths by RRT-Connect, and shortens them. It is seeded, so its answers are the same every time.

    Attributes:
        resolution: The farthest that a joint moves between two poses of a `segment`, rad.
        clearance: What a path keeps, m: half of the checker's margin, until it is set. Near an end that has less
            than twice that, it keeps half of what is there. It keeps less if no path is found otherwise.
    """

    def __init__(self, arm: Arm, envelope: Envelope, checker: CollisionChecker, resolution: float = 0.025) -> None:
        self.arm, self.envelope, self.checker, self.resolution = arm, envelope, checker, resolution
        self.clearance = checker.margin / 2

    def segment(self, start: Array, end: Array) -> Array:
        """Return evenly spaced poses (count, n) on the straight line from `start` to `end`."""
        return np.linspace(start, end, 2 + int(np.abs((end - start) / self.envelope.unit).max() / self.resolution))

    def is_free(self, start: Array, end: Array, clearance: float) -> bool:
        """Return whether the straight line between two poses can be held, and keeps `clearance` (m)."""
        return self._is_free(self.checker, start, end, clearance)

    def path(
        self, start: Array, goals: Sequence[Array], attempts: int = 1500, constraint: PoseConstraint | None = None
    ) -> list[Array] | None:
        """Return the waypoints of a path to one of `goals`, the earlier the better, or None if the search gives up.

        The ends may be near something, or lie on it; see `CollisionChecker.tolerating`.
        """
        if not len(goals):
            return None
        # Most ways are straight, and for those the search need not be compiled.
        if not constraint and self._is_free(
            self.checker.tolerating([start, goals[0]]), start, goals[0], self.clearance
        ):
            return [start, goals[0]]
        count = self.search(np.array([start, *goals], dtype=float), attempts, constraint, may_touch=True)
        return list(self.waypoints(count)) if count > 0 else None

    def search(
        self, ends: Array, attempts: int, constraint: PoseConstraint | None = None, may_touch: bool = False
    ) -> int:
        """Return `search.plan` for a contiguous float64 array of the start and the goals."""
        room, tables = self._room, self.checker.tables
        if constraint or room.tables is not tables or room.constraint:
            room.prepare(tables, constraint)
        excuses = tables.work[EXCUSES]
        try:
            return search.plan(room.address, ends, EXTENSIONS * attempts, self.clearance, may_touch)
        finally:
            tables.work[EXCUSES] = excuses

    def prepare(self) -> None:
        """Do now what the next `search` would have to do first."""
        self.search(np.full((2, self.arm.n), np.nan), 0)

    def waypoints(self, count: int) -> Array:
        """Return the path (count, n) that `search` has just found."""
        return self._room.path[:count].copy()

    def _is_free(self, checker: CollisionChecker, start: Array, end: Array, clearance: float) -> bool:
        if checker.first_blocked(np.array([start, end]), clearance) >= 0:
            return False
        return bool((torque_shortfall(self.arm, self.segment(start, end)[1:]) <= 0).all())

    @cached_property
    def _room(self) -> "_Workspace":
        return _Workspace(self.arm, self.envelope)


class _Workspace:
    """The arrays that a `Search` record points to."""

    def __init__(self, arm: Arm, envelope: Envelope) -> None:
        self._recipe = arm, envelope
        n, limits, width = arm.n, arm.limits, vector_bits() // 64
        loads = np.abs(arm.holding_torque(envelope.sample(np.random.default_rng(0), 1024))).max(axis=0)
        heavy = ((loads > _NEVER_HEAVY * HOLDING_SHARE * limits.torque) & (limits.torque > 0)).any()
        self._own = [(_holding(arm.mechanism).address, 0)] if heavy else []
        self.tables: Any = None
        self.constraint: PoseConstraint | None = None
        self.path = np.empty((WAYPOINTS + 2, n))
        self._arrays = {
            "joints": np.array(
                [limits.low, limits.high, envelope.low, envelope.high, 1 / envelope.unit, limits.torque]
            ),
            "nodes": np.empty((2, NODES, n + 2)),
            "scaled": np.empty((2, NODES, n), np.float32),
            "path": self.path,
            "kernels": np.zeros((2, 2)),
            "block": np.zeros((n + 1, width)),
        }
        self._record = np.zeros((), SEARCH)
        self._record["n"], self._record["width"] = n, width
        for name, array in self._arrays.items():
            self._record[name] = array.ctypes.data
        self.address = self._record.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return _Workspace, self._recipe  # addresses do not travel

    def prepare(self, tables: Any, constraint: PoseConstraint | None) -> None:
        """Point the record to these, and keep them alive."""
        self.tables, self.constraint, kernels = tables, constraint, list(self._own)
        if constraint:
            self._params = np.array(constraint.params, dtype=float)
            kernels.append((constraint.kernel.address, self._params.ctypes.data))
        self._record["tables"], self._record["constraints"] = tables.address, len(kernels)
        self._arrays["kernels"][: len(kernels)] = np.reshape(kernels, (-1, 2))
