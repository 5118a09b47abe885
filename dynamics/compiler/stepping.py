"""One time step on symbols: MuJoCo's `implicitfast`, with Coulomb friction and joint stops softened."""

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.compiler.equations import Symbols, inverse_dynamics, mass_matrix
from armloop.dynamics.compiler.ldl import solve
from armloop.dynamics.compiler.rollouts import clip
from armloop.dynamics.compiler.tree import Tree
from armloop.dynamics.robot import Actuators, Limits

# MuJoCo's default soft constraint: a joint that sticks loses its speed at this rate (1/s), and feels this
# share of the force that would hold it exactly.
_STICKING_RATE = 105.0
_STICKING_SHARE = 0.9
CREEP_RATE = _STICKING_RATE * _STICKING_SHARE / (1 - _STICKING_SHARE)
_SWEEPS = 2  # of Gauss-Seidel: each is unrolled into the kernel, and the second lets a joint feel those after it


def servo(
    x: Symbols,
    goal: Symbols,
    speed: Symbols,
    kp: Symbols,
    kd: Symbols,
    torque: Symbols,
    limit: Array,
    actuators: Actuators | None = None,
) -> tuple[Symbols, Symbols]:
    """Return the torque of a position loop inside the actuators, and its damping, for `advance`."""
    q, v = ca.vertsplit(x, len(limit))
    wanted = torque + kp * (goal - q) + kd * (speed - v)
    least, most = actuators.torque_range(limit, v) if actuators else (-limit, limit)
    given = ca.fmin(ca.fmax(wanted, least), most) if actuators and actuators.curve else clip(wanted, least, most)
    return given, kd * (given == wanted)


def advance(
    tree: Tree, x: Symbols, torque: Symbols, dt: Symbols, damping: Symbols = 0.0, stops: Limits | None = None
) -> Symbols:
    """Return the state `[q, v]` after `dt` seconds.

    Args:
        torque: The actuators' torque at the start of the step, N m, (n,).
        damping: How fast that torque falls with speed, N m s/rad. It is integrated implicitly.
        stops: The joints' ranges, to model their mechanical stops.
    """
    n = x.numel() // 2
    q, v = ca.vertsplit(x, n)
    inertia = mass_matrix(tree, q) + ca.diag(dt * (ca.SX(tree.damping) + damping))
    a = solve(inertia, torque - inverse_dynamics(tree, q, v, ca.SX.zeros(n)))
    friction = ca.SX(tree.friction) + ca.SX(tree.load_friction) * ca.fabs(torque)
    stopped = np.zeros(n, bool) if stops is None else np.isfinite(stops.low) & np.isfinite(stops.high)
    held = [j for j in range(n) if stopped[j] or not friction[j].is_zero()]
    if held:  # projected Gauss-Seidel on each joint's friction and stop
        response = solve(inertia, ca.densify(ca.SX.eye(n)))
        forces = ca.SX.zeros(n)
        for j in held * _SWEEPS:
            free, mass = a[j] - response[j, j] * forces[j], 1 / response[j, j]
            sticking = -_STICKING_SHARE * mass * (free + ca.fmin(_STICKING_RATE, 1 / dt) * v[j])
            force = 0 if friction[j].is_zero() else ca.fmin(ca.fmax(sticking, -friction[j]), friction[j])
            if stops is not None and stopped[j]:
                least, most = (mass * (((end[j] - q[j]) / dt - v[j]) / dt - free) for end in (stops.low, stops.high))
                force = ca.fmin(ca.fmax(force, least), most)
            a += response[:, j] * (force - forces[j])
            forces[j] = force
    v = v + dt * a
    return ca.vertcat(q + dt * v, v)
