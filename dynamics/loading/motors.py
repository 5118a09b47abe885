"""A robot file's actuators, as limits and gains at the joints."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from armloop.common.errors import InputError
from armloop.dynamics.arguments import require_radians
from armloop.dynamics.loading.joints import HINGE, driven_joint, stiffen
from armloop.dynamics.robot import Actuators, Limits, Robot
from armloop.dynamics.spec import ActuatorKind, ArmSpec, JointLimits

UNSTATED_TURNING_SPEED = 30.0  # rad/s: finite for the planners' sake, and faster than an arm's joints turn
UNSTATED_SLIDING_SPEED = 5.0  # m/s, likewise


@dataclass
class FileActuator:
    """What a file's actuators add up to at one joint; `low` and `high` bound a servo's goal."""

    torque: float = 0.0
    kp: float = 0.0
    kd: float = 0.0
    low: float = -math.inf
    high: float = math.inf


def _bound(limited: bool, span: np.ndarray) -> float:
    return float(np.abs(span).min() or np.abs(span).max()) if limited else math.inf


def take_motors(
    source: mujoco.MjSpec, model: mujoco.MjModel, notes: list[str], of_gripper: Sequence[int] = ()
) -> dict[str, FileActuator]:
    """Remove the file's actuators and return them by joint. The armature and damping they add stay."""
    motors: dict[str, FileActuator] = {}
    for index, actuator in enumerate(list(source.actuators)):
        target, label = driven_joint(model, index), repr(actuator.name or index + 1)
        if target is None and index not in of_gripper:
            notes.append(f"Left out actuator {label}, which drives no joint directly.")
        elif target is not None:
            joint, gear = source.joint(model.joint(target).name), model.actuator_gear[model.actuator_outadr[index], 0]
            motor = motors.setdefault(joint.name, FileActuator())
            joint.armature += actuator.armature * gear**2
            joint.damping += actuator.damping * gear**2
            gain, bias = model.actuator_gainprm[index, 0], model.actuator_biasprm[index]
            control = model.actuator_ctrladr[index]
            limited, span = model.actuator_ctrllimited[control], model.actuator_ctrlrange[control]
            force = _bound(model.actuator_forcelimited[index], model.actuator_forcerange[index])
            fixed = actuator.gaintype == mujoco.mjtGain.mjGAIN_FIXED and not actuator.plugin.active
            affine = fixed and actuator.biastype == mujoco.mjtBias.mjBIAS_AFFINE
            if affine and bias[1] < 0:
                motor.kp -= bias[1] * gear**2
                if limited and actuator.dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR:
                    motor.low, motor.high = sorted((gain * span + bias[0]) / (-bias[1] * gear))
            if affine and bias[1:3].any():
                motor.kd -= bias[2] * gear**2
            elif fixed:
                force = min(force, _bound(limited, gain * span))
            if not fixed or actuator.dyntype != mujoco.mjtDyn.mjDYN_NONE:
                notes.append(f"Actuator {label} acts at once here: its own dynamics are left out.")
            motor.torque += force * abs(gear) if gear else 0.0
    for actuator in list(source.actuators):
        source.delete(actuator)
    return motors


def add_motors(
    source: mujoco.MjSpec,
    model: mujoco.MjModel,
    spec: ArmSpec,
    joints: list[str],
    motors: dict[str, FileActuator],
    speeds: dict[str, float],
    notes: list[str],
) -> tuple[Limits, Actuators]:
    """Give each joint one torque actuator and stiff stops. Gains that nothing states are NaN."""
    if not model.nactuator:
        motors = {name: FileActuator(math.inf) for name in joints}
        notes.append(f"The file has no actuators: added {len(joints)}, one a joint, bounded by its effort limit.")
    kinds = Counter[ActuatorKind]("position" if motors[name].kp else "torque" for name in joints if name in motors)
    kind = spec.actuators or max(kinds, key=kinds.__getitem__, default="torque")
    if len(kinds) > 1 and not spec.actuators:
        notes.append(f"The file mixes torque and position actuators; all are {kind} actuators here.")
    rows, unstated = [], []
    for name in joints:
        compiled, joint, motor = model.joint(name), source.joint(name), motors.get(name, FileActuator())
        given, turns = spec.limits.get(name, JointLimits()), compiled.type[0] == HINGE
        low, high = compiled.range if compiled.limited[0] else (-math.inf, math.inf)
        if max(low, motor.low) < min(high, motor.high):
            low, high = max(low, motor.low), min(high, motor.high)
        if given.position:
            low, high = given.position
            require_radians(f"limits.{name}.position", *(given.position if turns else ()))
            if low >= high:
                raise InputError(f"limits.{name}.position is [{low:g}, {high:g}]. Give the lower limit first.")
            if not compiled.limited[0] or low < compiled.range[0] or high > compiled.range[1]:
                stops = (low, high)
                if compiled.limited[0]:  # narrower limits leave the arm's own stops where they are
                    stops = min(low, compiled.range[0]), max(high, compiled.range[1])
                joint.range = np.degrees(stops) if turns and joint.compiler.degree else stops
                joint.limited = mujoco.mjtLimited.mjLIMITED_TRUE
        stiffen(joint.solref_limit, joint.solimp_limit)
        torque = min(motor.torque, _bound(model.jnt_actfrclimited[compiled.id], model.jnt_actfrcrange[compiled.id]))
        torque = torque if given.torque is None else given.torque
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
        if joint.actgravcomp:
            joint.actgravcomp = False
            notes.append(f"The gravity compensation at {name!r} does not count toward its torque limit here.")
        speed = given.speed or speeds.get(name)
        unstated += [f"{name} speed"] * (speed is None) + [f"{name} torque"] * math.isinf(torque)
        unstated += [f"{name} position"] * (math.isinf(low) and not turns)
        kp, kd = (motor.kp, motor.kd) if motor.kp and kind != "torque" else (math.nan, math.nan)
        if name in spec.gains:
            kp, kd = spec.gains[name].kp, spec.gains[name].kd
        speed = speed or (UNSTATED_TURNING_SPEED if turns else UNSTATED_SLIDING_SPEED)
        rows.append((low, high, speed, torque, kp if torque else 0.0, kd if torque else 0.0))
        _add_actuator(source, name, torque)
    low, high, speed, torque, kp, kd = np.array(rows).T.copy()
    if not torque.any():
        raise InputError(f"No motor drives any of {', '.join(joints)}. Give each a torque under `limits`.")
    if not torque.all():
        notes.append(f"No motor drives {', '.join(np.array(joints)[torque == 0])}.")
    return Limits(low, high, speed, torque, tuple(unstated)), Actuators(kind, kp, kd)


def with_assumptions(robot: Robot) -> Robot:
    """Return the robot with a note for each kind of limit that nothing states."""
    notes, slides = list(robot.notes), robot.slides
    for key, among, assumed in (
        ("speed", ~slides, f"{UNSTATED_TURNING_SPEED:g} rad/s is assumed, which is faster than real arms turn"),
        ("speed", slides, f"{UNSTATED_SLIDING_SPEED:g} m/s is assumed"),
        ("torque", True, "it is assumed to be unlimited"),
        ("position", True, "it is assumed to be unlimited"),
    ):
        if (lacking := among & np.isin([f"{name} {key}" for name in robot.joints], robot.limits.unstated)).any():
            names = "any joint" if lacking.all() else ", ".join(np.array(robot.joints)[lacking])
            notes.append(f"No {key} limit is stated for {names}, so {assumed}; set `limits.JOINT.{key}`.")
    return replace(robot, notes=tuple(notes))


def _add_actuator(source: mujoco.MjSpec, joint: str, torque: float) -> None:
    """Add an actuator whose `ctrl` is the torque, whatever the file's defaults say."""
    actuator = source.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    actuator.set_to_motor()
    actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    actuator.gear[:], actuator.gainprm[:], actuator.biasprm[:], actuator.damping[:] = 0, 0, 0, 0
    actuator.gear[0] = actuator.gainprm[0] = 1
    actuator.armature = actuator.inheritrange = actuator.delay = actuator.nsample = actuator.group = 0
    actuator.ctrllimited = actuator.actlimited = mujoco.mjtLimited.mjLIMITED_FALSE
    actuator.forcelimited = int(math.isfinite(torque))
    bound = max(torque, 1e-300) if math.isfinite(torque) else 0.0  # MuJoCo refuses an empty range
    actuator.forcerange = -bound, bound
