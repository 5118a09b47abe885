"""What a robot file may have wrong, as one vector, and the arm's tree as a function of it."""

import dataclasses
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.kernel import flatten
from armloop.dynamics.compiler.tree import RigidBody, Tree, carrying
from armloop.dynamics.identified import FORMAT, Identified
from armloop.dynamics.loading.fits import spans_of
from armloop.dynamics.poses import PoseSampler

_UPPER = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]
_SYMMETRIC = [0, 3, 4, 3, 1, 5, 4, 5, 2]
_IN_TREE = "armature", "damping", "friction", "load_friction"
_IN_FILE = *_IN_TREE, "gain", "strength", "offset", "backlash"

# Scaling these together with the gain hardly changes the motion. As multiples of the gain they leave that doubt to the
# gain alone; otherwise it lies along a narrow valley, in which the noise of differences passes for information.
_BY_GAIN = "armature", "damping", "friction", "limp_damping"


class Parameter(NamedTuple):
    """One entry: the file's `value`, the prior's standard deviation (`spread`), and its bounds."""

    quantity: str
    owner: str
    value: float
    spread: float
    low: float = -np.inf
    high: float = np.inf


class ModelParameters:
    """The vector `z` counts prior standard deviations from the robot file's values, so the prior costs `|z|² / 2`.

    The deviations are rough guesses at how wrong a file may be, scaled to the arm's size and torques.
    A link's entries are the logarithm of its change in mass, the shift of its centre, and a symmetric matrix
    that is added to the square root of its second moments. Every `z` therefore gives a body that can exist.

    Attributes:
        entries: What each element of `z` is. `limp_damping` is `damping` without the motor's back-EMF.
        low, high: Bounds on `z`.
        physical: CasADi function from `z` to the numbers that `tree` takes, so that kernels need no exponential.
    """

    def __init__(self, arm: Arm) -> None:
        if arm.beyond_equations:
            raise InputError(f"Identification needs the compiled model, which lacks {arm.beyond_equations}.")
        self.arm, model = arm, arm.robot.model
        heads = sorted({model.body_weldid[body] for body, place in arm.tree.bodies.items() if place.link >= 0})
        self._bodies = {arm.tree.bodies[body].link: model.body(body) for body in heads}
        self._links = [index for index in self._bodies if arm.tree.links[index].mass > 0]
        self.entries = [
            *(entry for index in self._links for entry in self._of_link(index)),
            *self._of_joints(),
            Parameter("payload", "", 0.0, 0.2 * sum(link.mass for link in arm.tree.links), 0.0),
            Parameter("delay", "", 0.0, 0.02, 0.0, 0.5),
        ]
        quantities, _, *columns = zip(*self.entries, strict=True)
        self._quantities, (self._values, self.spreads, low, high) = np.array(quantities), np.array(columns)
        self.low, self.high = (low - self._values) / self.spreads, (high - self._values) / self.spreads
        z = ca.SX.sym("z", len(self.entries))
        values = self._values + self.spreads * z
        for places in map(self.places, _BY_GAIN):
            values[places.tolist()] *= values[self.places("gain").tolist()]
        self._natural = ca.Function("values", [z], [values])
        self.physical = ca.Function("physical", [z], [ca.densify(self._physical(values))])

    def places(self, *quantities: str) -> Array:
        """Return where these quantities are in `z`."""
        for name in set(quantities).difference(self._quantities):
            raise unknown("quantity", name, dict.fromkeys(self._quantities.tolist()))
        return np.flatnonzero(np.isin(self._quantities, quantities))

    def values(self, z: Array) -> Array:
        """Return the entries in their own units."""
        return self._natural(z).full().ravel()

    def deviations(self, z: Array, covariance: Array) -> Array:
        """Return the standard deviations of `values`, given the covariance of `z`."""
        jacobian = self._natural.jacobian()(z, 0).full()
        return np.sqrt(np.diag(jacobian @ covariance @ jacobian.T))

    def _of_link(self, index: int) -> list[Parameter]:
        name, root = self._bodies[index].name, _shape(self.arm.tree.links[index])[1]
        size = max(float(np.linalg.norm(root)), 0.03 * self.arm.size)
        return [
            Parameter("mass", name, 0.0, 0.2),
            *[Parameter("center", name, 0.0, 0.15 * size)] * 3,
            *[Parameter("inertia", name, 0.0, 0.1 * size)] * 6,
        ]

    def _of_joints(self) -> list[Parameter]:
        arm, tree, names = self.arm, self.arm.tree, self.arm.joints
        load, inertia, _ = PoseSampler(arm.robot).burdens()
        unit = arm.unit
        needed = load + 10 * unit * inertia
        torque = np.where((arm.limits.torque > 0) & np.isfinite(arm.limits.torque), arm.limits.torque, 3 * needed)
        torque = np.minimum(torque, 10 * needed.max())
        damping, servo = np.maximum(tree.damping, 0.03 * torque / unit), arm.actuators.kind == "position"
        # Motion tells only the ratio of torque to mass. A current loop is trusted more than a servo's gain.
        columns = {
            "armature": (tree.armature, np.maximum(tree.armature, 0.003 * torque / unit), 0.0, np.inf),
            "damping": (tree.damping, damping, 0.0, np.inf),
            "friction": (tree.friction, np.maximum(tree.friction, 0.05 * torque), 0.0, np.inf),
            "load_friction": (0.0, 0.1, 0.0, 0.9),
            "gain": (1.0, 0.3 if servo else 0.05, 0.02, 50.0),
            "strength": (1.0, 0.2, 0.05, 10.0),
            "offset": (0.0, 0.03 * unit, -0.5, 0.5),
            "backlash": (0.0, 0.005 * unit, 0.0, 0.2),
            "limp_damping": (tree.damping * (0.2 if servo else 1.0), damping / 2, 0.0, np.inf),
        }
        return [
            Parameter(quantity, name, *(float(np.broadcast_to(part, arm.n)[j]) for part in columns[quantity]))
            for quantity in columns
            for j, name in enumerate(names)
        ]

    def _mass_properties(self, index: int, values: Any) -> tuple[Any, Any, Any]:
        """On symbols: a link's mass, its centre, and its second moments about that for each kg."""
        link, at = self.arm.tree.links[index], 10 * self._links.index(index)
        center, root = _shape(link)
        root = root + ca.reshape(values[at + 4 : at + 10][_SYMMETRIC], 3, 3)
        return link.mass * ca.exp(values[at]), center + values[at + 1 : at + 4], root @ root.T

    def _physical(self, values: Any) -> Any:
        parts = []
        for index in self._links:
            mass, center, moments = self._mass_properties(index, values)
            parts += [mass, mass * center, _upper(mass * _inertia(moments + center @ center.T))]
        return flatten([*parts, values[10 * len(self._links) :]])

    def part(self, physical: Any, quantity: str) -> Any:
        """On symbols: one quantity, other than a link's, out of the result of `physical`."""
        return physical[self.places(quantity).tolist()]

    def tree(self, physical: Any, carried: Any = 0.0) -> Tree:
        """On symbols: the tree for the result of `physical`, with `carried` kg more at the tool."""
        tree, offsets = self.arm.tree, self.part(physical, "offset")
        links = [
            dataclasses.replace(link, offset=link.offset - link.multiplier * offsets[link.joint]) for link in tree.links
        ]
        for at, index in enumerate(self._links):
            mass, moment, inertia = ca.vertsplit(physical[10 * at : 10 * at + 10], [0, 1, 4, 10])
            inertia = ca.reshape(inertia[_SYMMETRIC], 3, 3)
            links[index] = dataclasses.replace(links[index], mass=mass, moment=moment, inertia=inertia)
        at_joints = {name: self.part(physical, name) for name in _IN_TREE}
        tree = dataclasses.replace(tree, links=tuple(links), **at_joints)
        return carrying(tree, self.part(physical, "payload") + carried)

    def vector(self, fit: Identified) -> Array:
        """Return the `z` that `identified` turns into `fit`."""
        values = self._values.copy()
        for at, index in enumerate(self._links):
            body, link = self._bodies[index], self.arm.tree.links[index]
            if found := fit.links.get(body.name):
                frame, (center, root) = self.arm.tree.bodies[body.id], _shape(link)
                values[10 * at] = np.log(found.mass / link.mass)
                values[10 * at + 1 : 10 * at + 4] = frame.origin + frame.rotation @ found.center - center
                spread = _root(frame.rotation @ found.matrix @ frame.rotation.T / found.mass)
                values[10 * at + 4 : 10 * at + 10] = (spread - root)[_UPPER]
        for name in _IN_FILE:
            values[self.places(name)] = fit.of_joints(name)
        values[self.places("payload", "delay")] = fit.payload.mass if fit.payload else 0.0, fit.delay
        for name in set(_BY_GAIN) - {"limp_damping"}:
            values[self.places(name)] /= fit.of_joints("gain")
        return ((values - self._values) / self.spreads).clip(self.low, self.high)

    def identified(self, z: Array) -> Identified:
        """Return `z` in the robot file's terms."""
        arm, values, links = self.arm, self.values(z), {}
        for index in self._links:
            body = self._bodies[index]
            frame = arm.tree.bodies[body.id]
            mass, center, moments = (ca.DM(part).full() for part in self._mass_properties(index, ca.DM(values)))
            inertia = mass * frame.rotation.T @ _inertia(ca.DM(moments)).full() @ frame.rotation
            links[body.name] = {
                "mass": _rounded(mass.item()),
                "center": _rounded(frame.rotation.T @ (center.ravel() - frame.origin)),
                "inertia": _rounded(inertia[_UPPER]),
            }
        hand = self._bodies[arm.tree.tool.link]
        frame = arm.tree.bodies[hand.id]
        columns = {name: values[self.places(name)].clip(-np.inf if name == "offset" else 0) for name in _IN_FILE}
        joints = {joint: {name: _rounded(columns[name][j]) for name in _IN_FILE} for j, joint in enumerate(arm.joints)}
        payload, delay = _rounded(values[self.places("payload", "delay")].clip(0))
        tip = _rounded(frame.rotation.T @ (arm.tree.tool.origin - frame.origin))
        header: dict[str, Any] = {
            "format": FORMAT,
            "arm": arm.name,
            "spans": spans_of(arm.robot),
            "actuators": arm.actuators.kind,
        }
        header["with_back_emf"] = arm.actuators.bus_servos
        load = {"mass": payload, "link": hand.name, "position": tip}
        return Identified.model_validate(header | {"delay": delay, "payload": load, "joints": joints, "links": links})


def _shape(link: RigidBody) -> tuple[Array, Array]:
    """Return a link's centre of mass, and the square root of its second moments about that for each kg; m."""
    center = link.moment / link.mass
    return center, _root(link.inertia / link.mass - center @ center * np.eye(3) + np.outer(center, center))


def _root(inertia: Array) -> Array:
    sizes, axes = np.linalg.eigh(np.trace(inertia) / 2 * np.eye(3) - inertia)
    return axes * np.sqrt(sizes.clip(0)) @ axes.T


def _inertia(moments: Any) -> Any:
    return ca.trace(moments) * ca.DM.eye(3) - moments


def _upper(matrix: Any) -> Any:
    return ca.vertcat(*(matrix[i, j] for i, j in zip(*_UPPER, strict=True)))


def _rounded(values: Any) -> Any:
    """Return plain floats of seven digits."""
    return float(f"{values:.7g}") + 0.0 if np.ndim(values) == 0 else [_rounded(value) for value in values]
