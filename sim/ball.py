"""The ball of a throw in MuJoCo: put in the hand, let go, and flown through the air."""

import math
from dataclasses import asdict
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.contacts import part_name
from armloop.dynamics.loading.joints import ancestors
from armloop.dynamics.loading.scene import add_point_mass
from armloop.dynamics.objects import composed, pose_of
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE
from armloop.runtime.interface import Event
from armloop.sim.physics import Physics
from armloop.tasks.throw.ball import BALL, HeldBall
from armloop.tasks.throw.grasp import Gauge

FREE_AFTER = 0.005
"""Seconds without a touch after which a ball has left the fingers. One that slides off a pad chatters for less."""

PARKED = 1e9
"""The damping that keeps a ball still until it is needed."""

_CARRIED = PREFIX + "carried ball"
_AWAY = 0, 0, 1000.0  # where a parked ball is
_REFINEMENT = 3  # of MuJoCo's step: at the usual one, its error in the swing moves a landing by up to 2 mm
_STEADIED = 0.04  # s for which whoever puts the ball in bears its weight, while the fingers' force builds up


class BallInPlay:
    """Give `edit` to a Physics, and then `attach` that. `in_play` makes the right kind.

    The events are `ball` at the start, `release` (position, velocity, q, v), `landing` (position, on) where it first
    comes down or hits something, and `bin` (inside) whenever that changes.

    Attributes:
        free, struck: It has left the hand; and the hand has met it again.
        landing: Where its centre was as it came down, m, (3,); None until then.
    """

    def __init__(self, held: HeldBall) -> None:
        self._held = held
        self.free = self.struck = self._inside = False
        self.landing: Array | None = None
        self._before: tuple[float, Array] | None = None

    def edit(self, source: mujoco.MjSpec) -> None:
        """Append the ball and any bin."""
        raise NotImplementedError

    def attach(self, physics: Physics) -> None:
        """Put the ball in the hand."""
        model, data, held = physics.model, physics.data, self._held
        body = model.body(held.object or BALL)
        self._physics, self._tool = physics, data.site(TOOL_SITE)
        joint, self._own = data.joint(body.jntadr[0]), model.body_rootid[model.geom_bodyid] == body.id
        self._pose, self._twist, self._force = joint.qpos, joint.qvel, joint.qfrc_applied[:3]
        self._position, self._velocity = self._pose[:3], self._twist[:3]
        self._damping = model.dof_damping[body.dofadr[0] :][:6]
        physics.harmless[body.id] |= not held.object  # the task allows that one
        physics.events.append(Event(physics.time, "ball", asdict(held.ball)))

    def position(self) -> Array:
        """Return where the ball's centre is, m, (3,)."""
        return self._position.copy()

    def velocity(self) -> Array:
        """Return that of the free ball at this instant, m/s, (3,). MuJoCo's is half a step old."""
        model = self._physics.model
        return np.asarray(self._velocity + model.opt.timestep / 2 * (model.opt.gravity + self._drag()))

    def _drag(self) -> Array:
        """Return the acceleration that the air gives the ball, (3,)."""
        resistance = self._held.ball.resistance * self._physics.world.drag_scale
        return -resistance * math.hypot(*self._velocity) * self._velocity

    def _leaving(self) -> dict[str, Any]:
        state = {"position": self._position, "velocity": self.velocity(), "q": self._physics.q, "v": self._physics.v}
        return {name: values.tolist() for name, values in state.items()}

    def _fly(self, time: float, step: float) -> None:
        held, physics = self._held, self._physics
        self._force[:] = held.ball.mass * self._drag()
        if self._before and self.landing is None:
            self._watch(time, *self._before)
        self._before = time, self._position.copy()
        if held.bin and self._inside != held.bin.holds(self._position):
            self._inside = not self._inside
            physics.events.append(Event(time, "bin", {"inside": self._inside}))
        if held.object and self.landing is not None:  # it is one of the scene's objects again
            self._force[:], physics.on_step = 0.0, None

    def _watch(self, time: float, earlier: float, before: Array) -> None:
        """Report the landing if it lies between the last two steps."""
        held, now = self._held, self._position
        levels = [(held.floor + held.ball.radius, FLOOR)]
        levels += [(held.bin.mouth[2], "bin")] if held.bin else []
        for height, name in levels:
            if before[2] >= height > now[2]:
                share = (before[2] - height) / (before[2] - now[2])
                point = before + share * (now - before)
                if name == FLOOR or (held.bin and held.bin.holds(point - [0, 0, 1e-6])):
                    return self._land(earlier + share * (time - earlier), point, name)
        for geom in self._touched():
            if not self._in_hand(time, geom):
                return self._land(earlier, before, part_name(self._physics.model, geom))

    def _touched(self) -> list[int]:
        """Return the geoms that the ball met in the last step."""
        data, own = self._physics.data, self._own
        contacts = zip(data.contact.geom.tolist(), data.contact.dist.tolist(), strict=True) if data.ncon else ()
        return [b if own[a] else a for (a, b), distance in contacts if distance < 0 and own[a] != own[b]]

    def _in_hand(self, time: float, geom: int) -> bool:
        """Return whether this geom, which the free ball has met, is one that it flies on from."""
        return False

    def _land(self, time: float, point: Array, on: str) -> None:
        self.landing, self._physics.refinement = point, 1
        self._physics.events.append(Event(float(time), "landing", {"position": point.tolist(), "on": on}))


class IdealRelease(BallInPlay):
    """For an arm without fingers. The ball's mass is part of the hand, until a grip that has closed opens."""

    def edit(self, source: mujoco.MjSpec) -> None:
        tool = source.site(TOOL_SITE)
        add_point_mass(tool.parent, _CARRIED, self._held.ball.mass, tool.pos)
        self._held.add_to(source)

    def attach(self, physics: Physics) -> None:
        super().attach(physics)
        self._geom, self._gripped = physics.model.geom(BALL), physics.grip >= 0.5
        self._masks = self._geom.contype[0], self._geom.conaffinity[0]
        self._geom.contype[0], self._geom.conaffinity[0], self._damping[:] = 0, 0, PARKED
        physics.on_grip = self._follow_grip

    def position(self) -> Array:
        if not self.free:
            self._physics.refresh()
            self._position[:] = self._tool.xpos
        return super().position()

    def velocity(self) -> Array:
        return super().velocity() if self._before else self._velocity.copy()

    def _follow_grip(self) -> None:
        if self._physics.grip >= 0.5:
            self._gripped = True
        elif self._gripped and not self.free:
            self._release()

    def _release(self) -> None:
        physics, model, data = self._physics, self._physics.model, self._physics.data
        jacobian, carried = np.empty((3, model.nv)), model.body(_CARRIED)
        self.position()
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, jacobian, None, model.site(TOOL_SITE).id)
        self._velocity[:] = jacobian @ data.qvel
        model.body_subtreemass[list({0, carried.id, *ancestors(model, carried.id)})] -= carried.mass[0] - 1e-12
        carried.mass[0], self._damping[:] = 1e-12, 0.0
        self._geom.contype[0], self._geom.conaffinity[0] = self._masks
        self.free, physics.on_step = True, self._fly
        physics.events.append(Event(physics.time, "release", self._leaving()))

    def _fly(self, time: float, step: float) -> None:
        if self._before is None:  # MuJoCo's speeds are half a step older than its positions
            self._velocity -= step / 2 * (self._physics.model.opt.gravity + self._drag())
        super()._fly(time, step)


class FingerRelease(BallInPlay):
    """The ball is a free body, which only the fingers' friction holds. A `strike` (by) is a touch after it has left.

    Args:
        closed: The fingers start closed on it. Otherwise it is put between them as they close, as a person would.
            An object that they hold already stays as it is.
    """

    def __init__(self, held: HeldBall, closed: bool) -> None:
        super().__init__(held)
        self._closed, self._waiting, self._open = closed, False, False
        self._steadied_until = self._struck_at = -math.inf
        self._left: Event | None = None

    def edit(self, source: mujoco.MjSpec) -> None:
        if not self._held.object:
            self._held.ball.add_to(source)
            if self._held.bin:
                self._held.bin.add_to(source)

    def attach(self, physics: Physics) -> None:
        super().attach(physics)
        fingers, held = physics.robot.fingers, self._held
        assert fingers and physics.gripper and held.grasp is not None
        self._gripper, self._hand, physics.on_step = physics.gripper, set(fingers.geoms(physics.model)), self._hold
        physics.refinement = _REFINEMENT if physics.gripper.own_loop else 1  # an emulator has to keep real time
        if self._hand.intersection(self._touched()):
            return
        offered = held.grasp + np.r_[physics.world.grasp_offset, 0, 0, 0, 0]
        self._grasp, self._grip = Gauge(fingers, physics.model, held.object or BALL).seat(offered)
        if self._closed:
            physics.close_on(self._grip)
            self._put_in(physics.time)
        else:
            self._position[:], self._damping[:], self._waiting, physics.on_step = _AWAY, PARKED, True, self._wait

    def position(self) -> Array:
        return self._between_the_fingers()[:3] if self._waiting else super().position()

    def _between_the_fingers(self) -> Array:
        self._physics.refresh()
        return composed(pose_of(self._tool.xpos, self._tool.xmat), self._grasp)

    def _wait(self, time: float, step: float) -> None:
        """Put the ball in just before closing fingers would meet it."""
        grip = self._gripper.position + step * self._gripper.velocity
        if grip < self._grip:
            self._open = True
        elif self._open:
            self._put_in(time)

    def _put_in(self, time: float) -> None:
        self._pose[:], self._twist[:], self._damping[:] = self._between_the_fingers(), 0.0, 0.0
        self._force[:] = -self._held.ball.mass * self._physics.model.opt.gravity
        self._waiting, self._steadied_until, self._physics.on_step = False, time + _STEADIED, self._hold

    def _hold(self, time: float, step: float) -> None:
        if time < self._steadied_until:
            return
        if self._hand.intersection(self._touched()):
            self._force[:], self._left = 0.0, None
            return
        self._force[:] = self._held.ball.mass * self._drag()
        self._left = self._left or Event(time, "release", self._leaving())
        if time - self._left.time >= FREE_AFTER:
            self._physics.events.append(self._left)
            self.free, self._physics.on_step = True, self._fly

    def _in_hand(self, time: float, geom: int) -> bool:
        if geom not in self._hand:
            return False
        if time - self._struck_at > FREE_AFTER:
            self._physics.events.append(Event(time, "strike", {"by": part_name(self._physics.model, geom)}))
        self.struck, self._struck_at = True, time
        return True


def in_play(held: HeldBall, closed: bool = True) -> BallInPlay:
    """Return the ball that `held` describes; see `FingerRelease`."""
    return IdealRelease(held) if held.grasp is None else FingerRelease(held, closed)
