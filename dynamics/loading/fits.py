"""A robot with identified parameters in place of its file's."""

from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from armloop.common.errors import InputError
from armloop.dynamics.identified import Identified
from armloop.dynamics.loading.bundle import as_xml, compile_exactly
from armloop.dynamics.loading.scene import add_point_mass
from armloop.dynamics.robot import PREFIX, Robot, TorqueCurve
from armloop.dynamics.transforms import quat_of

PAYLOAD = PREFIX + "identified_payload"
_SPECK = 1e-9  # kg: too light to change the dynamics


def spans_of(robot: Robot) -> list[float]:
    """Return the distance from each joint to the next, m. Neither the base nor the tool changes them."""
    data = mujoco.MjData(robot.model)
    mujoco.mj_kinematics(robot.model, data)
    anchors = data.xanchor[robot.model.dof_jntid[robot.dofs]]
    return np.linalg.norm(np.diff(anchors, axis=0), axis=1).round(5).tolist()


def with_back_emf(damping: Any, back_emf: Any) -> Any:
    """Return a servo joint's whole damping. One far below its back-EMF was stated with that in the servo's `kd`."""
    return damping + back_emf * (damping <= back_emf / 2)


def with_identified(robot: Robot, fit: Identified | None) -> Robot:
    """Return the robot file's arm with `fit` in place of the file's figures. Its poses stay the file's."""
    robot = robot.nominal or robot
    if fit is None:
        return robot
    bodies = {robot.model.body(body).name for body in robot.model.dof_bodyid}
    if (
        set(fit.joints) != set(robot.joints)
        or not bodies >= {*fit.links, *([fit.payload.link] if fit.payload else [])}
        or len(fit.spans) != len(robot.joints) - 1
        or not np.allclose(fit.spans, spans_of(robot), atol=0.002)
    ):
        raise InputError(
            f"`arm.identified` was measured on {fit.arm!r}, whose joints or links are not those of "
            f"{robot.name!r}. Choose that arm, or run `armloop identify` on this one."
        )
    if (fit.actuators == "position") != (robot.actuators.kind == "position"):
        raise InputError(
            f"`arm.identified` was measured with {fit.actuators} actuators, and these are {robot.actuators.kind} "
            f"actuators. Set arm.actuators={fit.actuators}, or run `armloop identify` again."
        )
    fit = fit.model_copy(update={"joints": {name: fit.joints[name] for name in robot.joints}})
    source, gain = robot.source.copy(), fit.of_joints("gain")
    servo = robot.actuators.kind == "position"
    share = np.minimum(fit.of_joints("strength") if servo else gain, 1.0)  # a stated limit is never raised
    _set_links(source, robot.model, fit)
    for mimic in robot.mimics:  # the leader's figures include theirs
        follower = source.joint(robot.model.joint(mimic.follower).name)
        follower.armature = follower.damping[0] = follower.frictionloss = 0.0
    for index, (name, found) in enumerate(fit.joints.items()):
        joint = source.joint(name)
        joint.armature, joint.frictionloss = found.armature, found.friction
        back_emf = 0.0 if fit.with_back_emf else found.gain * robot.curve.back_emf[index]
        joint.damping[0] = with_back_emf(found.damping, back_emf)
        in_degrees = source.compiler.degree and joint.type == mujoco.mjtJoint.mjJNT_HINGE
        joint.ref += np.degrees(found.offset) if in_degrees else found.offset
        source.actuators[index].forcerange *= share[index]
    source, model = compile_exactly(as_xml(source))
    actuators = replace(robot.actuators, gain=gain if (gain != 1).any() else None)
    if servo:
        actuators = replace(actuators, kp=actuators.kp * gain, kd=actuators.kd * gain)
    if actuators.curve:
        actuators = replace(actuators, curve=TorqueCurve(*share * actuators.curve))
    if actuators.backlash is not None:
        actuators = replace(actuators, backlash=fit.of_joints("backlash"))
    limits = replace(robot.limits, torque=share * robot.limits.torque)
    return replace(robot, source=source, model=model, actuators=actuators, limits=limits, identified=fit, nominal=robot)


def exported(robot: Robot) -> str:
    """Return MJCF for other programs, with the scene. Position servos take goals, and other actuators torques."""
    source, actuators = robot.source.copy(), robot.actuators
    if actuators.kind == "position":
        for actuator, kp, kd in zip(source.actuators, actuators.kp, actuators.kd, strict=False):
            actuator.gainprm[0], actuator.biasprm[1], actuator.biasprm[2] = kp, -kp, -kd
    source.compile()
    return as_xml(source)


def _set_links(source: mujoco.MjSpec, model: mujoco.MjModel, fit: Identified) -> None:
    """Give each link's first body the whole link's inertia, and the bodies fixed to it none."""
    compiler = source.compiler
    compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    compiler.boundmass, compiler.boundinertia, compiler.settotalmass = 0.0, 0.0, -1.0
    for index, body in list(enumerate(source.bodies))[1:]:
        if body.gravcomp:  # what lifts the file's weight does not know of the fit, so a speck carries it
            speck = add_point_mass(body, f"{PREFIX}lift {index}", _SPECK, model.body_ipos[index])
            speck.gravcomp, body.gravcomp = body.gravcomp * model.body_mass[index] / _SPECK, 0.0
        body.explicitinertial, body.fullinertia[0] = True, np.nan
        body.mass, body.ipos = model.body_mass[index], model.body_ipos[index]
        body.inertia, body.iquat = model.body_inertia[index], model.body_iquat[index]
        if body.name in fit.links:
            link = fit.links[body.name]
            moments, axes = np.linalg.eigh(link.matrix)
            # Rounding in the file must not leave a thin link just short of possible.
            body.mass, body.ipos, body.inertia = link.mass, link.center, moments + 2e-5 * moments[2] + 1e-14
            body.iquat = quat_of(axes * np.linalg.det(axes))
        elif model.body(model.body_weldid[index]).name in fit.links:
            body.mass, body.inertia = 0.0, np.zeros(3)
    if fit.payload and fit.payload.mass:
        add_point_mass(source.body(fit.payload.link), PAYLOAD, fit.payload.mass, fit.payload.position)
