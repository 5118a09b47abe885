"""The monitor of collisions, jams and overload. It runs the observer, and tells it when to learn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import Envelope
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning.collision import CollisionChecker
from armloop.runtime.actuation import drive
from armloop.runtime.interface import State
from armloop.runtime.observer import Observer, Residual
from armloop.runtime.safety.settings import (
    DEVIATIONS,
    GRIP_CHANGE,
    LIFT_OFF,
    NO_SENSORS_SECONDS,
    OVERLOAD_FACTOR,
    PRESSING_SECONDS,
    ROUGHNESS_FACTOR,
    STEADY_LAG,
    STEADY_ROUGHNESS_FACTOR,
    STEADY_SHARE,
    STEADY_SMOOTHING,
    TOUCHING,
    WEIGHING_SECONDS,
)
from armloop.runtime.safety.spec import SafetySpec

_SUSPECT = "A joint's direction, zero or id may be wrong: `armloop calibrate --tour` checks them."


@jit(allocates=False)
def _compare(joints: Sequence[Residual], least: Array, model_share: float, ratios: Array) -> float:
    """Fill `ratios` with each joint's external torque over its threshold, and return the greatest."""
    worst = 0.0
    for j in range(len(joints)):
        joint = joints[j]
        threshold = least[j] + model_share * abs(joint.expected) + joint.doubt
        threshold += DEVIATIONS * joint.deviation + ROUGHNESS_FACTOR * joint.roughness
        ratios[j] = 0.0 if joint.on_stop else abs(joint.external) / threshold
        worst = max(worst, ratios[j])
    return worst


@jit(allocates=False)
def _compare_steady(
    joints: Sequence[Residual], least: Array, model_share: float, h: float, memory: Array, ratios: Array
) -> float:
    """Raise `ratios` to those of a smoother residual over a lower threshold, and return the greatest.

    A soft servo builds up force slowly, so waiting for the usual threshold takes long. And the jolt of the contact
    itself raises that threshold, which here counts only as it was before. `memory` (3, n) holds the filters.
    """
    worst, quick, slow = 0.0, h / (h + STEADY_SMOOTHING), h / (h + STEADY_LAG)
    for j in range(len(joints)):
        joint = joints[j]
        load = abs(joint.expected - joint.back_emf * joint.speed)
        noise = DEVIATIONS * joint.deviation + STEADY_ROUGHNESS_FACTOR * joint.roughness
        memory[0, j] += quick * (joint.external - memory[0, j])
        memory[1, j] += quick * (model_share * load + joint.doubt - memory[1, j])
        memory[2, j] += slow * (noise - memory[2, j])
        if not joint.on_stop:
            ratios[j] = max(ratios[j], abs(memory[0, j]) / (least[j] + memory[1, j] + min(noise, memory[2, j])))
        worst = max(worst, ratios[j])
    return worst


@jit(allocates=False)
def _straining_joint(joints: Sequence[Residual], share: float) -> int:
    """Return a joint whose motor gives `share` of its limit more than its load and its friction take, or -1."""
    for j in range(len(joints)):
        joint = joints[j]
        shaft = joint.excess + joint.model - joint.back_emf * joint.speed
        load = abs(joint.expected - joint.damping * joint.speed) + abs((joint.damping - joint.back_emf) * joint.speed)
        if abs(shaft) > load + joint.doubt + share * joint.limit:
            return j
    return -1


@jit(allocates=False)
def _is_near(q: Array, poses: Array, reach: Array) -> bool:
    """Return whether every joint is within its `reach` of one of the `poses` (count, n)."""
    for k in range(len(poses)):
        near = True
        for j in range(len(q)):
            near &= abs(q[j] - poses[k, j]) < reach[j]
        if near:
            return True
    return False


class ContactMonitor:
    """Watches the external torque. Its thresholds grow with what the model may be getting wrong at that moment.

    Attributes:
        alarm: Why the arm must stop, as of the last reading.
        wary: The calibration is unproven, so the motors may give little more than the load takes, and that load
            must be about the model's.
        lying: The arm is near where it was found close to something, or near such a `rest` pose.
        touching: Something seems to push on the arm, whether or not it may.
    """

    def __init__(self, arm: Arm, envelope: Envelope, dt: float, spec: SafetySpec, state: State) -> None:
        self.observer = Observer(arm, envelope, dt)
        self._arm, self._spec, self._checker = arm, spec, CollisionChecker(arm)
        self._has_sensors = self.wary = False
        self._silent_for = 0.0
        # A joint without a motor cannot press.
        self._least = np.where(arm.limits.torque > 0, spec.contact_torque * self.observer.joints["limit"], np.inf)
        # Beside one that swings freely, a motor's torque is the small difference of large, uncertain ones.
        self._centrifugal_error = None
        if envelope.swings_freely.any():
            self._centrifugal_error = (
                spec.model_error * np.abs(arm.mass_matrix(arm.home)).reshape(arm.n, arm.n) * ~arm.slides
            )
        self._ratios, self._lift_off = np.zeros(arm.n), LIFT_OFF * envelope.unit
        self._steady_least, self._steady = STEADY_SHARE * self._least, np.zeros((3, arm.n))
        self._allowed: list[int] = []
        self._leaving: list[int] = []
        self._heaviest = OVERLOAD_FACTOR * arm.rated_payload
        self.reset(state)
        unread = replace(state, age=np.ones(arm.n))  # compiles, and observes nothing
        self.observer.update(unread, False, False)
        _compare(self.observer.joints, self._least, 1.0, self._ratios)
        if arm.actuators.bus_servos:
            _compare_steady(self.observer.joints, self._least, 1.0, 0.0, self._steady, self._ratios)
        _straining_joint(self.observer.joints, 1.0)
        _is_near(state.q, self._lying_poses, self._lift_off)

    def reset(self, state: State) -> None:
        """Start to watch an arm that has just been taken hold of. Its payload may have changed meanwhile."""
        self.observer.restart()
        self.alarm: str | None = None
        self._expected: Array | None = None
        self.touching = self._declared = self.lying = False
        self._weighs_until, self._free_at = state.time + WEIGHING_SECONDS, state.time
        self._time = state.time
        self._steady[0], self._steady[1:] = 0.0, self.observer.joints["limit"]  # it counts once it has settled
        poses = np.array([state.q, self._arm.robot.rest])
        self._lying_poses = poses[[self._checker.clearance(q) < self._checker.margin for q in poses]]
        self._grip, self._gripped_at = state.command.grip or 0.0, poses[:0]

    def allow(self, names: Sequence[str]) -> None:
        """Excuse external torque while the model has the arm near these parts of the scene, and no others.

        A contact that was excused until now stays so, until the arm has left it.
        """
        self._leaving = [*self._leaving, *self._allowed] if self._declared else []
        self._allowed = self._checker.bodies(names)

    def expect(self, torque: Array | None) -> None:
        """Excuse so much more external torque (n,), up to the motors' limits. Meanwhile the observer learns nothing."""
        self._expected = None if torque is None else np.fmin(np.fmax(torque, 0.0), self.observer.joints["limit"])

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the scene's obstacles. What may be touched stays so, by its name."""
        self._checker.set_obstacles(obstacles)

    def set_objects(self, poses: Mapping[str, Array], held: str | None, mass: float) -> None:
        """See `CollisionChecker.set_objects`. The one that is `held` has this `mass`, kg."""
        self._checker.set_objects(poses, held, self._checker.margin / 10)
        self.observer.carry(mass)

    def update(self, measured: State, engaged: bool) -> None:
        """Take in a tick's readings. Unless the loop commands the arm, it is only observed."""
        self._has_sensors = self._has_sensors or bool(measured.torque.any())
        if not self._has_sensors:
            if (torque := self._commanded_torque(measured) if engaged else None) is None:
                self.observer.skip(measured)
                self._time = self._free_at = measured.time
                self._weighs_until, self.touching, self.alarm = measured.time + WEIGHING_SECONDS, False, None
                return
            measured = replace(measured, torque=torque)
        q = measured.q
        self._checker.set_grip(measured.grip)
        if abs(measured.grip - self._grip) > GRIP_CHANGE:
            self._grip, self._gripped_at = measured.grip, np.array([q])
        # What the hand takes up or puts down shows its weight only as the arm leaves that place.
        if len(self._gripped_at) and not _is_near(q, self._gripped_at, self._lift_off):
            self._gripped_at = self._gripped_at[:0]
        lay, lying = self.lying, _is_near(q, self._lying_poses, self._lift_off)
        self.lying = lying
        if lay and not lying:  # what it learned there, it learned with support
            self.observer.distrust()
        if lying or len(self._gripped_at):
            self._weighs_until = measured.time + WEIGHING_SECONDS
        weighs = engaged and measured.time < self._weighs_until
        self.observer.update(measured, engaged and not self.touching and self._expected is None, weighs)

        least = (
            self._least if self._centrifugal_error is None else self._least + self._centrifugal_error @ measured.v**2
        )
        # What the arm lies on may bear all of its weight.
        ratio = _compare(self.observer.joints, least, self._spec.model_error + lying, self._ratios)
        leans = engaged and ratio > TOUCHING  # a joint that sticks short of its goal may stay near the lower threshold
        if self._arm.actuators.bus_servos:
            share, h = STEADY_SHARE * self._spec.model_error + lying, float(measured.time - self._time)
            ratio = _compare_steady(self.observer.joints, self._steady_least, share, h, self._steady, self._ratios)
        self.touching, self.alarm = engaged and ratio > TOUCHING, None
        if self._leaving and not self._checker.is_near(q, self._leaving):
            self._leaving = []
        excused = self._allowed + self._leaving
        self._declared = self.touching and bool(excused) and self._checker.is_near(q, excused)
        if self.touching and not self._declared and self._expected is not None:
            least, share = self._least + self._expected, self._spec.model_error + lying
            self._declared = _compare(self.observer.joints, least, share, np.empty(len(q))) < 1
        self._time = measured.time
        if self._declared or not leans:
            self._free_at = measured.time
        if engaged and self.observer.outputs[-1] > self._heaviest:
            self.alarm = (
                f"The arm carries about {self.observer.outputs[-1]:.2g} kg, and is rated for "
                f"{self._arm.rated_payload:.2g}. Take the load off, or correct `arm.payload` or the links' masses."
            )
        elif engaged and ratio > 1 and not self._declared:
            self.alarm = self._describe_contact()
        elif engaged and self.wary and not self._declared:
            self.alarm = self._misfit()

    def _commanded_torque(self, state: State) -> Array | None:
        """Return what the last command makes the motors give, once readings of 0 can only mean that none is sensed."""
        law, limit = drive(self._arm.actuators, state.command, state.q, state.v), self._arm.limits.torque
        torque = np.clip(law.torque + law.kp * (law.q - state.q) + law.kd * (law.v - state.v), -limit, limit)
        self._silent_for += (state.time - self._time) * bool((np.abs(torque) > self._least).any())
        return torque if self._silent_for > NO_SENSORS_SECONDS else None

    def _misfit(self) -> str | None:
        """Return how the arm differs from its model by more than a first move allows."""
        (ratio, deviation), most = self.observer.mass_ratio, self._spec.mass_ratio
        if (joint := _straining_joint(self.observer.joints, self._spec.first_torque)) >= 0:
            cause, key = f"Joint {self._arm.joints[joint]!r} needs far more torque than its load takes", "first_torque"
        elif not (self.lying or 1 / most - DEVIATIONS * deviation < ratio < most + DEVIATIONS * deviation):
            cause, key = f"The motors feel {ratio:.0%} of the links' weight", "mass_ratio"
        else:
            return None
        return f"{cause}, so the arm is not as its model says. {_SUSPECT} If that is sound, raise `safety.{key}`."

    def annotate(self, state: State) -> None:
        """Put the observer's outputs in `state`, and whether the arm presses on what it may touch."""
        self.observer.annotate(state)
        state.in_contact = self._declared
        if self._expected is not None:
            state.corrections = self.observer.corrections()

    def pressing(self) -> str | None:
        """Return what is wrong, if the arm has been leaning on something for a while, too lightly for an alarm."""
        return self._describe_contact() if self._time - self._free_at > PRESSING_SECONDS else None

    def _describe_contact(self) -> str:
        """Name the joint that feels most, and the last link that feels any: a force loads no joint beyond it."""
        arm, joint = self._arm, int(self._ratios.argmax())
        last, model = np.flatnonzero(self._ratios > TOUCHING)[-1], arm.robot.model
        link = model.body(model.dof_bodyid[arm.robot.dofs[last]]).name
        return (
            f"Joint {arm.joints[joint]!r} is blocked, or the arm has hit something at link {link!r} or beyond: "
            f"{abs(self.observer.outputs[joint]):.2g} {'N' if arm.slides[joint] else 'N m'} came from outside. "
            "Clear its way, or add what is there to `scene`." + f" Or: {_SUSPECT}" * self.wary
        )
