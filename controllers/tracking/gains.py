"""Time-varying LQR gains along a motion, from one number: the bandwidth."""

import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.solvers.lqr import solve_lqr
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.derivatives import linearize
from armloop.dynamics.problem import System
from armloop.runtime.actuation import bandwidth

_BLOCK = 256  # knots whose derivatives are held at once, so that an hour of them fits in memory
_HOLDING = 5.0  # time constants of a hold, by when its gains have settled
_SATURATING = 0.2  # rad of error that cost as much as a motor's whole torque; chosen by trial


def feedback_design(arm: Arm, step: float, dt: float, omega: float | None) -> tuple[System, float]:
    """Return the system that the host's feedback acts on, any loop inside the devices included, and its bandwidth.

    That is `omega` (rad/s) if given. Devices with a loop of their own leave the host less to do, so it gets half.
    """
    if arm.actuators.kind == "torque":
        return arm.system(step, inputs="torque", friction=False), omega or bandwidth(dt)
    return arm.system(step, inputs="impedance", friction=False), omega or bandwidth(dt) / 2


def tracking_gains(system: System, states: Array, controls: Array, omega: float, final: Array | None = None) -> Array:
    """Return the gains (steps, n, 2n) along a motion, for `tracking_weights` and the cost-to-go `final` at its end.

    The last gains are those that hold the arm there afterward: gravity topples a small one faster than `omega`.
    """
    n, gains = system.nx // 2, np.empty((len(controls), system.nx // 2, system.nx))
    holding = max(round(_HOLDING / (omega * system.dt)), 1) if final is None else 1
    if final is None:  # a unit mass's, over an infinite horizon
        final = np.kron([[2 * omega, 1], [1, 2 / omega]], np.eye(n)) * omega**2 / system.dt
    for first in reversed(range(0, len(controls), _BLOCK)):
        part = slice(first, first + _BLOCK)
        A, B = linearize(system, states[:-1][part], controls[part])
        B = B[..., -n:]  # of an impedance drive's inputs, the torque
        Q, R = tracking_weights(B, system.dt, omega, system.high[-n:])
        regulator = solve_lqr(A, B, Q, R, steps=len(A), final=final)
        gains[part] = regulator.gain
        if part.stop >= len(controls):
            gains[-1] = solve_lqr(A[-1], B[-1], Q, R[-1], steps=holding, final=final).gain[0]
        final = regulator.cost_to_go[0]
    return gains


def tracking_weights(B: Array, dt: float, omega: float, limits: Array | None = None) -> tuple[Array, Array]:
    """Return Q and R that make errors die away at about `omega` (rad/s), critically damped, on any arm.

    Effort is measured by the acceleration that it causes, so light and heavy joints need no weights of their own.
    If a joint has no motor, feedback that saturates loses it for good, so effort then counts against the `limits` too.
    """
    n = B.shape[-1]
    accelerations = B[..., n:, :] / dt
    R = accelerations.mT @ accelerations
    unactuated = np.diagonal(R, axis1=-2, axis2=-1) == 0
    if limits is not None and not limits.all():
        R = R + np.diag((omega**2 * _SATURATING / np.where(limits > 0, limits, np.inf)) ** 2)
    return np.diag(np.repeat([omega**4, 2 * omega**2], n)), R + unactuated[..., None] * np.eye(n)
