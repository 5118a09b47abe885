"""What is behind `Arm.ik` and `Arm.jacobian`: a search over many guesses, for the solution nearest to a pose."""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arguments import floats, rotation_entries
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.tree import WORLD, Tree
from armloop.dynamics.ik import (
    SOLVED,
    THOROUGH,
    Effort,
    InverseKinematics,
    KinematicChain,
    Match,
    descend,
    openings,
    tool_motion,
)
from armloop.dynamics.robot import Limits

_HASTY = Effort(1.0, 0.8, 3, 40)  # a new guess is cheaper than a slow one; chosen by trial
_GUESSES, _BATCH = 4096, 16  # in all, before there is said to be no solution; and at a time
_COMPARED = 4  # batches whose solutions are compared for the nearest, enough to see all eight of a six-joint arm
_CLOSE = 0.3  # rad from `near` within which no other configuration is looked for
_SLIDES = 12  # most rounds of sliding along the solutions of a redundant arm, each of which leaves a fraction to gain
_ROUNDING = 1e-4  # m; with too few joints, an orientation that was typed with four decimals is not met more exactly


@remembered
def _jacobian_kernel(chain: KinematicChain) -> Kernel:
    q = ca.SX.sym("q", len(chain.unit))
    return Kernel(ca.Function("jacobian", [q], [tool_motion(chain.tree, q)[2]]))


@remembered
def _gaps_kernel(chain: KinematicChain) -> Kernel:
    return Kernel(openings(chain))


class Kinematics:
    """An arm's inverse kinematics and Jacobian. Each kernel is compiled when it is first needed.

    Args:
        size, loop_gaps: The arm's.
    """

    def __init__(self, tree: Tree, limits: Limits, home: Array, size: float, loop_gaps: Any) -> None:
        n, self._limits, self._home = len(home), limits, home
        slides, places, turns, links = np.zeros(n, bool), np.zeros(n, bool), np.zeros(n, bool), np.zeros(n, int)
        for link in tree.links:
            slides[link.joint] |= link.slides
            links[link.joint] += 1
        index, point = tree.tool.link, tree.tool.origin
        while index != WORLD:  # the last joints do not place a tool that lies on their axes
            link = tree.links[index]
            places[link.joint], turns[link.joint] = places.any() or link.slides or point[:2].any(), True
            index, point = link.parent, link.origin + link.rotation @ point
        self._chain = KinematicChain(tree, size, np.where(slides, 0.1, 1.0), loop_gaps)
        in_loop = np.isin(range(n), loop_gaps.function.sparsity_jac(0, 0).get_col() if loop_gaps else [])
        self._placing, self._turning = ((each & (limits.torque > 0)) | in_loop for each in (places, turns))
        self._repeats = ~slides & (links == 1)  # a whole turn of these changes nothing
        self._solvers: dict[Any, InverseKinematics] = {}
        self._searches: dict[Match, tuple[Any, ...]] = {}

    def solver(self, match: Match = "position", free_axis: Array | None = None) -> InverseKinematics:
        """Return the solver that refines given guesses."""
        key = match, None if free_axis is None else free_axis.tobytes()
        if key not in self._solvers:
            movable = self._placing if match == "position" else self._turning
            self._solvers[key] = InverseKinematics(self._chain, match, movable, free_axis)
        return self._solvers[key]

    def ik(self, position: ArrayLike, orientation: ArrayLike | None, near: ArrayLike | None) -> Array | None:
        """See `Arm.ik`."""
        match: Match = "position" if orientation is None else "pose"
        goal = floats("position", position, 3)
        if orientation is not None:
            goal = goal + rotation_entries("orientation", orientation)
        q = self._home.copy() if near is None else np.array(floats("near", near, len(self._home)), float)
        search = self._searches.get(match) or self._searches.setdefault(match, self._search_for(match))
        error = _search(*search, np.array(goal, float), q, near is not None)
        return q if error * self._chain.size < _ROUNDING else None

    def _search_for(self, match: Match) -> tuple[Any, ...]:
        """Return the arguments of `_search` that never change."""
        solver, low, high = self.solver(match), self._limits.low, self._limits.high
        ends = np.where(np.isinf(low), self._home - np.pi, low), np.where(np.isinf(high), self._home + np.pi, high)
        guesses = np.random.default_rng(0).uniform(*ends, (_GUESSES, len(low)))
        settings = np.array([solver.settings((low, high), effort) for effort in (_HASTY, THOROUGH)])
        table = np.vstack([low, high, solver.movable, solver.movable & self._repeats, self._chain.unit, guesses])
        return solver.kernel.address, solver.kernel.lanes, settings, table

    @cached_property
    def _jacobian(self) -> Kernel:
        return _jacobian_kernel(self._chain)

    def jacobian(self, q: ArrayLike) -> Array:
        """See `Arm.jacobian`."""
        poses = np.asarray(q if np.ndim(q) > 1 else floats("q", q, len(self._home)))
        return self._jacobian(poses).reshape(*poses.shape[:-1], 6, -1)

    @cached_property
    def _gaps(self) -> Kernel:
        return _gaps_kernel(self._chain)

    def close_loops(self, poses: Array) -> Array:
        """Return `poses` (count, n), with the joints that have no motor moved so that the arm's loops are closed."""
        passive = self._limits.torque == 0
        for _ in range(12 if self._chain.loop_gaps else 0):  # Newton's method
            openings, jacobian = self._gaps(poses)
            poses = poses - np.matvec(np.linalg.pinv(jacobian * passive, rtol=1e-6), openings).clip(-0.5, 0.5)
        return poses


@jit(allocates=False)
def _keep_best(table: Array, near: Array, poses: Array, squared: Array, best: Array, merit: Array) -> None:
    """Put the solution among `poses` that is nearest in `best`, or without one the least miss, if that improves on it.

    `merit` holds the squared error of `best`, and its squared distance from `near`.
    """
    for i in range(len(poses)):
        error, distance = max(squared[i], SOLVED * SOLVED), 0.0
        if error > merit[0]:
            continue
        for j in range(len(near)):
            if table[3, j]:
                turns = np.rint((near[j] - poses[i, j]) / (2 * np.pi))
                turns = min(turns, np.floor((table[1, j] - poses[i, j]) / (2 * np.pi)))
                poses[i, j] += 2 * np.pi * max(turns, np.ceil((table[0, j] - poses[i, j]) / (2 * np.pi)))
            distance += ((poses[i, j] - near[j]) / table[4, j]) ** 2
        if error < merit[0] or distance < merit[1]:
            merit[0], merit[1] = error, distance
            for j in range(len(near)):
                best[j] = poses[i, j]


@jit
def _search(address: int, width: int, settings: Array, table: Array, goal: Array, q: Array, nearest: bool) -> float:
    """Replace `q` with a solution, the `nearest` or else the first that is found. Return its error, in arm lengths.

    The rows of `table` are the joints' low and high limits, whether they are movable, whether they repeat after a
    turn, their unit, and then the guesses. Those of `settings` are for haste, and for thoroughness.
    """
    n, near, goals, merit = len(q), q.copy(), goal.reshape(1, -1), np.full(2, 1e300)
    lanes, poses, squared = np.zeros((3 * n + 6 + len(goal), width)), np.empty((_BATCH, n)), np.empty(_BATCH)
    for batch in range(_GUESSES // _BATCH):
        for i in range(_BATCH):  # the first guesses lie ever farther from `near`
            k = batch * _BATCH + i
            share, squared[i] = min(1.0, k / (2 * _BATCH if nearest else 2)), np.inf
            for j in range(n):
                poses[i, j] = near[j] + share * table[2, j] * (table[5 + k, j] - near[j])
        descend(address, lanes, settings[0], goals, poses, squared, _BATCH if nearest else 1)
        _keep_best(table, near, poses, squared, q, merit)
        if merit[0] > SOLVED * SOLVED and batch & (batch + 1) == 0 and batch > 2:  # haste gives up near a singularity
            for j in range(n):
                poses[0, j] = q[j]
            descend(address, lanes, settings[1], goals, poses[:1], squared, 1)
            _keep_best(table, near, poses[:1], squared, q, merit)
        if merit[0] <= SOLVED * SOLVED and (not nearest or batch + 1 >= _COMPARED or merit[1] < _CLOSE * _CLOSE):
            break
    for _ in range(_SLIDES if nearest else 0):  # go part of the way toward `near`, and from there back to a solution
        before = merit[1]
        for i in range(4):
            for j in range(n):
                poses[i, j] = q[j] + 0.5**i * (near[j] - q[j]) / max(1.0, np.sqrt(before))
        descend(address, lanes, settings[0], goals, poses[:4], squared, 4)
        _keep_best(table, near, poses[:4], squared, q, merit)
        if merit[1] >= 0.999 * before:
            break
    return float(np.sqrt(merit[0]))
