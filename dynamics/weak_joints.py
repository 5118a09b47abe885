"""How fast a joint may swing toward the end of its range, if its motor cannot hold its weight in every pose.

Such a joint can count on no deceleration in its worst pose. But it passes that pose, and weight that speeds it up
on the way down slows it on the way up. So what counts is the work done over the whole way to a stop.
"""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from armloop.dynamics.compiler.equations import potential_energy
from armloop.dynamics.compiler.tree import Tree

_WAYS = np.linspace(0.15, 2.5, 24) ** 2  # rad to try a stop within, beside all the room: one ends near the next crest


@dataclass(frozen=True)
class WeakJoint:
    """A joint that turns, without a spring.

    Attributes:
        braking: The deceleration that its motor would give without gravity, rad/s².
        lightest, heaviest: The least and the greatest inertia that it has in any pose, kg m².
        weight: The greatest torque of gravity, N m.
    """

    tree: Tree
    index: int
    braking: float
    lightest: float
    heaviest: float
    weight: float

    def speed(self, q: Any, sign: int, room: Any, approach: float) -> Any:
        """On symbols: the speed in the direction `sign` from which it can stop within `room` (rad), the others at rest.

        As the room runs out, that is at most the room over `approach` (s).
        """
        turn = sign * np.eye(q.numel())[self.index]
        here, quarter, half = (potential_energy(self.tree, q + angle * turn) for angle in (0, np.pi / 2, np.pi))

        def work(way: Any) -> Any:  # against its angle, the weight's energy is a sine
            climb = (quarter - (here + half) / 2) * ca.sin(way) + (half - here) / 2 * (1 - ca.cos(way))
            return self.braking * way + ca.fmin(climb / self.lightest, climb / self.heaviest)

        most = ca.mmax(ca.vertcat(0, work(room), *(work(way) * (way < room) for way in _WAYS.tolist())))
        knee = (self.braking + self.weight / self.lightest) * approach
        return ca.sqrt(2 * most + knee**2) - knee
