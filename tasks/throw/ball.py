"""The ball and the bin: their shapes in MuJoCo, and the ball's flight on symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.tree import WORLD, Tree
from armloop.dynamics.loading.scene import ANYTHING
from armloop.dynamics.robot import PREFIX

AIR_DENSITY = 1.2  # kg/m³
BALL, BIN = PREFIX + "ball", PREFIX + "bin"
WALL = 0.006
"""The thickness of the bin's wall, m."""

_STAVES = 24  # boxes that make the bin's wall, which is then round to within 1% of its radius
_FLIGHT_STEPS = 4  # of Runge-Kutta; drag bends a flight so little that few are enough
_MOST_SPEEDING = 30.0  # speed limits a second; the safety layer acts at up to 100


@dataclass(frozen=True)
class Ball:
    """A sphere: `mass` in kg, `radius` in m, and its `drag` coefficient."""

    mass: float
    radius: float
    drag: float

    @property
    def resistance(self) -> float:
        """The deceleration in air, divided by the speed squared; 1/m."""
        return AIR_DENSITY * self.drag * np.pi * self.radius**2 / (2 * self.mass)

    def add_to(self, source: mujoco.MjSpec, hand: Sequence[str] = ()) -> None:
        """Append the ball as a free body, far out of the way. It passes through the bodies in `hand`."""
        body = source.worldbody.add_body(
            name=BALL, pos=(0, 0, 1000), mass=self.mass, ipos=(0, 0, 0), explicitinertial=True,
            inertia=[0.4 * self.mass * self.radius**2] * 3,
        )  # fmt: skip
        body.add_freejoint(name=BALL)
        body.add_geom(
            name=BALL, type=mujoco.mjtGeom.mjGEOM_SPHERE, size=(self.radius, 0, 0), rgba=(0.95, 0.35, 0.1, 1),
            material="", group=0, margin=0, priority=1, solref=(0.006, 0.35), condim=6,
            friction=(0.8, 0.005, 0.1 * self.radius), **ANYTHING,
        )  # fmt: skip
        for name in hand:
            source.add_exclude(bodyname1=BALL, bodyname2=name)


@dataclass(frozen=True)
class Bin:
    """A round bin on a stand. `mouth` (3,) is the centre of its rim; `radius` is inside; `floor` is a height; m."""

    mouth: Array
    radius: float
    floor: float

    @property
    def depth(self) -> float:
        """From the rim down to the bottom, m."""
        return float(min(self.mouth[2] - self.floor, 3 * self.radius))

    def holds(self, point: Array) -> bool:
        """Return whether a point is inside."""
        x, y, z = point - self.mouth
        return bool(np.hypot(x, y) < self.radius and -self.depth - WALL < z < 0)

    def add_to(self, source: mujoco.MjSpec) -> None:
        """Append the bin as one fixed body."""
        body, kinds = source.worldbody.add_body(name=BIN, pos=self.mouth), mujoco.mjtGeom
        look = {"rgba": (0.15, 0.45, 0.8, 1), "material": "", "group": 0, "margin": 0, "mass": 0, **ANYTHING}
        middle, outer = self.radius + WALL / 2, self.radius + WALL
        for angle in np.arange(_STAVES) * 2 * np.pi / _STAVES:
            body.add_geom(
                type=kinds.mjGEOM_BOX, size=(WALL / 2, outer * np.tan(np.pi / _STAVES), self.depth / 2),
                pos=(middle * np.cos(angle), middle * np.sin(angle), -self.depth / 2),
                quat=(np.cos(angle / 2), 0, 0, np.sin(angle / 2)), **look,
            )  # fmt: skip
        if (stand := (self.mouth[2] - self.floor - self.depth) / 2) > 0:
            body.add_geom(type=kinds.mjGEOM_CYLINDER, size=(outer, stand, 0), pos=(0, 0, -self.depth - stand), **look)


@dataclass(frozen=True)
class HeldBall:
    """A ball in the hand, whose bodies `hand` names, and what it may land on: the `floor` (a height, m) or a bin.

    Attributes:
        grasp: Its pose between the fingers, in the tool's frame, (7,); None for an ideal release.
        object: The scene's object that is thrown, if it is one. `ball` then encloses it, and the bin is the scene's.
    """

    ball: Ball
    hand: list[str]
    floor: float
    bin: Bin | None
    grasp: Array | None = None
    object: str | None = None

    def add_to(self, source: mujoco.MjSpec) -> None:
        """Append the ball, and any bin, to a model of the arm whose fingers do not move."""
        self.ball.add_to(source, [*self.hand, *filter(None, [self.object])])
        if self.bin and not self.object:
            self.bin.add_to(source)


def usual_mass(arm: Arm) -> float:
    """Return a round mass for a ball that suits this arm and its hand, kg.

    The safety layer's model has no ball, so it expects the torque that bears one to speed the joints up.
    On a light wrist that must stay well short of what it takes for a limit violation.
    """
    tree, n = arm.tree, arm.n
    by_arm = 0.016 * sum(link.mass for link in tree.links) ** (2 / 3)
    weight = np.linalg.norm(tree.gravity) * arm.tool_velocity(arm.home, np.eye(n))  # of 1 kg, along x, y and z
    speeding = np.linalg.norm(np.linalg.solve(arm.mass_matrix(arm.home).reshape(n, n), weight), axis=1)
    by_wrist = _MOST_SPEEDING / max((speeding / arm.limits.speed).max(), 1e-9)
    return float(f"{max(1e-3, min(by_arm, by_wrist, tree.links[tree.tool.link].mass / 4)):.1g}")


def hand_links(tree: Tree, within: float) -> set[int]:
    """Return the links that hold the ball: the tool's, those beyond it, and those that end `within` m of the tool."""
    links, index, distance = set(), tree.tool.link, float(np.linalg.norm(tree.tool.origin))
    while index != WORLD:
        links.add(index)
        if distance > within:
            break
        index, distance = tree.links[index].parent, distance + float(np.linalg.norm(tree.links[index].origin))
    for index, link in enumerate(tree.links):
        if link.parent in links and link.parent >= tree.tool.link:
            links.add(index)
    return links


def fly(position: Any, velocity: Any, height: Any, resistance: Any, gravity: float) -> tuple[Any, Any, Any]:
    """On symbols: where (3,), how fast (3,) and after how long the ball comes down through `height`.

    A ball that never gets so high is taken at its highest, so the height of the result tells.
    """
    down = ca.SX([0, 0, -gravity])

    def fall(position: Any, velocity: Any) -> Any:
        squared = velocity[2] ** 2 + 2 * gravity * (position[2] - height)
        return (velocity[2] + ca.sqrt(ca.fmax(squared, 1e-6))) / gravity

    def acceleration(velocity: Any) -> Any:
        return down - resistance * ca.sqrt(ca.sumsqr(velocity) + 1e-6) * velocity

    elapsed = 0
    # Runge-Kutta steps, each a share of the time that is left without air. The last two only mop up.
    for parts in [*range(_FLIGHT_STEPS, 0, -1), 1, 1]:
        h = fall(position, velocity) / parts
        k1 = acceleration(velocity)
        k2 = acceleration(velocity + h / 2 * k1)
        k3 = acceleration(velocity + h / 2 * k2)
        k4 = acceleration(velocity + h * k3)
        position = position + h * velocity + h**2 / 6 * (k1 + k2 + k3)
        velocity, elapsed = velocity + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), elapsed + h
    return position, velocity, elapsed
