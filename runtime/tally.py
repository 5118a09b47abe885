"""The counts and timings of a run's summary, in memory that does not grow with its length."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from armloop.runtime.interface import Event

_OF_PLANS = ("late", "diverged", "undefined")


class Tally:
    """Counts ticks, those that were `missed`, and those in which the safety layer made `interventions`.

    Attributes:
        flags: Every Intervention that there has been.
    """

    def __init__(self) -> None:
        self.missed = self.interventions = self.flags = 0
        self._work: defaultdict[int, int] = defaultdict(int)  # a histogram, in tenths of a µs
        self._plans: Counter[str] | None = None

    def add_tick(self, work_us: float) -> None:
        """Count a tick that took this much work."""
        width = 1 if work_us < 100 else 50 if work_us < 1000 else 1000  # few bins for a long tail
        self._work[width * int(10 * work_us / width)] += 1

    def expect_plans(self) -> None:
        """Report on a planner, even if none of its plans arrives."""
        self._plans = self._plans or Counter()

    def add_plan(self, plan: Event) -> None:
        """Count a `plan` event."""
        assert self._plans is not None
        self._plans.update({name: int(plan.details.get(name, 0)) for name in _OF_PLANS}, plans=1)

    def summary(self) -> dict[str, Any]:
        """Return `ticks`, `missed_deadlines`, `tick_us`, `interventions` and `planner`."""
        work, counts = np.array(sorted(self._work.items()) or [(0, 0)]).T
        quantiles = (work[np.searchsorted(counts.cumsum(), np.array([0.5, 0.99, 1]) * counts.sum())] / 10).tolist()
        plans = self._plans
        return {
            "ticks": int(counts.sum()),
            "missed_deadlines": self.missed,
            "tick_us": dict(zip(("p50", "p99", "max"), quantiles, strict=True)),
            "interventions": self.interventions,
            "planner": None if plans is None else {name: plans[name] for name in ("plans", *_OF_PLANS)},
        }
