"""True values that no sensor of the arm gives, by which a run's safety is judged."""

from collections import deque

MEAN_OVER = 0.05
"""Seconds over which a peak force is averaged. A rigid impact's own peak depends only on the simulation's step."""


class PeakForce:
    """The greatest mean of a force over `MEAN_OVER` seconds, N. Time for which nothing is added counts as no force."""

    def __init__(self) -> None:
        self._impulses: deque[tuple[float, float]] = deque()
        self._sum = self._peak = 0.0

    def add(self, time: float, step: float, force: float) -> None:
        """Count `force` as acting for `step` seconds from `time`."""
        self._impulses.append((time + step / 2, force * step))
        self._sum += force * step
        while self._impulses[0][0] < time + step - MEAN_OVER:
            self._sum -= self._impulses.popleft()[1]
        self._peak = max(self._peak, self._sum / MEAN_OVER)

    def take(self) -> float:
        """Return the peak since the last call."""
        peak, self._peak = self._peak, 0.0
        return peak
