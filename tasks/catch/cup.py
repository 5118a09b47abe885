"""The cup at the tool, and what a simulation needs to lob a ball at it and to watch that ball."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.loading.scene import ANYTHING
from armloop.dynamics.robot import PREFIX, TOOL_SITE
from armloop.tasks.throw.ball import BALL, WALL, Ball

_STAVES = 16  # boxes that make the wall, which is then round to within 2% of its radius
_FRICTION, _STEPPING = 0.1, 0.88  # of the ball; and the share of a bounce that MuJoCo's steps of 1 ms leave
_MASS_PER_AREA = 0.7  # kg/m² of thin plastic: 30 g for the usual cup, of which the controller is not told


@dataclass(frozen=True)
class Cup:
    """Opens along the tool's z. Its inside has this `radius` and `depth`, and begins `offset` beyond the tool; m."""

    radius: float
    depth: float
    offset: float

    @classmethod
    def on(cls, arm: Arm, radius: float, depth: float) -> "Cup":
        """Return a cup whose bottom is just beyond all of the hand."""
        model, data = arm.robot.model, mujoco.MjData(arm.robot.model)
        mujoco.mj_kinematics(model, data)
        tool, hand = data.site(TOOL_SITE), model.body_weldid[model.site(TOOL_SITE).bodyid[0]]
        axis, reach = tool.xmat.reshape(3, 3)[:, 2], 0.0
        for geom in np.flatnonzero((model.body_weldid[model.geom_bodyid] == hand) & (model.geom_contype != 0)):
            along, (middle, half) = axis @ data.geom_xmat[geom].reshape(3, 3), model.geom_aabb[geom].reshape(2, 3)
            reach = max(reach, axis @ (data.geom_xpos[geom] - tool.xpos) + along @ middle + np.abs(along) @ half)
        return cls(radius, depth, float(reach) + 2 * WALL)

    def holds(self, point: Array) -> bool:
        """Return whether a point in the tool's frame is inside."""
        return bool(np.hypot(point[0], point[1]) < self.radius and 0 < point[2] - self.offset < self.depth)

    def add_to(self, source: mujoco.MjSpec) -> None:
        """Append its shapes to the body that has the tool, so that collision checks move them with the hand."""
        site, kinds, middle = source.site(TOOL_SITE), mujoco.mjtGeom, self.radius + WALL / 2
        tool = source.compile().site(TOOL_SITE)
        frame = site.parent.add_frame(pos=tool.pos, quat=tool.quat)
        side = WALL / 2, (self.radius + WALL) * np.tan(np.pi / _STAVES), self.depth / 2
        parts: list[Any] = [(kinds.mjGEOM_CYLINDER, (self.radius + WALL, WALL, 0), (0, 0, self.offset - WALL), 0.0)]
        for angle in np.arange(_STAVES) * 2 * np.pi / _STAVES:
            place = middle * np.cos(angle), middle * np.sin(angle), self.offset + self.depth / 2
            parts.append((kinds.mjGEOM_BOX, side, place, angle))
        for kind, size, place, angle in parts:
            geom = site.parent.add_geom(
                type=kind, size=size, pos=place, quat=(np.cos(angle / 2), 0, 0, np.sin(angle / 2)), mass=0, group=0,
                rgba=(0.15, 0.45, 0.8, 1), material="", meshname="", margin=0, **ANYTHING,
            )  # fmt: skip
            geom.set_frame(frame)

    @staticmethod
    def geoms(model: mujoco.MjModel) -> Array:
        """Return its shapes, in a model to which it was added last."""
        return np.flatnonzero(model.geom_bodyid == model.site(TOOL_SITE).bodyid[0])[-1 - _STAVES :]

    def add_mass(self, source: mujoco.MjSpec) -> None:
        """Append its mass."""
        site, mass = source.site(TOOL_SITE), _MASS_PER_AREA * np.pi * self.radius * (self.radius + 2 * self.depth)
        tool = source.compile().site(TOOL_SITE)
        site.parent.add_body(
            name=PREFIX + "cup", pos=tool.pos, quat=tool.quat, mass=mass, ipos=(0, 0, self.offset + self.depth / 3),
            inertia=[mass * self.radius**2 / 2] * 3, explicitinertial=True,
        )  # fmt: skip


@dataclass(frozen=True)
class Lob:
    """A catch's `held_object`: the cup, and how a simulated thrower and camera behave. No controller reads it.

    Attributes:
        restitution: The share of its speed that the ball keeps in a bounce.
        ready: Where the tool waits, m. The ball is thrown once it has been there for a moment.
        source, aim: The ball leaves from near the one, and comes down within `spread` (m) of the other.
        seconds: Of a usual flight.
        rate, noise, delay: Of the camera: Hz, m in each coordinate, and s.
    """

    cup: Cup
    ball: Ball
    restitution: float
    ready: Array
    source: Array
    aim: Array
    spread: float
    seconds: float
    rate: float
    noise: float
    delay: float
    seed: int

    def add_to(self, source: mujoco.MjSpec) -> None:
        """Append the cup's shapes, and the ball far out of the way."""
        self.cup.add_to(source)
        self.ball.add_to(source, [])
        # A spring and a damper that cannot pull keep this share of the speed, for each damping ratio.
        ratios = np.linspace(0.999, 0.01, 100)
        kept = _STEPPING * np.exp(-2 * ratios * np.arccos(ratios) / np.sqrt(1 - ratios**2))
        geom = source.geom(BALL)
        # MuJoCo turns sliding into lift, which with a rough ball would double the bounce.
        geom.solref[1], geom.condim, geom.friction[0] = np.interp(self.restitution, kept, ratios), 3, _FRICTION
