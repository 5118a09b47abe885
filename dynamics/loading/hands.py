"""Which joints of a robot file are fingers: told by their names, by how they are tied, or by their shapes."""

import itertools
import math
import re
from typing import NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.loading.joints import HINGE, Coupling, ancestors
from armloop.dynamics.loading.shapes import Outline, shapes_of

_FINGER = re.compile(r"finger|jaw|knuckle|claw|thumb", re.IGNORECASE)
_NO_FINGER = re.compile(r"roll|rot|pitch|yaw|twist|wrist|fixed|static|cam", re.IGNORECASE)
_MOST_LINKS = 5  # in one finger: a thumb's
_SHORT = 0.5  # of the arm before them, for fingers that nothing but their shapes gives away
_WIDEST_JAW = 2.4  # rad; a wrist bends further


class Hand(NamedTuple):
    """A link, and the fingers that it carries: the first body of each, and all their joints."""

    body: int
    fingers: list[int]
    joints: list[str]


def carried(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    """Return these bodies, and all that they carry."""
    found = set(bodies)
    for body in range(min(bodies, default=model.nbody), model.nbody):
        if model.body_parentid[body] in found:
            found.add(body)
    return sorted(found)


def find_hands(
    model: mujoco.MjModel, names: list[str], couplings: dict[str, Coupling], gripper: str | None
) -> list[Hand]:
    """Return the hands among the joints `names`. One of them has the joint `gripper`, if that is given."""
    links = _Links(model, names, couplings)
    hands: list[Hand] = []
    for test in (links.opposed, links.jaw):  # a finger of several links would pass for a hand with a jaw
        for link in links.below:
            taken = [{*ancestors(model, hand.body), *carried(model, hand.fingers)} for hand in hands]
            if link and not any(link in each for each in taken) and (fingers := test(link)):
                hands.append(links.hand(link, fingers))
    hands = [hand for hand in hands if all(links.leader(name) in (None, *hand.joints) for name in hand.joints)]
    if gripper in names and not any(gripper in hand.joints for hand in hands):
        tied = [name for name in names if (links.leader(name) or name) == (links.leader(gripper) or gripper)]
        bodies = sorted({int(model.joint(name).bodyid[0]) for name in tied})
        named = links.hand(links.above(bodies[-1]), [body for body in bodies if links.above(body) not in bodies])
        hands = [named, *(hand for hand in hands if not set(hand.joints) & set(named.joints))]
    return hands


def jaw_gaps(model: mujoco.MjModel, hand: int, joint: str) -> Array:
    """Return how far the tip of a jaw is from the `hand` link's shapes at each end of its range, in jaw lengths."""
    data, moved, gaps = mujoco.MjData(model), model.joint(joint), []
    jaw = shapes_of(model, carried(model, [int(moved.bodyid[0])]))
    fixed = shapes_of(model, np.flatnonzero(model.body_weldid == hand).tolist())
    if not (jaw and fixed):
        return np.full(2, np.inf)
    for end in moved.range:
        data.joint(joint).qpos[0] = end
        mujoco.mj_kinematics(model, data)
        points, pivot = Outline.cloud(jaw, data), data.xanchor[moved.id if moved.type[0] == HINGE else 0]
        reach = np.linalg.norm(points - pivot, axis=1)
        gaps.append(np.linalg.norm(Outline.cloud(fixed, data) - points[reach.argmax()], axis=1).min() / reach.max())
    return np.array(gaps)


class _Links:
    """The arm's tree. A link goes by the body that has its joints."""

    def __init__(self, model: mujoco.MjModel, names: list[str], couplings: dict[str, Coupling]) -> None:
        self._model, self._names, self._couplings = model, names, couplings
        self._data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, self._data)
        self._joints: dict[int, list[str]] = {}
        for name in names:
            self._joints.setdefault(int(model.joint(name).bodyid[0]), []).append(name)
        self.below = {link: [each for each in self._joints if self.above(each) == link] for link in self._joints}

    def above(self, link: int) -> int:
        return int(self._model.body_weldid[self._model.body_parentid[link]])

    def leader(self, name: str) -> str | None:
        return self._couplings[name].leader if name in self._couplings else None

    def hand(self, link: int, fingers: list[int]) -> Hand:
        bodies = carried(self._model, fingers)
        return Hand(link, fingers, [name for body in bodies for name in self._joints.get(body, ())])

    def opposed(self, link: int) -> list[int]:
        """Return the fingers of a link that has two or more."""
        branches = self.below[link]
        if len(branches) < 2 or max(map(self._depth, branches)) > _MOST_LINKS:
            return []
        named = sum(any(map(self._named, carried(self._model, [each]))) and self._slim(each) for each in branches)
        found = named > 1 or any(self._twins(link, *pair) for pair in itertools.combinations(branches, 2))
        return [each for each in branches if "cam" not in self._joints[each][0].lower()] if found else []

    def jaw(self, link: int) -> list[int]:
        """Return the one finger of a link, which closes on the link itself."""
        branches = self.below[link]
        if self._named(link) or max(map(self._depth, branches), default=0) > 3:
            return []
        return [each for each in branches if self._named(each) or (len(branches) == 1 and self._bites(link, each))]

    def _depth(self, link: int) -> int:
        return len(self._joints[link]) + max(map(self._depth, self.below[link]), default=0)

    def _slim(self, link: int) -> bool:
        """Return whether a branch is no short arm with a hand of its own."""
        return self._named(link) or not any(self.opposed(each) for each in self._below_all(link))

    def _below_all(self, link: int) -> list[int]:
        return [body for body in carried(self._model, [link]) if body in self._joints]

    def _named(self, body: int) -> bool:
        joints, name = " ".join(self._joints.get(body, ())), self._model.body(body).name
        says_so = _FINGER.search(f"{joints} {name}") or "grip" in joints.lower()
        return bool(joints and says_so and not _NO_FINGER.search(f"{joints} {name}"))

    def _twins(self, link: int, a: int, b: int) -> bool:
        """Return whether two branches are alike, and either small or worked by one motor."""
        model, (first, second) = self._model, (self.hand(link, [each]).joints for each in (a, b))
        if len(first) != len(second) or not math.isclose(*model.body_subtreemass[[a, b]], rel_tol=0.3):
            return False
        motors = [{self.leader(name) or name for name in joints} for joints in (first, second)]
        return bool(motors[0] & motors[1]) or self._size(a) < _SHORT * self._length(link)

    def _bites(self, link: int, jaw: int) -> bool:
        """Return whether the last hinge of an arm brings a short link's tip up to the link before, and away."""
        joint = self._model.joint(self._joints[jaw][0])
        hinged = self._depth(jaw) == 1 and joint.type[0] == HINGE and joint.limited[0]
        if not (hinged and np.ptp(joint.range) < _WIDEST_JAW and len(self._names) > 3):
            return False
        gaps = jaw_gaps(self._model, link, joint.name)
        return gaps.min() < 0.25 and gaps.max() > 2 * gaps.min() + 0.1 and self._size(jaw) < _SHORT * self._length(link)

    def _size(self, link: int) -> float:
        """Return how far a branch's shapes and centres of mass lie apart, m."""
        bodies = carried(self._model, [link])
        points = np.vstack([self._data.xipos[bodies], Outline.cloud(shapes_of(self._model, bodies), self._data)])
        return float(np.linalg.norm(np.ptp(points, axis=0)))

    def _length(self, link: int) -> float:
        """Return the length of the arm from its first joint to this link's fingers, m."""
        chain = [self.below[link][0], *(body for body in ancestors(self._model, link) if body in self._joints)]
        return float(np.linalg.norm(np.diff(self._data.xpos[chain], axis=0), axis=1).sum())
