"""Joint positions that put the tool where it is wanted: damped least squares, with a guess in each lane of a kernel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.compiler import equations
from armloop.dynamics.compiler.kernel import Kernel, call
from armloop.dynamics.compiler.ldl import solve
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.tree import WORLD, Tree

Match = Literal["position", "tilt", "pose"]
"""What of a goal counts. For its "tilt", the tool may turn about a given axis of the world."""

SOLVED = 1e-7
"""Iterations end once the error is this share of the arm's length."""

_GOAL_SIZES = {"position": 3, "tilt": 12, "pose": 12}  # a position, and a rotation row by row
_TURN_WEIGHT = 0.42  # of the arm's length, for each radian: about what the forearm moves the tool by
_CLOSING_WEIGHT = 10.0  # a loop that comes apart is worse than a miss
_FIRST_DAMPING, _EASING, _STIFFENING = 0.2, 0.4, 20.0  # times the squared error; its factor after a good or a bad step
_LEAST_DAMPING = 1e-11  # keeps the equations solvable for an arm with fewer joints than the goal has numbers


@dataclass(frozen=True)
class KinematicChain:
    """All that inverse kinematics knows of an arm.

    Attributes:
        size: Its length, m.
        unit: What counts as a radian at each joint, (n,).
        loop_gaps: A Formula of the pose, which is zero when the arm's loops are closed; None without any.
    """

    tree: Tree
    size: float
    unit: Array
    loop_gaps: Any


@dataclass(frozen=True)
class Effort:
    """How a guess is pursued.

    Attributes:
        stride: The most that a joint moves in one iteration, rad.
        progress, patience: It is given up after so many iterations in a row that leave this share of the squared error.
    """

    stride: float
    progress: float
    patience: int
    iterations: int


THOROUGH = Effort(0.4, 1 - 1e-7, 8, 120)
"""Stays in the guess's configuration, and where the goal is out of reach, gets as near as it can."""


def tool_motion(tree: Tree, q: Any) -> tuple[Any, Any, Any]:
    """On symbols: the tool's position, its rotation, and the Jacobian (6, n) of its linear and angular velocity."""
    poses, jacobian, index = equations.link_poses(tree, q), ca.SX(6, q.numel()), tree.tool.link
    position = poses[index][0] + poses[index][1] @ ca.SX(tree.tool.origin)
    rotation = poses[index][1] @ ca.SX(tree.tool.rotation)
    while index != WORLD:
        link, origin, axis = tree.links[index], poses[index][0], poses[index][1][:, 2]
        twist = ca.vertcat(axis, ca.SX(3, 1)) if link.slides else ca.vertcat(ca.cross(axis, position - origin), axis)
        jacobian[:, link.joint] += link.multiplier * twist
        index = link.parent
    return position, rotation, jacobian


def openings(chain: KinematicChain) -> Any:
    """Return the CasADi function from a pose to the gaps in the arm's loops, and their Jacobian."""
    q = ca.SX.sym("q", len(chain.unit))
    return ca.Function("gaps", [q], [chain.loop_gaps(q), ca.jacobian(chain.loop_gaps(q), q)])


def _linearised(chain: KinematicChain, match: Match, q: Any, goal: Any, axis: Any) -> tuple[Any, Any, Any]:
    """On symbols: the motion that would meet `goal`, how the joints give it, and the squared error; in arm lengths."""
    position, rotation, jacobian = tool_motion(chain.tree, q)
    errors, rows = [(goal[:3] - position) / chain.size], [jacobian[:3, :] / chain.size]
    squared = ca.sumsqr(errors[0])
    if match != "position":
        wanted, turning = ca.reshape(goal[3:], 3, 3).T, jacobian[3:, :]
        if match == "tilt":
            upright = rotation @ (wanted.T @ axis)
            sine, half_sine_squared = ca.cross(upright, axis), ca.sumsqr(upright - axis) / 4
            turning -= axis @ (axis.T @ turning)
        else:
            sine = sum(ca.cross(rotation[:, i], wanted[:, i]) for i in range(3)) / 2
            half_sine_squared = ca.sumsqr(rotation - wanted) / 8
        # The error is 2 sin(angle / 2), the slope of 8 (1 - cos(angle / 2)). The sine alone fades toward half a turn.
        half_cosine = ca.sqrt(ca.fmax(1 - half_sine_squared, 1e-12))
        errors, rows = [*errors, _TURN_WEIGHT * sine / half_cosine], [*rows, _TURN_WEIGHT * turning]
        squared += _TURN_WEIGHT**2 * 8 * half_sine_squared / (1 + half_cosine)
    if chain.loop_gaps:
        gaps, opening = (_CLOSING_WEIGHT / chain.size * each for each in openings(chain)(q))
        errors, rows, squared = [*errors, -gaps], [*rows, opening], squared + ca.sumsqr(gaps)
    return ca.vertcat(*errors), ca.vertcat(*rows), squared


@remembered
def _linearisation_kernel(chain: KinematicChain, match: Match) -> Kernel:
    inputs = ca.SX.sym("q", len(chain.unit)), ca.SX.sym("goal", _GOAL_SIZES[match]), ca.SX.sym("axis", 3)
    return Kernel(ca.Function("linearised", inputs, _linearised(chain, match, *inputs)[1:]))


@remembered
def _step_kernel(chain: KinematicChain, match: Match) -> Kernel:
    """One iteration of Levenberg-Marquardt, which updates a lane's state in place. See `descend` for the layout."""
    n, unit = len(chain.unit), ca.SX(chain.unit)
    state, goal, settings = (
        ca.SX.sym("state", 3 * n + 5),
        ca.SX.sym("goal", _GOAL_SIZES[match]),
        ca.SX.sym("settings", 3 * n + 7),
    )
    trial, best, push = ca.vertsplit(state[: 3 * n], n)
    count, stalls, damping, least, _ = ca.vertsplit(state[3 * n :])
    low, high, movable = ca.vertsplit(settings[: 3 * n], n)
    axis, (stride, progress, patience, iterations) = settings[3 * n : -4], ca.vertsplit(settings[-4:])

    q = ca.if_else(movable, ca.fmin(ca.fmax(trial, low), high), trial)
    error, jacobian, squared = _linearised(chain, match, q, goal, axis)
    better = ca.logic_or(count == 0, squared <= least)
    stalls = ca.if_else(ca.logic_or(count == 0, squared < progress * least), 0, stalls + 1)
    damping = ca.if_else(count == 0, _FIRST_DAMPING, damping * ca.if_else(better, _EASING, _STIFFENING))
    best, least = ca.if_else(better, q, best), ca.if_else(better, squared, least)

    # A joint that the last step pushed against its limit is left out of this one.
    held = ca.logic_or(ca.logic_and(q <= low, push < 0), ca.logic_and(q >= high, push > 0))
    weights = movable * ca.logic_not(held) * unit**2
    normal = ca.triu2symm(ca.triu(ca.densify(jacobian @ ca.diag(weights) @ jacobian.T)))
    push = jacobian.T @ solve(normal + (damping * squared + _LEAST_DAMPING) * ca.SX.eye(error.numel()), error)
    step = weights * push
    step *= stride / ca.fmax(stride, ca.mmax(ca.fabs(step / unit)))
    done = ca.logic_or(least < SOLVED**2, ca.logic_or(stalls >= patience, count >= iterations))
    following = ca.vertcat(ca.if_else(better, q + step, best), best, push, count + 1, stalls, damping, least, done)
    return Kernel(ca.Function("ik_step", [state, goal, settings], [ca.densify(following)]), shared=1)


@jit(allocates=False)
def descend(
    address: int, lanes: Array, settings: Array, goals: Array, poses: Array, squared: Array, enough: int
) -> None:
    """Replace `poses` (count, n) with where they lead, and set their `squared` errors, until `enough` are solved.

    A column of `lanes` holds a trial pose, the best so far, each joint's last push, the count of iterations, three
    more numbers ending with the least squared error, whether it is done, the goal, and the index of its guess. A lane
    that is done takes the next guess. `goals` has one row, or one for each guess.
    """
    (count, n), taken, finished = poses.shape, 0, 0
    done = 3 * n + 4
    for lane in range(lanes.shape[1]):
        lanes[done, lane], lanes[-1, lane] = 1.0, -1.0
    while finished < count and enough > 0:
        for lane in range(lanes.shape[1]):
            if lanes[done, lane]:
                index, lanes[-1, lane] = int(lanes[-1, lane]), -1.0
                if index >= 0:
                    for j in range(n):
                        poses[index, j] = lanes[n + j, lane]
                    squared[index] = lanes[done - 1, lane]
                    finished, enough = finished + 1, enough - (squared[index] < SOLVED * SOLVED)
                if taken < count:
                    for j in range(n):
                        lanes[j, lane], lanes[2 * n + j, lane] = poses[taken, j], 0.0
                    for i in range(goals.shape[1]):
                        lanes[done + 1 + i, lane] = goals[taken % len(goals), i]
                    lanes[3 * n, lane], lanes[-1, lane], taken = 0.0, taken, taken + 1
        if finished < count and enough > 0:
            call(address, lanes, settings, lanes)


class InverseKinematics:
    """Solves for as much of the tool's pose as `match` says. `Kinematics.solver` makes them.

    Attributes:
        movable: For each joint, whether it has a motor and moves the tool, or is part of a closed loop.
        free_axis: What the tool may turn about if only its tilt counts: a unit vector in the world, (3,).
    """

    def __init__(self, chain: KinematicChain, match: Match, movable: Array, free_axis: Array | None = None) -> None:
        self.chain, self.match, self.movable, self.oriented = chain, match, movable, match != "position"
        self.free_axis = np.zeros(3) if free_axis is None else free_axis
        self.kernel = _step_kernel(chain, match)
        self.lanes_shape = 3 * len(movable) + 6 + _GOAL_SIZES[match], self.kernel.lanes

    @cached_property
    def _linearisation(self) -> Kernel:
        return _linearisation_kernel(self.chain, self.match)

    def goal(self, position: Array, rotation: Array | None = None) -> Array:
        """Return positions (..., 3), and rotations (..., 3, 3) if this solver is oriented, as goals for `solve`."""
        if rotation is None or not self.oriented:
            return position
        return np.concatenate([position, rotation.reshape(*position.shape[:-1], 9)], axis=-1)

    def errors(self, goals: Array, poses: Array) -> Array:
        """Return how far each of `poses` (count, n) leaves the tool from its goal, with turns counted in m too."""
        return self.chain.size * np.sqrt(self._linearisation(poses, goals, self.free_axis)[1][:, 0])

    def jacobian(self, q: Array) -> Array:
        """Return how each movable joint moves the tool at `q` (n,), with loops kept closed; m/rad, (3 or 6, n)."""
        jacobian = self._linearisation(q, self.goal(np.zeros(3), np.eye(3)), self.free_axis)[0]
        moves, opens = np.split(jacobian.reshape(-1, len(q)) * self.movable * self.chain.size, [3 + 3 * self.oriented])
        return moves - moves @ np.linalg.pinv(opens, rtol=1e-6) @ opens

    def settings(self, bounds: tuple[Array, Array], effort: Effort) -> Array:
        """Return what `descend` shares among its lanes."""
        return np.concatenate([*bounds, self.movable, self.free_axis, list(vars(effort).values())])

    def solve(self, goals: Array, guesses: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        """Return the poses (count, n) within `bounds` that `guesses` lead to, and their `errors`."""
        goals, poses = (np.array(each, float, order="C", ndmin=2) for each in (goals, guesses))
        lanes, squared = np.zeros(self.lanes_shape), np.empty(len(poses))
        descend(self.kernel.address, lanes, self.settings(bounds, THOROUGH), goals, poses, squared, len(poses))
        return poses, self.chain.size * np.sqrt(squared)
