"""Identified parameters: the file that `armloop identify` writes, and the robot that it makes of a robot file's."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import mujoco
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.files import read_yaml, write_yaml
from armloop.common.schema import Point, Section, validate
from armloop.dynamics.loading.bundle import as_xml, compile_exactly
from armloop.dynamics.robot import PREFIX, Robot
from armloop.dynamics.spec import ActuatorKind

FORMAT = 1
PAYLOAD = PREFIX + "identified_payload"
_SPECK = 1e-9  # kg
Delay = Annotated[float, Field(ge=0, le=1)]


class LinkFit(Section):
    """A body with all that is fixed to it, in the body's frame.

    Attributes:
        mass, center: kg, and m.
        inertia: About the centre, kg m²: xx, yy, zz, xy, xz, yz.
    """

    mass: PositiveFloat
    center: Point
    inertia: tuple[float, float, float, float, float, float]

    @property
    def matrix(self) -> Array:
        return np.array(self.inertia)[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]]

    @model_validator(mode="after")
    def _possible(self) -> Self:
        least, middle, most = np.linalg.eigvalsh(self.matrix)
        if least + middle < most - 1e-5 * abs(most):
            raise InputError("no body can have this inertia. Run `armloop identify` again")
        return self


class PayloadFit(Section):
    """A point mass (kg) at `position` (m) in the frame of the body `link`."""

    mass: NonNegativeFloat
    link: str
    position: Point


class JointFit(Section):
    """One joint and its actuator.

    Attributes:
        armature, damping, friction: kg m², N m s/rad and N m.
        load_friction: Further dry friction, as a share of the actuator's torque.
        gain: The torque that the actuator gives, as a multiple of what it should.
        strength: The most torque that a servo gives, as a multiple of its limit.
        offset: What the encoder reads when the joint is at the robot file's zero, rad or m.
        backlash: The play between a servo's encoder and its joint, rad. On a bus the goals make up for it.
            Simulations leave it out.
    """

    armature: NonNegativeFloat
    damping: NonNegativeFloat
    friction: NonNegativeFloat
    load_friction: float = Field(default=0.0, ge=0, lt=1)
    gain: float = Field(default=1.0, ge=0.01, le=100)
    strength: float = Field(default=1.0, ge=0.01, le=100)
    offset: float = Field(default=0.0, ge=-1, le=1)
    backlash: NonNegativeFloat = 0.0


class Identified(Section):
    """What was measured on one arm.

    Attributes:
        arm, spans: The arm's name, and the distances between its joints (m), by which it is recognised.
        delay: From a reading to the effect of the command that answers it, s.
        bus_delay: The part of that which the bus accounted for at the time; None if the data did not say.
        release_delay: Further seconds before the gripper lets go.
        drag_scale: Multiplies the air's drag on a thrown ball.
        report: Uncertainties and prediction errors, for people to read.
    """

    format: int
    arm: str
    spans: list[float]
    actuators: ActuatorKind
    delay: Delay
    bus_delay: Delay | None = None
    release_delay: float = Field(default=0.0, ge=-0.1, le=1)
    drag_scale: float = Field(default=1.0, ge=0, le=10)
    payload: PayloadFit | None = None
    joints: dict[str, JointFit]
    links: dict[str, LinkFit]
    report: dict[str, Any] = Field(default_factory=dict)

    def delay_on(self, bus_delay: float | None) -> float:
        """Return the whole delay on a plant whose bus accounts for `bus_delay`, or that has no bus (None)."""
        if bus_delay is None or self.bus_delay is None:
            return max(self.delay, bus_delay or 0.0)
        return max(self.delay - self.bus_delay + bus_delay, 0.0)

    def of_joints(self, quantity: str) -> Array:
        """Return a field of `JointFit` for every joint, (n,)."""
        return np.array([getattr(joint, quantity) for joint in self.joints.values()])

    def save(self, path: str | Path) -> None:
        """Write the YAML file, whole or not at all."""
        write_yaml(path, self.model_dump(mode="json"))


def load_identified(path: str | Path) -> Identified:
    """Read a file that `armloop identify` or `armloop adapt` wrote."""
    document = {str(key).lower(): value for key, value in read_yaml(path).items()}
    if "links" not in document or "format" not in document:
        raise InputError(f"{path} holds no identified parameters. Give a file that `armloop identify` wrote.")
    if document["format"] != FORMAT:
        raise InputError(f"{path} has format {document['format']!r}, not {FORMAT}. Update armloop.")
    return validate(Identified, document, str(path))


def spans_of(robot: Robot) -> list[float]:
    """Return the distance from each joint to the next, m. Neither the base nor the tool changes them."""
    data = mujoco.MjData(robot.model)
    mujoco.mj_kinematics(robot.model, data)
    anchors = data.xanchor[robot.model.dof_jntid[robot.dofs]]
    return np.linalg.norm(np.diff(anchors, axis=0), axis=1).round(5).tolist()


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
        joint.armature, joint.damping[0], joint.frictionloss = found.armature, found.damping, found.friction
        in_degrees = source.compiler.degree and joint.type == mujoco.mjtJoint.mjJNT_HINGE
        joint.ref += np.degrees(found.offset) if in_degrees else found.offset
        source.actuators[index].forcerange *= share[index]
    source, model = compile_exactly(as_xml(source))
    actuators = replace(robot.actuators, gain=gain if (gain != 1).any() else None)
    if servo:
        actuators = replace(actuators, kp=actuators.kp * gain, kd=actuators.kd * gain)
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
            speck = _add_point(body, f"{PREFIX}lift {index}", _SPECK, model.body_ipos[index])
            speck.gravcomp, body.gravcomp = body.gravcomp * model.body_mass[index] / _SPECK, 0.0
        body.explicitinertial, body.fullinertia[0] = True, np.nan
        body.mass, body.ipos = model.body_mass[index], model.body_ipos[index]
        body.inertia, body.iquat = model.body_inertia[index], model.body_iquat[index]
        if body.name in fit.links:
            link = fit.links[body.name]
            moments, axes = np.linalg.eigh(link.matrix)
            # Rounding in the file must not leave a thin link just short of possible.
            body.mass, body.ipos, body.inertia = link.mass, link.center, moments + 2e-5 * moments[2] + 1e-14
            mujoco.mju_mat2Quat(body.iquat, (axes * np.linalg.det(axes)).ravel())
        elif model.body(model.body_weldid[index]).name in fit.links:
            body.mass, body.inertia = 0.0, np.zeros(3)
    if fit.payload and fit.payload.mass:
        _add_point(source.body(fit.payload.link), PAYLOAD, fit.payload.mass, fit.payload.position)


def _add_point(parent: mujoco.MjsBody, name: str, mass: float, position: Any) -> mujoco.MjsBody:
    return parent.add_body(
        name=name, pos=position, mass=mass, ipos=[0, 0, 0], inertia=[1e-12] * 3, explicitinertial=True
    )
