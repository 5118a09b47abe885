"""Identified parameters: the file that `armloop identify` writes."""

from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.files import read_yaml, write_yaml
from armloop.common.outputs import FIT
from armloop.common.schema import Point, Section, validate
from armloop.dynamics.spec import ActuatorKind

FORMAT = 1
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
        load_friction: Further Coulomb friction, as a share of the actuator's torque.
        gain: The torque that the actuator gives, as a multiple of what it should.
        strength: The most torque that a servo gives, as a multiple of its limit.
        offset: What the encoder reads when the joint is at the robot file's zero, rad or m.
        backlash: Between a servo's encoder and its joint, rad. On a bus the goals make up for it.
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
        with_back_emf: The joints' damping is known to include the servos' back-EMF.
        delay: From a reading to the effect of the command that answers it, s.
        bus_delay: The part of that which the bus accounted for at the time; None if the data did not say.
        release_delay: Further seconds before the gripper lets go; 0 if no throw has told.
        drag_scale: Multiplies the air's drag on a thrown ball.
        report: Uncertainties and prediction errors, for people to read.
    """

    format: int
    arm: str
    spans: list[float]
    actuators: ActuatorKind
    with_back_emf: bool = False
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
        write_yaml(path, self.model_dump(mode="json"), FIT)


def load_identified(path: str | Path) -> Identified:
    """Read a file that `armloop identify` or `armloop adapt` wrote."""
    document = {str(key).lower(): value for key, value in read_yaml(path).items()}
    if "links" not in document or "format" not in document:
        raise InputError(f"{path} holds no identified parameters. Give a file that `armloop identify` wrote.")
    if document["format"] != FORMAT:
        raise InputError(f"{path} has format {document['format']!r}, not {FORMAT}. Update armloop.")
    return validate(Identified, document, str(path))
