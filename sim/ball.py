"""The ball of a throw in MuJoCo: carried by the hand, let go, and flown through the air."""

import math
from dataclasses import asdict

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.contacts import part_name
from armloop.dynamics.loading.joints import ancestors
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE
from armloop.runtime.interface import Event
from armloop.sim.physics import Physics
from armloop.tasks.throw.ball import BALL, HeldBall

_CARRIED = PREFIX + "carried ball"
_PARKED = 1e9  # damping that keeps the free body still until it is needed


class BallInPlay:
    """Give `edit` to a Physics, and then `attach` that. The ball leaves when a gripper that has closed opens.

    Until then its mass is part of the hand. The events are `ball` at the start, `release` (position, velocity, q, v),
    `landing` (position, on) where it first comes down or hits something, and `bin` (inside) whenever that changes.
    """

    def __init__(self, held: HeldBall) -> None:
        self._held = held
        self._gripped = self._free = self._landed = self._inside = False
        self._before: tuple[float, Array] | None = None

    def edit(self, source: mujoco.MjSpec) -> None:
        """Append the ball and any bin."""
        tool = source.site(TOOL_SITE)
        tool.parent.add_body(
            name=_CARRIED, pos=tool.pos, mass=self._held.ball.mass, ipos=(0, 0, 0), inertia=[1e-12] * 3,
            explicitinertial=True,
        )  # fmt: skip
        self._held.add_to(source)

    def attach(self, physics: Physics) -> None:
        """Put the ball in the hand."""
        model, data = physics.model, physics.data
        self._physics, self._geom, self._tool = physics, model.geom(BALL), data.site(TOOL_SITE).xpos
        first, self._masks = model.joint(BALL).dofadr[0], (self._geom.contype[0], self._geom.conaffinity[0])
        self._position, self._velocity = data.joint(BALL).qpos[:3], data.joint(BALL).qvel[:3]
        self._force, self._damping = data.qfrc_applied[first : first + 3], model.dof_damping[first : first + 6]
        self._geom.contype[0], self._geom.conaffinity[0], self._damping[:] = 0, 0, _PARKED
        physics.harmless[model.body(BALL).id], physics.on_grip = True, self._follow_grip
        physics.events.append(Event(physics.time, "ball", asdict(self._held.ball)))

    def position(self) -> Array:
        """Return where the ball's centre is, m, (3,)."""
        if not self._free:
            self._physics.refresh()
            self._position[:] = self._tool
        return self._position.copy()

    def _follow_grip(self) -> None:
        if self._physics.grip >= 0.5:
            self._gripped = True
        elif self._gripped and not self._free:
            self._release()

    def _release(self) -> None:
        physics, model, data = self._physics, self._physics.model, self._physics.data
        position, slopes, carried = self.position(), np.empty((3, model.nv)), model.body(_CARRIED)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, slopes, None, model.site(TOOL_SITE).id)
        self._velocity[:] = slopes @ data.qvel
        model.body_subtreemass[list({0, carried.id, *ancestors(model, carried.id)})] -= carried.mass[0] - 1e-12
        carried.mass[0], self._damping[:] = 1e-12, 0.0
        self._geom.contype[0], self._geom.conaffinity[0] = self._masks
        self._free, physics.on_step = True, self._fly
        state = {"position": position, "velocity": self._velocity, "q": physics.q, "v": physics.v}
        physics.events.append(Event(physics.time, "release", {name: x.tolist() for name, x in state.items()}))

    def _fly(self, time: float, step: float) -> None:
        held, physics, velocity = self._held, self._physics, self._velocity
        drag = -held.ball.resistance * physics.world.drag_scale * math.hypot(*velocity) * velocity
        self._force[:] = held.ball.mass * drag
        if self._before is None:  # MuJoCo's speeds are half a step older than its positions
            velocity -= step / 2 * (physics.model.opt.gravity + drag)
        elif not self._landed:
            self._watch(time, *self._before)
        self._before = time, self._position.copy()
        if held.bin and self._inside != held.bin.holds(self._position):
            self._inside = not self._inside
            physics.events.append(Event(time, "bin", {"inside": self._inside}))

    def _watch(self, time: float, earlier: float, before: Array) -> None:
        """Report the landing if it lies between the last two steps."""
        held, data, now = self._held, self._physics.data, self._position
        levels = [(held.floor + held.ball.radius, FLOOR)]
        levels += [(held.bin.mouth[2], "bin")] if held.bin else []
        for height, name in levels:
            if before[2] >= height > now[2]:
                share = (before[2] - height) / (before[2] - now[2])
                point = before + share * (now - before)
                if name == FLOOR or (held.bin and held.bin.holds(point - [0, 0, 1e-6])):
                    return self._land(earlier + share * (time - earlier), point, name)
        for pair in data.contact.geom[data.contact.dist < 0].tolist() if data.ncon else ():
            if self._geom.id in pair:
                return self._land(earlier, before, part_name(self._physics.model, sum(pair) - self._geom.id))

    def _land(self, time: float, point: Array, on: str) -> None:
        self._landed = True
        self._physics.events.append(Event(float(time), "landing", {"position": point.tolist(), "on": on}))


def in_play(held: HeldBall, closed: bool = True) -> BallInPlay:
    """Return the ball that `held` describes, for a gripper that starts `closed` on it or not."""
    return BallInPlay(held)
