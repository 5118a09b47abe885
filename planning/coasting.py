"""Where an arm goes if its host dies: each device keeps its last goal, and the arm swings on until that catches it."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.planning.collision import CollisionChecker
from armloop.planning.pacing import GENTLE_SPEED
from armloop.planning.trajectory import Trajectory, feed_forward

FAST = 1.25 * GENTLE_SPEED
"""rad/s at any joint from which a motion needs room. A gentle move stays below it, its tracking error included."""

SPARE, LEAST_SPARE = 0.15, 0.03
"""Room beyond the predicted coasting: this share of it, or this many rad if that is more. The emulated arms go up to
8% farther than predicted, and on short coasts up to 0.03 rad."""

_SIDEWAYS = 0.2  # of that share, kept beside the predicted way: an emulated tool strays from it by about 3%
_STEP, _STEPS = 0.004, 150  # s, and 0.6 s in all: a swing out and back on the softest springs of the OpenArm
_EVERY = 0.01  # s between the knots of a plan that are tried
_CREEP = 0.05  # rad/s below which Coulomb friction is taken as viscous, so that it can be integrated implicitly
_RESOLUTION = 0.02  # rad between poses checked for collisions: the tool moves by less than a finger's width
_BLOCK = 256  # instants simulated at once, which bounds the memory that a long motion takes


def is_fast(arm: Arm, v: Array) -> Array:
    """Return for each of the speeds (..., n) whether the arm needs room to coast."""
    return np.asarray((np.abs(v) > FAST * arm.unit).any(axis=-1))


def coast(arm: Arm, q: Array, v: Array, laws: Array) -> Array:
    """Return the poses (instants, steps, n) that follow the states `q`, `v` (instants, n).

    `laws` (instants, 5, n) are the goal, speed, kp, kd and torque that the devices are left with.
    """
    n, h, limits = arm.n, _STEP, arm.limits
    (goal, speed, kp, kd, push), poses = laws.swapaxes(0, 1), np.empty((len(q), _STEPS, n))
    for step in range(_STEPS):  # implicit in the springs and dampers, which are stiff on a light wrist
        wanted = push + kp * (goal - q) + kd * (speed - v)
        given = np.clip(wanted, *arm.robot.torque_range(v))
        linear = given == wanted
        friction = arm.tree.friction / np.maximum(np.abs(v), _CREEP)
        torque = given - (friction + h * kp * linear) * v
        damping = arm.tree.damping + friction + (kd + h * kp) * linear
        inertia = arm.mass_matrix(q).reshape(-1, n, n) + h * damping[:, :, None] * np.eye(n)
        bias = arm.inverse_dynamics(q, v, np.zeros_like(q))
        v = v + h * np.linalg.solve(inertia, (torque - bias)[:, :, None])[:, :, 0]
        free = q + h * v
        q = poses[:, step] = np.clip(free, limits.low, limits.high)
        v = v * (q == free)  # an end stop
    return poses


def lack_of_room(
    arm: Arm, checker: CollisionChecker, times: Array, q: Array, v: Array, laws: Array,
    delay: float = 0.0, spare: float = SPARE,
) -> str | None:  # fmt: skip
    """Return, in words, the first of these instants from which the arm would `coast` into something.

    Args:
        delay: From each instant to its law taking effect, s.
    """
    for first in range(0, len(times), _BLOCK):
        block = slice(first, first + _BLOCK)
        paths = coast(arm, q[block] + v[block] * delay, v[block], laws[block])
        for time, start, path in zip(times[block], q[block], paths, strict=True):
            if collision := _collision(checker, start, path, spare):
                return (
                    f"the computer or the cable failed at {time:.2f} s, the arm would coast on by up to "
                    f"{np.abs(path - start).max():.2f} rad, to where {collision}"
                )
    return None


def servos_lack_of_room(checker: CollisionChecker, motion: Trajectory, dt: float, spare: float = SPARE) -> str | None:
    """Return the `lack_of_room` of a planned motion on a bus of servos, at the control period `dt` (s)."""
    arm, knots = checker.arm, np.arange(0, len(motion.states) - 1, max(1, round(_EVERY / motion.step)))
    knots = knots[is_fast(arm, motion.v[knots])]
    if not (arm.actuators.bus_servos and len(knots)):
        return None
    torques = feed_forward(arm, motion.states, motion.step) if motion.torques is None else motion.torques
    q, v, ones = motion.q[knots], motion.v[knots], np.ones((len(knots), 1))
    laws = np.stack([q + v * dt / 2, 0 * v, ones * arm.actuators.kp, ones * arm.actuators.kd, torques[knots]], axis=1)
    return lack_of_room(arm, checker, motion.times[knots], q, v, laws, spare=spare)


def _collision(checker: CollisionChecker, start: Array, path: Array, spare: float) -> str | None:
    """Return what the arm meets on `path` (steps, n) from `start`, or within the spare room beyond and beside it."""
    if checker.clearance(start) <= 0:  # it is lifting off what it lay on
        return None
    limits, unit = checker.arm.limits, checker.arm.unit
    least = LEAST_SPARE * spare / SPARE
    onward = max(spare, least / max(np.abs((path - start) / unit).max(), least))
    beyond = np.clip(path + onward * (path - start), limits.low, limits.high)
    tool = checker.arm.tool_position(np.vstack([start, path]))
    beside = _SIDEWAYS * spare * np.maximum.accumulate(np.linalg.norm(tool[1:] - tool[0], axis=1))
    for poses, clearances in ((beyond, np.zeros(len(path))), (path, beside)):
        _, distinct = np.unique(np.round((poses - start) / unit / _RESOLUTION), axis=0, return_index=True)
        for k in np.sort(distinct):
            if collision := checker.collision(poses[k], within=clearances[k]):
                return collision
    return None


def too_little_room(what: str, lack: str) -> str:
    """Return the message that refuses a motion for its `lack_of_room`."""
    cause = f"There is too little room for {what} at this speed, so it was not started."
    return f"{cause} If {lack}. Slow it down, or make room."
