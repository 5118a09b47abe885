"""What touches an arm, by MuJoCo's exact shapes. Planners, the safety layer and the simulation all ask here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import unknown
from armloop.dynamics.robot import PREFIX, Robot

BodyPair = tuple[int, int]


class Contact(NamedTuple):
    """Two parts that are `distance` apart (m); negative if they overlap. `bodies` are in rising order.

    `place` is its index among MuJoCo's contacts.
    """

    bodies: BodyPair
    geoms: tuple[int, int]
    distance: float
    place: int = 0


def arm_bodies(robot: Robot) -> Array:
    """Return, for each body of the model, whether the arm's joints move it."""
    model = robot.model
    return np.isin(model.body_treeid, model.dof_treeid[robot.dofs])


def part_name(model: mujoco.MjModel, geom: int) -> str:
    """Return what users call the owner of a geom: a link, "floor", "obstacle 1", or a fixture's own name."""
    body = model.geom_bodyid[geom]
    return (model.body(body).name if body else model.geom(geom).name or "world").removeprefix(PREFIX)


def scene_parts(robot: Robot) -> dict[str, int]:
    """Return by name the bodies that the arm may be allowed to touch: "floor", "obstacle 1", and the file's own."""
    others = np.flatnonzero(~arm_bodies(robot) & (robot.model.body_geomnum > 0)).tolist()
    return {robot.model.body(body).name.removeprefix(PREFIX): body for body in others if body}


def scene_bodies(robot: Robot, names: Sequence[str], parts: dict[str, int] | None = None) -> list[int]:
    """Return the bodies that `names` stand for, among `parts` or else the `scene_parts`."""
    known = scene_parts(robot) if parts is None and names else parts or {}
    for name in names:
        if not (isinstance(name, str) and name in known):
            raise unknown("part of the scene in `may_touch`", str(name), known)
    return [known[name] for name in names]


class ContactQuery:
    """Picks the contacts that count: those of a `watched` body, unless either body is `allowed` to be touched.

    Pairs that were made to overlap are excluded in the model itself, when it is loaded.

    Attributes:
        model, data: MuJoCo's. The default is the robot's model, with data of its own.
        watched, allowed: For each body. At first the arm's moving links are watched, and nothing is allowed.
    """

    def __init__(self, robot: Robot, model: mujoco.MjModel | None = None, data: mujoco.MjData | None = None) -> None:
        self.robot, self.model = robot, model or robot.model
        self.data = data or mujoco.MjData(self.model)
        self.watched, self.allowed = arm_bodies(robot), np.zeros(self.model.nbody, dtype=bool)
        self._named: list[int] = []
        self._owners: list[int] = self.model.geom_bodyid.tolist()
        self.of_arm: list[bool] = self.watched[self.model.geom_bodyid].tolist()
        self._is_fixed: list[bool] = (self.model.body_weldid[self.model.geom_bodyid] == 0).tolist()

    def allow(self, names: Sequence[str]) -> None:
        """Allow the parts of the scene with these names, in place of those that were named before."""
        bodies = scene_bodies(self.robot, names)
        self.allowed[self._named] = False
        self.allowed[bodies], self._named = True, bodies

    def at(self, q: Array) -> Iterator[Contact]:
        """Put the arm at `q` (n,), and return the contacts there."""
        self.robot.place(self.data, q)
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)
        return self.present()

    def present(self) -> Iterator[Contact]:
        """Yield the contacts that MuJoCo last found in `data`. Within the model's margin they need not overlap."""
        if not self.data.ncon:
            return
        contacts, watched, allowed = self.data.contact, self.watched, self.allowed
        pairs = zip(contacts.geom.tolist(), contacts.dist.tolist(), strict=True)
        for place, ((first, second), distance) in enumerate(pairs):
            a, b = self._owners[first], self._owners[second]
            if (watched[a] or watched[b]) and not (allowed[a] or allowed[b]):
                yield Contact((a, b) if a < b else (b, a), (first, second), distance, place)

    def is_on_scene(self) -> bool:
        """Return whether MuJoCo last found the arm touching something that cannot move."""
        arm, fixed = self.of_arm, self._is_fixed
        return any((arm[a] and fixed[b]) or (arm[b] and fixed[a]) for a, b in self.data.contact.geom.tolist())

    def describe(self, contact: Contact) -> str:
        """Return a contact in words."""
        return " touches ".join(repr(part_name(self.model, geom)) for geom in contact.geoms)
