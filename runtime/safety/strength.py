"""The monitor of strength: it stops a loaded arm before that reaches out to where a motor cannot hold it.

Later is too late. A motor at its limit has nothing left to brake with, so the arm sinks ever faster.
"""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.runtime.observer import Observer
from armloop.runtime.safety.layer import Safety
from armloop.runtime.safety.settings import STRAIN_PERIOD, STRAIN_RISE
from armloop.runtime.safety.stop import brisk_time


class StrengthMonitor:
    """Judges the pose in which a stop would end, by its strain: the share of a motor's limit that holding takes.

    An arm that is past its `holding_share` already may move to where it is less so.
    """

    def __init__(self, arm: Arm, safety: Safety, observer: Observer) -> None:
        self._arm, self._safety, self._observer = arm, safety, observer
        self.reset(arm.home)

    def reset(self, q: Array) -> None:
        """Start to watch an arm that has just been taken hold of at `q`."""
        self._easiest, self._due = q.copy(), -np.inf

    def alarm(self, time: float, q: Array, v: Array) -> str | None:
        """Return why the arm must stop, with the payload that the safety layer has."""
        arm, safety = self._arm, self._safety
        if not (payload := safety.payload.item()):
            self._easiest[:] = q
        if not payload or time < self._due:
            return None
        self._due, end = time + STRAIN_PERIOD, q + v * brisk_time(safety, arm.limits.torque, v) / 2
        holding = safety.holding(end), safety.holding(self._easiest)
        strain, before = np.abs(holding + self._observer.corrections()[0]) / safety.envelope.holding_limits
        least = max(before.max(), arm.holding_share - STRAIN_RISE)
        if strain.max() <= least:
            self._easiest = end
        if not strain.max() > min(least + STRAIN_RISE, 1.0):
            return None
        return (
            f"Joint {arm.joints[strain.argmax()]!r} lacks the torque to hold about {payload:.2g} kg any further out. "
            "Keep the load nearer to the arm's base, or take it off."
        )
