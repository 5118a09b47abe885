"""An arm as the motors on its bus make it, whatever its robot file says. The simulation and the bus both use this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import GripperDrive
from armloop.dynamics.gripping import motor_travel
from armloop.dynamics.loading.bundle import as_xml, compile_exactly
from armloop.dynamics.loading.fits import with_back_emf, with_identified
from armloop.dynamics.motor import DAMIAO, Motor
from armloop.dynamics.opening import opening
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import Actuators, Robot, TorqueCurve
from armloop.dynamics.servo_motors import DYNAMIXEL, FEETECH, ServoMotor
from armloop.dynamics.spec import ActuatorKind, ArmSpec


class Family(NamedTuple):
    """What an arm's model needs of a family of devices. The fields are those of its driver, a `Bus`."""

    kinds: tuple[ActuatorKind, ...]
    motors: Mapping[str, Motor]
    max_gains: tuple[float, float] | None = None


def _by_name(motors: Sequence[Motor]) -> dict[str, Motor]:
    return {motor.name: motor for motor in motors}


BUILT_IN = {
    "feetech": Family(("position",), _by_name(FEETECH)),
    "dynamixel": Family(("position", "torque"), _by_name(DYNAMIXEL)),
    "damiao": Family(("impedance", "torque", "position"), _by_name(DAMIAO), (500.0, 5.0)),
}


def family_of(arm: ArmSpec) -> Family | None:
    """Return the built-in family that drives this arm; None without one, or if it cannot be these `actuators`."""
    family = BUILT_IN.get(arm.bus.family.lower()) if arm.bus else None
    return family if family and arm.actuators in (None, *family.kinds) else None


def with_motors(robot: Robot, family: Family) -> Robot:
    """Return a freshly loaded robot with its bus's motors. Unless each joint has one, it stays as it is.

    Its limits are within the motors'. Where the file gives a joint no rotor inertia or friction, it gets the
    motor's. A position servo has its usual stiffness unless `gains` says otherwise, and its back-EMF counts as the
    joint's damping.
    """
    arm = robot.spec
    wired = (
        {name: each for name, each in arm.bus.joints.items() if each.motor.upper() in family.motors} if arm.bus else {}
    )
    if not wired.keys() >= set(robot.joints):
        return robot
    motors = [family.motors[wired[name].motor.upper()] for name in robot.joints]
    ratios = np.array([wired[name].ratio for name in robot.joints])
    gripper = (
        family.motors[wired[arm.gripper.joint].motor.upper()] if arm.gripper and arm.gripper.joint in wired else None
    )
    kind, model, dofs = robot.actuators.kind, robot.model, robot.dofs
    back_emf, viscous = (_at_joints(motors, name, ratios**2) for name in ("damping", "viscous"))
    bare, damping, friction = model.dof_armature[dofs] == 0, model.dof_damping[dofs], model.dof_frictionloss[dofs]
    damping = with_back_emf(np.where(damping <= back_emf / 2, np.maximum(damping, viscous), damping), back_emf)
    robot = _with_joints(
        robot,
        armature=np.where(bare, _at_joints(motors, "armature", ratios**2), model.dof_armature[dofs]),
        frictionloss=np.where(bare & (friction == 0), _at_joints(motors, "friction", ratios), friction),
        damping=damping if kind == "position" else np.maximum(damping - back_emf, viscous),
    )
    stated = np.array([name in arm.gains for name in robot.joints])
    if bare.any():  # gains that were derived from the inertia must be derived again
        derived = np.where(bare & ~stated, np.nan, 1.0)
        unset = replace(robot.actuators, kp=robot.actuators.kp * derived, kd=robot.actuators.kd * derived)
        robot = replace(robot, actuators=PoseSampler(replace(robot, actuators=unset)).holding_gains())
    kp, kd = robot.actuators.kp, robot.actuators.kd
    if bus_servos := kind == "position" and not family.max_gains:
        usual = [motor.stiffness if isinstance(motor, ServoMotor) else np.nan for motor in motors] * ratios**2
        kp, kd = np.where(stated | np.isnan(usual) | (kp == 0), kp, usual), stated * np.maximum(kd - back_emf, 0.0)
    if family.max_gains:
        kp, kd = np.minimum(kp, family.max_gains[0] * ratios**2), np.minimum(kd, family.max_gains[1] * ratios**2)
    return _within(
        replace(robot, actuators=Actuators(kind, kp, kd, bus_servos=bus_servos)), motors, ratios, np.inf, gripper
    )


def as_found(robot: Robot, motors: Sequence[Motor], ratios: Array, strengths: Array, gripper: Motor | None) -> Robot:
    """Return the robot of `with_motors` with the motors that are really there, on their real supply.

    Args:
        strengths: The most torque at each motor that its stored limits allow, N m, (n,).
    """
    nominal = robot.nominal or robot
    found = _within(nominal, motors, ratios, strengths, gripper)
    change = found.curve.back_emf - nominal.curve.back_emf
    found = _with_joints(found, damping=nominal.model.dof_damping[nominal.dofs] + change)
    return with_identified(found, robot.identified)


def _within(
    robot: Robot, motors: Sequence[Motor], ratios: Array, strengths: Array | float, gripper: Motor | None
) -> Robot:
    """Return the robot with these motors' curve, and with limits that they can keep."""
    stall, limits = np.minimum(_at_joints(motors, "stall", ratios), strengths * ratios), robot.limits
    slope, back_emf = (_at_joints(motors, name, ratios**2) for name in ("slope", "damping"))
    limits = replace(
        limits,
        speed=np.minimum(limits.speed, _at_joints(motors, "speed", 1 / ratios)),
        torque=np.minimum.reduce([limits.torque, _at_joints(motors, "torque", ratios), stall]),
    )
    back_emf = back_emf * (robot.actuators.kind == "position") * (limits.torque > 0)
    # A servo's strength is a share of its voltage. A limit on the current leaves all of that to run fast with.
    curve = TorqueCurve(np.where(back_emf > 0, stall, _at_joints(motors, "stall", ratios)), slope, back_emf)
    actuators = replace(robot.actuators, curve=curve)
    if actuators.bus_servos:
        goal_speed = [motor.goal_speed if isinstance(motor, ServoMotor) else np.inf for motor in motors] / ratios
        actuators = replace(actuators, backlash=_at_joints(motors, "backlash", 1 / ratios))
        actuators = replace(actuators, goal_speed=goal_speed if np.isfinite(goal_speed).any() else None)
    if gripper and robot.gripper:
        drive = GripperDrive.of_motor(
            gripper, abs(motor_travel(robot.spec)), 1 / robot.spec.rate if robot.spec.rate else 0.0
        )
        driven = robot.gripper.model_copy(update={"drive": drive})
        robot, actuators = replace(robot, gripper=driven), replace(actuators, release_delay=opening(driven).delay)
    return replace(robot, limits=limits, actuators=actuators)


def _at_joints(motors: Sequence[Motor], figure: str, gearing: Array) -> Array:
    return np.array([getattr(motor, figure) for motor in motors]) * gearing


def _with_joints(robot: Robot, **figures: Array) -> Robot:
    """Return the robot with these of MuJoCo's attributes of its joints, (n,) each."""
    if all(np.allclose(getattr(robot.model, f"dof_{name}")[robot.dofs], values) for name, values in figures.items()):
        return robot
    source = robot.source.copy()
    for name, values in figures.items():
        for joint, value in zip(map(source.joint, robot.joints), values, strict=True):
            setattr(joint, name, [value, *joint.damping[1:]] if name == "damping" else value)
    source, model = compile_exactly(as_xml(source))
    return replace(robot, source=source, model=model)
