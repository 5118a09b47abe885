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
from armloop.dynamics.robot import Limits, joint_units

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
        self._chain = KinematicChain(tree, size, joint_units(slides), loop_gaps)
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
        *fixed, shape = self._searches.get(match) or self._searches.setdefault(match, self._search_for(match))
        room = np.zeros(shape), np.empty((_BATCH + 2, len(q))), np.zeros(_BATCH + 2)  # anew, for any thread
        error = _search(*fixed, *room, np.array((goal,), float), q, near is not None)
        return q if error * self._chain.size < _ROUNDING else None

    def _search_for(self, match: Match) -> tuple[Any, ...]:
        """Return the arguments of `_search` that never change, and the shape of its `lanes`."""
        solver, low, high = self.solver(match), self._limits.low, self._limits.high
        ends = np.where(np.isinf(low), self._home - np.pi, low), np.where(np.isinf(high), self._home + np.pi, high)
        guesses = np.random.default_rng(0).uniform(*ends, (_GUESSES, len(low)))
        settings = np.array([solver.settings((low, high), effort) for effort in (_HASTY, THOROUGH)])
        table = np.vstack([low, high, solver.movable, solver.movable & self._repeats, self._chain.unit, guesses])
        return solver.kernel.address, settings, table, solver.lanes_shape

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


@jit(allocates=False)
def _search(
    address: int, settings: Array, table: Array, lanes: Array, room: Array, scores: Array, goals: Array, q: Array,
    nearest: bool,
) -> float:  # fmt: skip
    """Replace `q` with a solution, the `nearest` or else the first that is found. Return its error, in arm lengths.

    The rows of `table` are the joints' low and high limits, whether they are movable, whether they repeat after a
    turn, their unit, and then the guesses. Those of `settings` are for haste, and for thoroughness. `lanes` is for
    `descend`, and `room` (_BATCH + 2, n) holds a batch of poses, the first `q` and the one before the last slide.
    `scores` (_BATCH + 2,) holds the batch's squared errors, and the merit of `q`.
    """
    n, near, former, squared, merit = len(q), room[_BATCH], room[_BATCH + 1], scores[:_BATCH], scores[_BATCH:]
    merit[0], batch, slides, polished = np.inf, 0, 0, False
    for j in range(n):
        near[j] = q[j]
    while True:
        solved, distance = merit[0] <= SOLVED * SOLVED, merit[1]
        enough = batch == _GUESSES // _BATCH or (solved and (batch >= _COMPARED or distance < _CLOSE * _CLOSE))
        if (solved or enough) and not nearest:
            break
        # Haste gives up near a singularity, so the least miss is pursued after 4, 8, 16 and so on batches.
        polished = not (solved or polished or enough) and batch >= 4 and batch & (batch - 1) == 0
        count = 1 if polished else 4 if enough else _BATCH
        for i in range(count):
            k, squared[i] = batch * _BATCH + i, np.inf
            for j in range(n):
                if polished:
                    room[i, j] = q[j]
                elif not enough:  # the first guesses lie ever farther from `near`
                    share = min(1.0, k / (2 * _BATCH if nearest else 2))
                    room[i, j] = near[j] + share * table[2, j] * (table[5 + k, j] - near[j])
                elif i < 2 or not slides:  # part of the way to `near`, and from there back to a solution
                    room[i, j] = q[j] + (near[j] - q[j]) / ((1 + 2 * i) * max(1.0, np.sqrt(distance)))
                else:  # or on along the last slide
                    room[i, j] = q[j] + (2 * i - 3) * (q[j] - former[j])
        for j in range(n):
            former[j] = q[j]
        descend(address, lanes, settings[int(polished)], goals, room[:count], squared, count if nearest else 1)
        _keep_best(table, near, room[:count], squared, q, merit)
        batch, slides = batch + (count == _BATCH), slides + enough
        if enough and (slides == _SLIDES or merit[1] >= 0.9999 * distance):
            break
    return float(np.sqrt(merit[0]))
