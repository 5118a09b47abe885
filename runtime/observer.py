"""A momentum observer: the torque from outside the arm, and the weight of what it carries.

Between two readings, the change in momentum less the motors' impulse is the impulse of all that the model lacks.
A Kalman filter explains what it can of that by a payload and by errors in the model. The rest is external.
"""

from collections.abc import Sequence
from math import sqrt, tanh
from typing import Any, get_type_hints

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.compiler.callbacks import raise_failure
from armloop.dynamics.compiler.kernel import Kernel, call
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.limits import Envelope
from armloop.runtime.interface import State
from armloop.runtime.linkage_model import LinkageModel

_SMOOTHING = 0.02  # s: the filter's time constant. Shorter lets through the steps of a servo's speed reading
_NOISE_MEMORY = 0.1  # s over which the residual's roughness is averaged; a contact must rise faster to be seen
_CORRELATION = 0.05  # s for which an error in the model persists, so that readings within it count as one
_MEMORY = 10.0  # s after which what was learned counts 1/e as much, for friction that changes as gears warm
_LONGEST_GAP = 0.11  # s between two readings, beyond which their mean says little of the way between
_SLIDING = 0.05  # rad/s from which friction has its full size and a known sign; a servo reads no finer
_STILL = 4.0  # times that speed, below which a first reading counts as one at rest, and so weighs the payload at once
_SATURATED = 0.98  # of its limit, from which a motor counts as giving all that it has; readings are rounded
_WEAKEST = 0.1  # of an arm's strongest motor: a usual wrist's, for a light joint whose file states no torque limit
_BACKLASH = 0.01  # rad in a bus servo's gears, which its motor crosses against its own damping; half a degree
_AT_STOP = 0.02  # rad from the end of its range within which a joint may bear on its mechanical stop

# Standard deviations of what is learned, before any reading. Link masses from CAD are often a fifth off, and torque
# constants a tenth. Friction is a share of the torque limit: dry, and viscous at the speed limit.
_MASSES, _STRENGTH, _FRICTION = 0.2, 0.1, 0.05
_FLOOR, _MODEL_ERROR = 0.01, 0.05  # a reading's own error: these shares of the torque limit and of the model's torque
_WEIGHING = 0.1  # of the rated payload's square, by which the payload's variance grows each second while it is weighed
_LIGHT = 0.025  # of the rated payload: up to this none is reported, and from twice this all, so that noise is not

_PAYLOAD, _SCALE, _SHARED = 0, 1, 2  # places among the parameters; each joint's own three follow those that all share
_TERMS = 5  # parameters that act on one joint
_TORQUE, _LINKS, _PER_KG, _JACOBIAN = range(4)  # rows of the model's kernel; the Jacobian has three


class Residual:
    """The record of one joint, in N m unless stated. It is never instantiated."""

    limit: float  # the torque limit, or without one what brisk motion takes
    saturation: float  # from this torque on, the motor may be too weak to hold; 0 without a motor
    low: float  # rad: outside these the joint may be on its stop
    high: float
    sliding: float  # rad/s
    friction: float  # the model's
    load_friction: float
    damping: float  # N m s/rad
    back_emf: float  # the part of that which a servo's torque reading has lost already
    backlash_impulse: float  # N m s that take the motor across its backlash
    ripple: float  # N m s/rad: for its speed, how far a device's torque falls while a goal is held for a tick
    device_kd: float  # N m s/rad
    settles: float  # 1 if the device's loop responds within a tick, and 0 if it takes two or more
    end_share: float  # the weight of the later of two torque readings in their mean

    q: float  # the last reading
    v: float
    torque: float
    crossing: float  # what is left of `backlash_impulse` since the torque changed sign

    # Low-pass filtered, all alike.
    excess: float  # the motor's torque less the model's
    model: float  # the model's torque, without friction
    links: float  # the part of that which is proportional to the links' masses
    per_kg: float  # the torque that each kg of payload takes
    direction: float  # of the motion, from -1 to 1
    speed: float  # rad/s
    stuck: float  # from 0 while it slides, to 1 at rest, when friction may have any size and sign
    unseen: float  # by how much the torque that reached the link may differ from the readings

    external: float  # the torque from outside
    expected: float  # the model's torque with the payload
    deviation: float  # the standard deviation of `external` from what has yet to be learned
    doubt: float  # how much of `external` may be static friction, or `unseen`
    roughness: float  # the mean change in `external` from one reading to the next
    on_stop: bool  # the torque from outside pushes it away from a mechanical stop, and so may come from that


_DTYPE = np.dtype((np.record, np.dtype(list(get_type_hints(Residual).items()), align=True)))


@remembered
def _compile_model(arm: Mechanism) -> Kernel:
    """Return a kernel that takes `[q, v, a]`, and gives the rows `_TORQUE` to `_JACOBIAN`, (6, n)."""
    q, v, a = (ca.SX.sym(name, arm.n) for name in "qva")
    tree, torque, jacobian = arm.tree, arm.inverse_dynamics(q, v, a), ca.jacobian(arm.tool_position(q), q)
    links = torque - (tree.armature * a + tree.damping * v + tree.stiffness * q - tree.preload)
    per_kg = jacobian.T @ (jacobian @ a + ca.jtimes(jacobian @ v, q, v) - tree.gravity)
    rows = ca.densify(ca.horzcat(torque, links, per_kg, jacobian.T).T)
    return Kernel(ca.Function("residual", [q, v, a], [rows]), lanes=1)


@jit(allocates=False)
def _filter(
    joints: Sequence[Residual], model: int, x: Array, rows: Array, q: Array, v: Array, torque: Array, h: float
) -> None:
    """Take in readings `h` seconds after the last. With `h` 0, start afresh from an arm that does not accelerate."""
    n = len(joints)
    for j in range(n):
        joint = joints[j]
        if not h:
            joint.q, joint.v, joint.torque = q[j], v[j], torque[j]
        x[j], x[n + j], x[2 * n + j] = (q[j] + joint.q) / 2, (v[j] + joint.v) / 2, (v[j] - joint.v) / h if h else 0.0
    call(model, x, x, rows)
    share = h / (h + _SMOOTHING) if h else 1.0
    for j in range(n):
        joint = joints[j]
        motor = joint.torque + joint.end_share * (torque[j] - joint.torque)
        direction = (tanh(joint.v / joint.sliding) + tanh(v[j] / joint.sliding)) / 2
        friction = joint.friction + joint.load_friction * abs(motor)
        driving = motor + joint.back_emf * x[n + j] - friction * direction
        joint.excess += share * (driving - rows[_TORQUE, j] - joint.excess)
        joint.model += share * (rows[_TORQUE, j] - joint.model)
        joint.links += share * (rows[_LINKS, j] - joint.links)
        joint.per_kg += share * (rows[_PER_KG, j] - joint.per_kg)
        joint.direction += share * (direction - joint.direction)
        joint.speed += share * (x[n + j] - joint.speed)
        joint.stuck += share * (1 - abs(direction) - joint.stuck)
        # The torque changed at an unknown moment between the readings. If it changed sign, the motor spends its first
        # impulse on crossing the backlash, and the link feels none of that.
        if torque[j] * joint.torque <= 0:
            joint.crossing = joint.backlash_impulse
        lost = min(abs(motor), joint.crossing / h) if h else 0.0
        joint.crossing -= lost * h
        # A device is read at one point of its torque's sawtooth. The mean is learned, unless the limit clips it.
        ripple = joint.ripple * abs(v[j])
        clipped = min(max(abs(torque[j]) + ripple - joint.limit, 0.0), ripple) / 2
        # A loop that settles within a tick answers each new goal with a pulse, which is over when the torque is read.
        pulse = joint.settles * (ripple + joint.device_kd * abs(v[j] - joint.v))
        mistimed = joint.end_share * abs(torque[j] - joint.torque)  # if it changed just before the later reading
        joint.unseen += share * (mistimed + lost + clipped + pulse - joint.unseen)
        joint.q, joint.v, joint.torque = q[j], v[j], torque[j]


@jit(allocates=False)
def _innovation(joint: Residual, j: int, mean: Array, covariance: Array, cross: Array) -> tuple[float, float]:
    """Return the excess torque that the parameters leave unexplained at joint j, and the variance that they give it.

    `cross` gets its covariance with each parameter.
    """
    own = _SHARED + 3 * j
    places = _PAYLOAD, _SCALE, own, own + 1, own + 2
    regressor = joint.per_kg, joint.links, joint.direction, joint.speed, joint.expected - joint.damping * joint.speed
    innovation, variance = joint.excess, 0.0
    for i in range(len(mean)):
        cross[i] = 0.0
    for term in range(_TERMS):
        innovation -= regressor[term] * mean[places[term]]
        for i in range(len(mean)):
            cross[i] += regressor[term] * covariance[places[term], i]
    for term in range(_TERMS):
        variance += regressor[term] * cross[places[term]]
    return innovation, max(variance, 0.0)


@jit(allocates=False)
def _explain(joints: Sequence[Residual], mean: Array, covariance: Array, cross: Array, h: float) -> None:
    """Set each joint's external torque, and what is known of its error."""
    for j in range(len(joints)):
        joint, own = joints[j], _SHARED + 3 * j
        joint.expected = joint.model + mean[_PAYLOAD] * joint.per_kg
        innovation, variance = _innovation(joint, j, mean, covariance, cross)
        if h:
            joint.roughness += h / (h + _NOISE_MEMORY) * (abs(innovation + joint.external) - joint.roughness)
        friction = joint.friction + joint.load_friction * abs(joint.torque) + mean[own]
        joint.doubt = joint.unseen + joint.stuck * (abs(friction) + sqrt(covariance[own, own]))
        joint.external, joint.deviation = -innovation, sqrt(variance)
        joint.on_stop = joint.q <= joint.low if joint.external > 0 else joint.q >= joint.high


@jit(allocates=False)
def _learn(joints: Sequence[Residual], mean: Array, covariance: Array, prior: Array, cross: Array, h: float) -> None:
    """Update the parameters with a reading that stands for `h` seconds, one joint after another."""
    size = len(mean)
    for i in range(size):  # forgetting, which ends where nothing is known
        cross[i] = 1 + h / (2 * _MEMORY) * (covariance[i, i] < prior[i])
    for i in range(size):
        for k in range(size):
            covariance[i, k] *= cross[i] * cross[k]
    for j in range(len(joints)):
        joint = joints[j]
        if joint.low < joint.q < joint.high:
            innovation, variance = _innovation(joint, j, mean, covariance, cross)
            error = _FLOOR * joint.limit + _MODEL_ERROR * abs(joint.expected) + joint.doubt + joint.roughness
            weight = 1 / (variance + error**2 * max(_CORRELATION / h, 1.0))
            for i in range(size):
                mean[i] += cross[i] * innovation * weight
                for k in range(size):
                    covariance[i, k] -= cross[i] * cross[k] * weight
    # The likeliest parameters with a mass of at least 0. Clipping it alone would set the correlated ones adrift.
    shortfall = min(mean[_PAYLOAD], 0.0) / covariance[_PAYLOAD, _PAYLOAD]
    for i in range(size):
        mean[i] -= covariance[i, _PAYLOAD] * shortfall


@jit(allocates=False)
def _report(joints: Sequence[Residual], rows: Array, payload: float, out: Array) -> None:
    """Fill `Observer.outputs`. The force at the tool is the one that best explains the torques, each by its limit."""
    n = len(joints)
    xx = xy = xz = yy = yz = zz = fx = fy = fz = 0.0
    for j in range(n):
        joint = joints[j]
        x, y, z = rows[_JACOBIAN, j], rows[_JACOBIAN + 1, j], rows[_JACOBIAN + 2, j]
        out[j], out[n + 4 + j], out[2 * n + 4 + j], out[3 * n + 4 + j] = joint.external, x, y, z
        x, y, z, torque = x / joint.limit, y / joint.limit, z / joint.limit, joint.external / joint.limit
        xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        fx, fy, fz = fx + x * torque, fy + y * torque, fz + z * torque
    ridge = 1e-4 * (xx + yy + zz) + 1e-30  # a direction that no joint feels gets no force
    xx, yy, zz = xx + ridge, yy + ridge, zz + ridge
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy  # cofactors
    d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    determinant = xx * a + xy * b + xz * c
    out[n], out[n + 1] = (a * fx + b * fy + c * fz) / determinant, (b * fx + d * fy + e * fz) / determinant
    out[n + 2], out[n + 3] = (c * fx + e * fy + f * fz) / determinant, payload


@jit(allocates=False)
def _observe(
    joints: Sequence[Residual], model: int, x: Array, rows: Array, belief: Array, out: Array,
    q: Array, v: Array, torque: Array, age: Array, h: float, learns: bool, weighs: bool,
) -> bool:  # fmt: skip
    """Do the work of `Observer.update`. Return whether all readings were fresh, and so were used."""
    moves = False
    for j in range(len(joints)):
        if age[j] != 0 or not abs(q[j] + v[j] + torque[j]) < 1e9:
            return False
        moves |= abs(v[j]) > _STILL * joints[j].sliding or abs(torque[j]) >= joints[j].saturation  # or is about to
    if h > _LONGEST_GAP or (moves and not h):  # the next readings count from these
        for j in range(len(joints)):
            joints[j].q, joints[j].v, joints[j].torque = q[j], v[j], torque[j]
        return True
    mean, prior, cross, covariance = belief[0], belief[1], belief[2], belief[3:]
    _filter(joints, model, x, rows, q, v, torque, h)
    if weighs and covariance[_PAYLOAD, _PAYLOAD] < prior[_PAYLOAD]:
        covariance[_PAYLOAD, _PAYLOAD] += prior[_PAYLOAD] * (_WEIGHING * h if h else 1.0)
    _explain(joints, mean, covariance, cross, h)
    if learns:
        _learn(joints, mean, covariance, prior, cross, h or _CORRELATION)
    sure = mean[_PAYLOAD] - sqrt(covariance[_PAYLOAD, _PAYLOAD])
    significance = min(max(sure / (_LIGHT * sqrt(prior[_PAYLOAD])) - 1, 0.0), 1.0)
    _report(joints, rows, significance * mean[_PAYLOAD], out)
    return True


class Observer:
    """Finds external torque from the measured positions, speeds and torques alone, so a delay does not mislead it.

    It learns a point mass at the tool, a scale of the links' masses, and each joint's friction and strength.

    Attributes:
        joints: A `Residual` record for each joint.
        outputs: The signals `armloop.runtime.tick.OBSERVED`, end to end.
    """

    def __init__(self, arm: Arm, envelope: Envelope, dt: float) -> None:
        n, tree, actuators = arm.n, arm.tree, arm.actuators
        self._n, self._gravity = n, tree.gravity
        self._x, self._rows, self._out = np.zeros(3 * n), np.zeros((6, n)), np.zeros(4 * n + 4)
        self.outputs = self._out[: n + 4]
        joints: Any = np.zeros(n, _DTYPE)
        limit = np.where(arm.limits.torque > 0, envelope.overdrive / 2, envelope.usual_torque)
        limit = np.where(np.isinf(arm.limits.torque), np.maximum(limit, _WEAKEST * limit.max()), limit)
        joints["limit"], joints["sliding"] = limit, _SLIDING * envelope.unit
        joints["low"], joints["high"] = (
            arm.limits.low + _AT_STOP * envelope.unit,
            arm.limits.high - _AT_STOP * envelope.unit,
        )
        joints["saturation"] = _SATURATED * arm.limits.torque
        joints["friction"], joints["load_friction"] = tree.friction, tree.load_friction
        joints["damping"], joints["backlash_impulse"] = tree.damping, tree.damping * _BACKLASH * actuators.bus_servos
        joints["back_emf"] = arm.robot.curve.back_emf
        has_loop = actuators.kind != "torque"
        joints["end_share"] = 0.5 if has_loop else 1.0  # a torque is held from one tick to the next
        joints["ripple"], joints["device_kd"] = has_loop * actuators.kp * dt, has_loop * actuators.kd
        joints["settles"] = np.clip(2 * joints["device_kd"] * dt / arm.inertias - 1, 0, 1)
        self.joints = joints
        self._linkage = LinkageModel(arm, joints["torque"]) if arm.beyond_equations else None
        self._model = self._linkage.address if self._linkage else _compile_model(arm.mechanism).address

        # A device's torque is read at one point of the sawtooth that a goal held for a tick gives it. It looks viscous.
        viscous = (
            _FRICTION * limit / arm.limits.speed + joints["ripple"] / 2 + np.abs(tree.damping - joints["back_emf"])
        )
        dry = _FRICTION * limit + tree.friction / 2 + (self._linkage.hidden_friction if self._linkage else 0.0)
        own = np.column_stack([dry, viscous, np.full(n, _STRENGTH)])
        prior = np.square(np.r_[arm.rated_payload, _MASSES, own.ravel()]) + 1e-12
        self._belief = np.vstack([0 * prior, prior, 0 * prior, np.diag(prior)])  # mean, prior, scratch, covariance
        self._time: float | None = None
        self._held = 0.0

    def restart(self) -> None:
        """Keep what was learned, but take the next reading as the first: time has passed unseen."""
        self._time = None

    def skip(self, measured: State) -> None:
        """Observe nothing in these readings, but count the next from them."""
        self.joints["q"], self.joints["v"], self.joints["torque"] = measured.q, measured.v, measured.torque
        self._time = measured.time

    def carry(self, mass: float) -> None:
        """Take note that the hand now holds an object of this mass (kg), or with 0, none. It need not be weighed."""
        mean, self._held, change = self._belief[0], mass, mass - self._held
        mean[_PAYLOAD] = max(mean[_PAYLOAD] + change, 0.0)

    def distrust(self) -> None:
        """Count what was learned as no more than a first guess."""
        self._belief[3:] = np.diag(self._belief[1])

    def update(self, measured: State, learns: bool, weighs: bool) -> None:
        """Take in a tick's readings. If any is not fresh, all stays as it was.

        Args:
            learns: Nothing is thought to touch the arm.
            weighs: The payload may be changing.
        """
        h = 0.0 if self._time is None else float(measured.time - self._time)
        if _observe(
            self.joints, self._model, self._x, self._rows, self._belief, self._out,
            measured.q, measured.v, measured.torque, measured.age, h, learns, weighs,
        ):  # fmt: skip
            self._time = measured.time
        if self._held:
            self.outputs[-1] = max(self.outputs[-1], self._held)
        raise_failure()

    @property
    def mass_ratio(self) -> tuple[float, float]:
        """The links' weight as it is felt over the model's, and the standard deviation of that."""
        # Heavy links and a weak motor feel alike, so only the sum of the two is well known.
        strength = _SHARED + 3 * int(np.abs(self.joints["links"] / self.joints["limit"]).argmax()) + 2
        mean, covariance = self._belief[0], self._belief[3:]
        variance = covariance[_SCALE, _SCALE] + 2 * covariance[_SCALE, strength] + covariance[strength, strength]
        return 1 + mean[_SCALE] + mean[strength], sqrt(variance)

    def annotate(self, state: State) -> None:
        """Put copies of the latest outputs in `state`."""
        n, out = self._n, self._out.copy()
        state.external_torque, state.external_force = out[:n], out[n : n + 3]
        state.payload, state.tool_jacobian = out.item(n + 3), out[n + 4 :].reshape(3, n)

    def inertia(self) -> Array:
        """Return what the reported payload adds to the mass matrix, kg m², (n, n)."""
        jacobian = self._rows[_JACOBIAN:]
        return np.asarray(self._out[self._n + 3] * jacobian.T @ jacobian)

    def corrections(self) -> Array:
        """Return what was learned of the load, beyond the reported payload, and of dry friction; N m, (2, n)."""
        joints, mean = self.joints, self._belief[0]
        load = (mean[_PAYLOAD] - self._out[self._n + 3]) * joints["per_kg"] + mean[_SCALE] * joints["links"]
        return np.array(
            [
                load + mean[_SHARED + 2 :: 3] * joints["expected"],
                np.maximum(mean[_SHARED::3] - np.sqrt(np.diag(self._belief[3:])[_SHARED::3]), 0.0),
            ]
        )

    def steady_load(self, holding: Array) -> Array:
        """Return what else was learned of the load at rest, where the model and the reported payload need `holding`."""
        mean, per_kg = self._belief[0], self._gravity @ self._rows[_JACOBIAN:]
        weight, reported = mean[_PAYLOAD] * per_kg, self._out[self._n + 3] * per_kg
        links, strength = holding + reported, mean[_SHARED + 2 :: 3]
        return np.asarray(weight - reported - mean[_SCALE] * links - strength * (links - weight))
