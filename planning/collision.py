"""How near a pose comes to a collision, by MuJoCo's own shapes."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Self

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.contacts import BodyPair, Contact, ContactQuery

MARGIN = 0.02
"""The clearance that counts as enough, as a share of the arm's length: a few times the usual error in tracking."""

_ROUGHNESS = 1e-3  # m by which parts that lie on each other may sink further as they part
_LIFT_OFF = 0.5  # rad of a joint within which they must have parted, so that the arm is not dragged; chosen by trial


class CollisionChecker:
    """Measures the clearance between the arm and the scene, and between its own links.

    Attributes:
        margin: The clearance that counts as enough, m.
    """

    def __init__(self, arm: Arm, margin: float = MARGIN) -> None:
        self.arm, self.margin = arm, margin * arm.size
        model = copy.copy(arm.robot.model)
        model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)
        model.opt.o_margin = self.margin
        self._query = ContactQuery(arm.robot, model)
        # Pairs that are allowed to be close count only from a distance of their own down.
        self._close: dict[BodyPair, float] = dict.fromkeys(self._close_at(arm.home), 0.0)
        self._resting: dict[BodyPair, list[tuple[Array, float]]] = {}
        self._unit = np.ones(arm.n)

    def allow(self, names: Sequence[str]) -> None:
        """Ignore these parts of the scene, in place of those that were named before."""
        self._query.allow(names)

    def is_near(self, q: Array, bodies: Sequence[int]) -> bool:
        """Return whether the arm at `q` is within `margin` of one of these bodies."""
        return any(body in bodies for contact in self._query.at(q) for body in contact.bodies)

    def clearance(self, q: Array) -> float:
        """Return the least distance at `q`, up to `margin`; m. Parts close at home count only if they touch."""
        return min([self.margin, *(self._counted(contact, q) for contact in self._query.at(q))])

    def all_clear(self, poses: Array, clearance: float = 0.0) -> bool:
        """Return whether all `poses` (count, n) along a path keep more than `clearance` (m)."""
        coarse_first = itertools.chain(poses[::-8], poses)  # a collision usually spans many poses
        return all(self.clearance(q) > clearance for q in coarse_first)

    def collision(self, q: Array) -> str | None:
        """Return the worst collision at `q` in words, or None if there is none."""
        worst = min(self._query.at(q), key=lambda contact: self._counted(contact, q), default=None)
        return self._query.describe(worst) if worst and self._counted(worst, q) <= 0 else None

    def tolerating(self, ends: Iterable[Array], unit: Array, share: float = 0.5) -> Self:
        """Return a checker for paths between `ends`, at which the arm may be near something, or lie on it.

        Parts that are close at an end need keep only `share` of their distance there. Those that overlap must part as
        the arm leaves that end, by joint distances in `unit` (n,). All other parts count as before.
        """
        other = copy.copy(self)
        other._close, other._resting, other._unit = dict(self._close), {}, unit
        for end in ends:
            for pair, distance in self._close_at(end).items():
                other._close[pair] = min(share * max(distance, 0.0), other._close.get(pair, np.inf))
                if distance <= 0:
                    other._resting.setdefault(pair, []).append((end, distance - _ROUGHNESS))
        return other

    def _close_at(self, q: Array) -> dict[BodyPair, float]:
        """Return the pairs within half of the margin at `q`, and their distances."""
        nearest_last = sorted(self._query.at(q), key=lambda contact: -contact.distance)
        return {contact.bodies: contact.distance for contact in nearest_last if contact.distance < self.margin / 2}

    def _counted(self, contact: Contact, q: Array) -> float:
        """Return the clearance that a contact leaves."""
        least = self._close.get(contact.bodies)
        if least is None:
            return contact.distance
        for end, depth in self._resting.get(contact.bodies, ()):
            least = min(least, depth * (1 - np.abs((q - end) / self._unit).max() / _LIFT_OFF))
        return self.margin if contact.distance > least else contact.distance - least
