"""Move so as to reveal the arm's dynamics, for `armloop identify`."""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import progress
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler import equations
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.parameters import ModelParameters
from armloop.planning.collision import CollisionChecker
from armloop.planning.timing import minimum_jerk, profile
from armloop.planning.trajectory import Trajectory
from armloop.planning.validation import heaviest_payload
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import ExciteOptions

_LEG = 3.0  # s: most of a period of the slowest sines
_SETTLING = 0.3  # s of standing still at the end
_CANDIDATES = 24  # for each leg; more reveal a little more, and take as much longer to draw
# Slow, wide sines reveal gravity and friction; quick, small ones reveal inertia and delay.
_WAVES = np.array([[0.25, 0.6], [0.6, 1.5], [1.5, 3.0], [3.0, 6.0]])  # Hz: a sine from each band, for each joint
_AMPLITUDES = np.array([0.5, 0.15, 0.03, 0.008])  # rad, so that each band gives a similar acceleration
# The model is not yet to be trusted, so the motion leaves room: in rad, in arm lengths, and as shares of each limit.
_END_ROOM, _CLEARANCE, _SPEED_SHARE, _TORQUE_SHARE = 0.15, 0.1, 0.5, 0.45
_SOFT_RANGE = 0.3  # rad: less than the tracking error that stops a run
_UNKNOWN_DELAY = 0.015  # s allowed for a bus that has not been identified yet: one or two of its ticks
_SAMPLED = 5  # every so many knots count toward a candidate's information; neighbours tell much the same


class Excite(GuidedTask):
    """A chain of legs from rest to rest, each a move with sines on top, that ends where it began.

    Each leg is the one, of many random ones within the limits and clear of collisions, that most raises the
    determinant of the information about the parameters (a greedy D-optimal design). See `ExciteOptions`.

    Attributes:
        information: The logarithm of that determinant, in the end.
    """

    uncertain = True

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self._given = validate(ExciteOptions, options, "task")
        super().__init__(arm, dt, None)
        if not arm.limits.torque.all():
            raise InputError("excite needs a motor at every joint. Record another task for `armloop identify`.")
        self.start, self.duration, unit = self.pose("start", given.start), given.duration, self.envelope.unit
        room = np.minimum(_END_ROOM * unit, (arm.limits.high - arm.limits.low) / 5)
        reach = unit * np.where(_is_soft(arm), min(given.range, _SOFT_RANGE), given.range)
        self._low = np.clip(arm.limits.low + room, self.start - reach, self.start)
        self._high = np.clip(arm.limits.high - room, self.start, self.start + reach)
        checkers = self.checker, CollisionChecker(arm, _CLEARANCE)
        self._clearances = {each: min(each.margin / 2, 0.9 * each.clearance(self.start)) for each in checkers}
        self._sensitivity, size = _sensitivity(arm)
        self._fisher, self._random = np.eye(size), np.random.default_rng(given.seed)
        moving = self.steps - round(_SETTLING / self.step)
        count = max(1, round(moving * self.step / _LEG))
        legs = [self.start[None]]
        with progress("Designing the motion", count) as show:
            for index, knots in enumerate(np.diff(np.linspace(0, moving, count + 1).astype(int))):
                legs.append(self._leg(legs[-1][-1], knots, index == count - 1)[1:])
                show(index + 1)
        poses = np.vstack(legs).take(range(self.steps + 1), axis=0, mode="clip")
        if (np.ptp(poses, axis=0) < 1e-3 * unit).all():
            raise InputError("The arm has no room or no torque to spare at task.start. Start from another pose.")
        self.information = float(np.linalg.slogdet(self._fisher)[1])
        self.guide(poses, np.zeros(len(poses)))

    def heaviest_payload(self, motion: Trajectory) -> float:
        """Its sines are as large as the limits allow without a load."""
        return heaviest_payload(self.arm, motion)

    def _leg(self, here: Array, knots: int, last: bool) -> Array:
        """Return the best poses (knots + 1, n) from `here`. From its end, the way to the start is clear."""
        times = np.arange(knots + 1) * self.step
        for amplitude in 0.6 ** np.arange(8):
            drawn = [self._candidate(here, times, amplitude, last) for _ in range(_CANDIDATES)]
            candidates = [poses for poses in drawn if poses is not None]
            gains = [self._information(poses) for poses in candidates]
            for index in np.argsort([-np.linalg.slogdet(self._fisher + gain)[1] for gain in gains]):
                poses = candidates[index]
                if self._is_clear(poses[::2]) and (last or self._can_return(poses[-1], times)):
                    self._fisher += gains[index]
                    return poses
        return minimum_jerk([here, self.start if last else here], times[-1:], times)

    def _candidate(self, here: Array, times: Array, amplitude: float, last: bool) -> Array | None:
        """Return a random leg, with its sines as large as the limits allow, or None if they allow none."""
        random, n = self._random, self.arm.n
        end = self.start if last else here + amplitude * (random.uniform(self._low, self._high) - here)
        move = minimum_jerk([here, end], times[-1:], times)
        rates = 2 * np.pi * random.uniform(_WAVES[:, 0], _WAVES[:, 1], (n, len(_WAVES))).clip(max=0.08 / self.step)
        sines = np.sin(times[:, None, None] * rates + random.uniform(0, 2 * np.pi, rates.shape))
        ramp = np.clip(np.minimum(times, times[-1] - times) / 0.6, 0, 1)[:, None]
        waves = profile(ramp)[0] * (sines @ _AMPLITUDES) * self.envelope.unit
        scale = np.full(n, amplitude)
        for attempt in range(12):
            poses = move + scale * waves
            beyond, overloaded = self._excess(poses)
            if not (beyond | overloaded).any():
                return poses
            scale *= np.where(beyond | overloaded | (attempt > 3 and overloaded.any()), 0.7, 1.0)
        return None

    def _motion(self, poses: Array) -> tuple[Array, Array, Array]:
        speeds = np.gradient(poses, self.step, axis=0)
        return poses, speeds, np.gradient(speeds, self.step, axis=0)

    def _excess(self, poses: Array) -> tuple[Array, Array]:
        """Return which joints go too far or too fast, and which take too much torque; (n,) each."""
        arm, envelope, (q, v, a) = self.arm, self.envelope, self._motion(poses)
        ahead = np.where(v > 0, envelope.high - q, q - envelope.low).clip(0)
        fastest = _SPEED_SHARE * np.minimum(envelope.speed, np.sqrt(2 * envelope.braking * ahead))
        fastest = np.minimum(fastest, self._given.speed * envelope.unit)
        if arm.actuators.kind != "torque":  # an unknown delay stretches a stiff loop by the distance covered in it
            fastest = np.minimum(fastest, arm.limits.torque / (arm.actuators.kp * _UNKNOWN_DELAY))
        beyond = (q < self._low - 1e-9) | (q > self._high + 1e-9) | (np.abs(v) > fastest + 1e-9)
        holding, limit = arm.holding_torque(q), arm.limits.torque
        steady = np.maximum(0.6 * limit, np.abs(arm.holding_torque(self.start)) + 0.05 * limit)
        spare = _TORQUE_SHARE * (limit - np.abs(holding))
        overloaded = (np.abs(holding) > steady) | (np.abs(arm.inverse_dynamics(q, v, a) - holding) > spare)
        return beyond.any(axis=0), overloaded.any(axis=0)

    def _is_clear(self, poses: Array) -> bool:
        return all(checker.all_clear(poses, clearance) for checker, clearance in self._clearances.items())

    def _can_return(self, pose: Array, times: Array) -> bool:
        poses = minimum_jerk([pose, self.start], times[-1:], times)
        return not np.any(self._excess(poses)) and self._is_clear(poses[::5])

    def _information(self, poses: Array) -> Array:
        rows = self._sensitivity(*(part[::_SAMPLED] for part in self._motion(poses)), np.zeros(len(self._fisher)))
        rows = rows.reshape(-1, len(self._fisher))
        return rows.T @ rows

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_rad` is the joints' root-mean-square distance from the motion, which need not be small."""
        assert self.reference is not None
        errors = history.at(self.times, history.q) - self.reference[:, : self.arm.n]
        counted = self.times <= history.time[-1]
        return {"error_rad": float(np.sqrt(np.mean(errors[counted] ** 2)))} | super().metrics(history)


def _is_soft(arm: Arm) -> Array:
    """Return which joints are so light that the host's feedback may be too soft to overcome their friction."""
    friction = 0.02 * np.where(np.isfinite(arm.limits.torque), arm.limits.torque, 0.0)
    return (arm.actuators.kind == "torque") & (30.0**2 * arm.inertias * _SOFT_RANGE < friction)


def _sensitivity(arm: Arm) -> tuple[Kernel, int]:
    """Return a kernel for how the torques, in units of their noise, change with each parameter; and their count."""
    parameters = ModelParameters(arm)
    q, v, a, z = (ca.SX.sym("input", size) for size in (arm.n, arm.n, arm.n, len(parameters.entries)))
    tree = parameters.tree(parameters.physical(z))
    torque = equations.inverse_dynamics(tree, q, v, a) + tree.friction * ca.sign(v)
    noise = 0.1 * parameters.spreads[parameters.places("friction")]
    return Kernel(ca.Function("torque", [q, v, a, z], [torque / noise]), _jacobian_at_zero), z.numel()


def _jacobian_at_zero(function: Any) -> Any:
    *_, z = inputs = function.sx_in()
    jacobian = ca.substitute(ca.jacobian(function(*inputs), z), z, ca.SX.zeros(z.numel()))
    return ca.Function("jacobian", inputs, [jacobian])
