"""A gripper as plain data. Whatever its kind, it has one degree of freedom: the grip, from 0 (open) to 1 (closed)."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import mujoco
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from armloop.common.arrays import Array, resampled
from armloop.common.schema import Point, Section
from armloop.dynamics.motor import Motor
from armloop.dynamics.servo_motors import ServoMotor

GRIPPER_GAINS = 5.0, 0.1  # N m/rad and N m s/rad: a damping ratio of about 0.5 on a DM4310's rotor
EAGER_OPENING, EAGER_TIME = 0.2, 0.1  # told to open by this much of its stroke, it uses all its strength for so many s
PAD_GIVE = 3e-4  # m by which each pad yields to the gripper's force
_HELD = 0.025  # of its stroke by which a gripper that holds something stays short of its goal; friction leaves less
_LEAST_FRICTION = 0.01  # N m
_BAND, _RISE = 0.02, 0.005  # a gripper of unknown make has all its force within this share of its stroke; s to speed up


class GripperDrive(Section):
    """What moves a gripper, at the motor: rad, N m and kg m². For one of unknown make, m of its gap, N and kg.

    Attributes:
        travel: From open to closed.
        kp, kd: Of its position loop, whose target moves no faster than `goal_speed`, unless that is 0.
        period: Between the goals that a bus's host sends it, s.
        gentle, peak: The torque that it holds with, and the most that it has.
        stall, slope: At speed `v` it gives at most `stall - slope × v`.
    """

    travel: PositiveFloat
    inertia: PositiveFloat
    kp: PositiveFloat
    kd: PositiveFloat
    gentle: PositiveFloat
    peak: PositiveFloat
    stall: PositiveFloat
    slope: PositiveFloat
    friction: NonNegativeFloat = 0.0
    viscous: NonNegativeFloat = 0.0
    backlash: NonNegativeFloat = 0.0
    goal_speed: NonNegativeFloat = 0.0
    period: NonNegativeFloat = 0.0

    @classmethod
    def of_motor(cls, motor: Motor, travel: float, period: float = 0.0) -> Self:
        """Return a bus's motor, as armloop drives it."""
        servo = motor if isinstance(motor, ServoMotor) else None
        kp, kd = (servo.stiffness, servo.damping) if servo else GRIPPER_GAINS
        return cls(
            travel=travel, inertia=motor.armature, kp=kp, kd=kd, gentle=motor.gentle, peak=motor.torque,
            stall=motor.stall, slope=motor.slope, friction=max(motor.friction, _LEAST_FRICTION), viscous=motor.viscous,
            period=period,
            backlash=motor.backlash, goal_speed=servo.goal_speed if servo and servo.goal_speed < np.inf else 0.0,
        )  # fmt: skip

    @classmethod
    def rated(cls, travel: float, force: float, speed: float) -> Self:
        """Return a drive of which only the force at rest and the speed without load are known."""
        slope = force / speed
        return cls(
            travel=travel, inertia=_RISE * slope, kp=min(force / (_BAND * travel), slope / _RISE), kd=slope,
            gentle=force, peak=force, stall=force, slope=slope,
        )  # fmt: skip

    @property
    def top_speed(self) -> float:
        """Without load."""
        return min(self.stall / self.slope, self.goal_speed or np.inf)


def gripper_aim(target: float, angle: float, speed: float, kp: float, kd: float, torque: float) -> float:
    """Return the goal toward `target` with which a position loop presses with no more than `torque`."""
    lead = (torque + kd * abs(speed)) / kp
    return min(max(target, angle - lead), angle + lead)


def recorded_grip(arguments: Mapping[str, Any]) -> float:
    """Return where the fingers were when an input with these arguments was planned. Open, if it does not say."""
    grip = arguments.get("grip")
    return min(grip, 1.0) if isinstance(grip, float) and grip > 0 else 0.0


class FingerJoint(Section):
    """A joint of a gripper, in its `body`'s frame. It is `path` · (g, g², g³, g⁴) from open at the grip g; rad or m."""

    name: str
    body: str
    slides: bool
    axis: Point
    anchor: Point
    path: tuple[float, float, float, float]


class Linkage(Section):
    """A gripper's moving parts. Its robot's model has them welded open; see `gripping.articulated`.

    Attributes:
        hand: The link that carries them.
        bodies: Those that move.
        joints: The first is proportional to the grip, and the others follow it.
    """

    hand: str
    bodies: tuple[str, ...]
    joints: Annotated[tuple[FingerJoint, ...], Field(min_length=1)]
    drive: GripperDrive

    def positions(self, grip: float) -> Array:
        """Return how far each joint is from open."""
        return np.array([joint.path for joint in self.joints]) @ grip ** np.arange(1, 5)

    def place(self, data: mujoco.MjData, grip: float) -> None:
        """Put the fingers at rest at `grip`, in the data of an articulated model."""
        for joint, position in zip(self.joints, self.positions(grip), strict=True):
            data.joint(joint.name).qpos[0], data.joint(joint.name).qvel[0] = position, 0.0

    def geoms(self, model: mujoco.MjModel) -> list[int]:
        """Return the collision shapes of the fingers and the hand. Welded and articulated models number them alike."""
        own = model.body_weldid == model.body(self.hand).weldid[0]
        own[[model.body(name).id for name in self.bodies]] = True
        return np.flatnonzero(own[model.geom_bodyid] & ((model.geom_contype | model.geom_conaffinity) != 0)).tolist()

    @staticmethod
    def holds(grip: float, goal: float) -> bool:
        """Return whether a gripper that has come to rest at `grip`, on its way to `goal`, has closed on something."""
        return grip < goal - _HELD


class Fingers(Linkage):
    """A gripper whose shapes oppose each other, so that it can hold something. Vectors are in the tool's frame.

    Attributes:
        sides: The bodies on either side of the gap. A fixed jaw is the first.
        axis, approach: From the first pad to the second, and from the palm to the tips; unit vectors.
        pad_path: The middles of both pads' faces at evenly spaced grips from 0 to 1, m.
        friction: Of the pads.
    """

    sides: tuple[tuple[str, ...], tuple[str, ...]]
    axis: Point
    approach: Point
    pad_path: Annotated[tuple[tuple[Point, Point], ...], Field(min_length=2)]
    friction: PositiveFloat = 0.8

    @property
    def single_jaw(self) -> bool:
        """One side is fixed to the hand."""
        return self.sides[0][0] not in self.bodies

    def pads(self, grip: float) -> Array:
        """Return the middles of both pads' faces, (2, 3), m."""
        path = np.reshape(self.pad_path, (-1, 6))
        return resampled(grip, np.linspace(0, 1, len(path)), path).reshape(2, 3)

    def width(self, grip: Any) -> Any:
        """Return the distance between the pads, m."""
        return np.interp(grip, np.linspace(0, 1, len(self.pad_path)), self._widths())

    def grip_at(self, width: float) -> float:
        """The reverse of `width`, within the stroke."""
        return float(np.interp(-width, -self._widths(), np.linspace(0, 1, len(self.pad_path))))

    @property
    def force(self) -> float:
        """With which each pad presses on what it holds, on average over the stroke; N."""
        return self.drive.gentle * self.drive.travel / float(self.width(0.0) - self.width(1.0))

    @property
    def speed(self) -> float:
        """The fastest that the gap opens, on average over the stroke; m/s."""
        return self.drive.top_speed / self.drive.travel * float(self.width(0.0) - self.width(1.0))

    def _widths(self) -> Array:
        gaps = np.diff(self.pad_path, axis=1)[:, 0]
        return np.linalg.norm(gaps, axis=1) * np.where(gaps @ self.axis < 0, -1, 1)
