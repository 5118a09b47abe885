"""The monitor of collisions, jams and overload. It runs the observer, and tells it when to learn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.common.jit import jit
from armloop.dynamics.arm import Arm
from armloop.dynamics.contacts import scene_bodies
from armloop.dynamics.limits import Envelope
from armloop.planning.collision import CollisionChecker
from armloop.runtime.interface import State
from armloop.runtime.observer import Observer, Residual
from armloop.runtime.safety.settings import (
    DEVIATIONS,
    GRIP_CHANGE,
    LIFT_OFF,
    OVERLOAD_FACTOR,
    PRESSING_SECONDS,
    ROUGHNESS_FACTOR,
    TOUCHING,
    WEIGHING_SECONDS,
)
from armloop.runtime.safety.spec import SafetySpec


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
        touching: Something seems to push on the arm, whether or not it may.
    """

    def __init__(self, arm: Arm, envelope: Envelope, dt: float, spec: SafetySpec, state: State) -> None:
        self.observer = Observer(arm, envelope, dt)
        self._arm, self._spec, self._checker = arm, spec, CollisionChecker(arm)
        self._watches = not arm.beyond_equations  # forces that the equations lack would all look external
        # A joint without a motor cannot press.
        self._least = np.where(arm.limits.torque > 0, spec.contact_torque * self.observer.joints["limit"], np.inf)
        self._ratios, self._lift_off = np.zeros(arm.n), LIFT_OFF * envelope.unit
        self._allowed: list[int] = []
        self._heaviest = OVERLOAD_FACTOR * arm.rated_payload
        self.reset(state)
        self.update(replace(state, torque=np.zeros(arm.n)), False)  # compiles, and without torques observes nothing

    def reset(self, state: State) -> None:
        """Start to watch an arm that has just been taken hold of. Its payload may have changed meanwhile."""
        self.observer.restart()
        self.alarm: str | None = None
        self.touching = self._declared = self._lying = False
        self._weighs_until, self._free_at = state.time + WEIGHING_SECONDS, state.time
        self._time = state.time
        poses = np.array([state.q, self._arm.robot.rest])
        self._beds = poses[[self._checker.clearance(q) < self._checker.margin for q in poses]]
        self._grip, self._gripped_at = state.command.grip or 0.0, poses[:0]

    def allow(self, names: Sequence[str]) -> None:
        """Excuse external torque while the model has the arm near these parts of the scene, and no others."""
        self._allowed = scene_bodies(self._arm.robot, names)

    def update(self, measured: State, engaged: bool) -> None:
        """Take in a tick's readings. Unless the loop commands the arm, it is only observed."""
        q = measured.q
        if abs(measured.grip - self._grip) > GRIP_CHANGE:
            self._grip, self._gripped_at = measured.grip, np.array([q])
        # What the hand takes up or puts down shows its weight only as the arm leaves that place.
        if len(self._gripped_at) and not _is_near(q, self._gripped_at, self._lift_off):
            self._gripped_at = self._gripped_at[:0]
        lay, lying = self._lying, _is_near(q, self._beds, self._lift_off)
        self._lying = lying
        if lay and not lying:  # what it learned there, it learned with support
            self.observer.distrust()
        if lying or len(self._gripped_at):
            self._weighs_until = measured.time + WEIGHING_SECONDS
        active, weighs = engaged and self._watches, measured.time < self._weighs_until
        self.observer.update(measured, active and not self.touching, active and weighs)

        # What the arm lies on may bear all of its weight.
        ratio = _compare(self.observer.joints, self._least, self._spec.model_error + lying, self._ratios)
        self.touching, self.alarm = active and ratio > TOUCHING, None
        self._declared = self.touching and bool(self._allowed) and self._checker.is_near(q, self._allowed)
        self._time = measured.time
        if self._declared or not self.touching:
            self._free_at = measured.time
        if active and ratio > 1 and not self._declared:
            self.alarm = self._describe_contact()
        elif active and self.observer.outputs[-1] > self._heaviest:
            self.alarm = (
                f"The arm carries about {self.observer.outputs[-1]:.2g} kg, and is rated for "
                f"{self._arm.rated_payload:.2g}. Take the load off, or correct `arm.payload` or the links' masses."
            )

    def annotate(self, state: State) -> None:
        """Put the observer's outputs in `state`, and whether the arm presses on what it may touch."""
        self.observer.annotate(state)
        state.in_contact = self._declared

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
            "Clear its way, or add what is there to `scene`."
        )
