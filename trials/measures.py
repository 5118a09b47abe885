"""The figures by which trials are compared, each computed the same way for every controller and rate."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.runtime.tick import Intervention
from armloop.trials.layout import LOGGED
from armloop.trials.trial import Trial

SMOOTHING = 0.07
"""Seconds. Four moving averages this long split a signal, at about 5 Hz, into its motion and its chatter.

Unsmoothed, the jerk of a real arm would measure little but its encoders' steps and the loop's rate.
"""


@dataclass(frozen=True)
class Measure:
    """A column of the comparison: `key` in JSON, and its value times `scale` in `unit` for people. Less is better."""

    key: str
    label: str
    unit: str
    meaning: str
    scale: float = 1.0


MEASURES = (
    Measure("error_m", "error", "mm", "The tool's distance from its goal, as the task measures it", 1e3),
    Measure("miss_m", "miss", "mm", "The landing's distance from the target", 1e3),
    Measure("scatter_m", "scatter", "mm", "The miss to expect of such throws: a root mean square", 1e3),
    Measure("error_rad", "angle", "rad", "The error in angle, as the task measures it"),
    Measure("cost", "cost", "", "The task's own cost of what happened, whichever controller ran"),
    Measure("effort", "effort", "N m", "Root mean square over time of the commanded torques' norm"),
    Measure("jerk", "jerk", "rad/s³", "Root mean square of the joint jerks' norm, below about 5 Hz"),
    Measure("chatter", "chatter", "N m", "Root mean square of the commanded torques' norm, above about 5 Hz"),
    Measure("interventions", "safety", "ticks", "Ticks in which the safety layer changed the command"),
    Measure("tick_p50_us", "tick", "µs", "Median work in a tick"),
    Measure("tick_p99_us", "p99", "µs", "99th percentile of the work in a tick"),
    Measure("missed_deadlines", "late", "ticks", "Missed deadlines"),
)


class FigureAccumulator:
    """Takes a trial's ticks a block at a time, and gives its figures."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._rate = trial, float(np.clip(trial.header["rate"], 100, 2000))
        width = round(SMOOTHING * self._rate)
        self._window = functools.reduce(np.convolve, [np.full(width, 1 / width)] * 4)
        self._last = np.empty(0, trial.dtype)  # joins one block to the next
        self._samples = np.empty(0)  # of q and effort, evenly spaced: as many as the window still needs
        self._start = self._duration = self._effort = self._jerk = self._chatter = 0.0
        self._sampled = self._smoothed = self._interventions = 0
        self._work = [np.empty(0, np.float32)]

    def add(self, block: Array) -> None:
        """Take the next ticks."""
        time, q, effort = (np.concatenate([self._last[name], block[name]]) for name in ("time", "q", "effort"))
        values = np.hstack([q, effort])
        if not len(self._last):  # before its first tick the arm was at rest
            self._start, self._samples = time[0], np.tile(values[0], (len(self._window) // 2 + 2, 1))
        self._last = block[-1:].copy()
        self._duration = time[-1] - self._start
        self._effort += np.diff(time) @ np.einsum("ij,ij->i", effort[:-1], effort[:-1])
        self._interventions += int(np.count_nonzero(block["interventions"].astype(int) & ~int(Intervention.STOP)))
        self._work.append(block["work_us"].astype(np.float32))

        count = int(np.fmin(self._duration * self._rate + 1.001, self._sampled + 100 * len(block) + 10_000))
        grid = self._start + np.arange(self._sampled, count) / self._rate
        self._sampled = count
        self._smooth(np.concatenate([self._samples, resample(grid, time, values)]))

    def _smooth(self, samples: Array) -> None:
        n, overlap = len(self._trial.joints), len(self._window) + 2
        self._samples = samples[-overlap:]
        if len(samples) > overlap:
            smooth = np.column_stack([np.convolve(column, self._window, "valid") for column in samples.T])
            middle = len(self._window) // 2
            self._jerk += np.square(np.diff(smooth[:, :n], 3, axis=0) * self._rate**3).sum()
            self._chatter += np.square(samples[middle:-middle, n:] - smooth[:, n:])[3:].sum()
            self._smoothed += len(samples) - overlap

    @property
    def work_us(self) -> Array:
        """The work in each tick so far."""
        return np.concatenate(self._work)

    def figures(self) -> dict[str, float | None]:
        """Return each of MEASURES, None where the trial has none, and `ticks`, `duration` and `tick_max_us`."""
        work, stated = self.work_us, self._trial.metrics
        timing = np.percentile(work, [50, 99, 100]).tolist() if len(work) else [None] * 3
        figures = {measure.key: stated.get(measure.key) for measure in MEASURES} | {
            "effort": np.sqrt(self._effort / self._duration) if self._duration > 0 else None,
            "jerk": np.sqrt(self._jerk / self._smoothed) if self._smoothed else None,
            "chatter": np.sqrt(self._chatter / self._smoothed) if self._smoothed else None,
            "interventions": self._interventions,
            "missed_deadlines": self._trial.summary.get("missed_deadlines"),
            "ticks": len(work),
            "duration": self._duration,
            **dict(zip(["tick_p50_us", "tick_p99_us", "tick_max_us"], timing, strict=True)),
        }
        if self._trial.header.get("plant") == LOGGED:
            figures["interventions"] = None
        return {key: number(value) for key, value in figures.items()}


def resample(times: Array, known_times: Array, values: Array) -> Array:
    """Interpolate the columns of `values` linearly."""
    return np.column_stack([np.interp(times, known_times, column) for column in values.T])


def number(value: Any) -> float | None:
    """Return a finite number as it is, and None for anything else."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value if isinstance(value, int) and abs(value) < 1e300 else None


def mean_and_interval(values: list[float]) -> dict[str, float | None]:
    """Return the `mean` of `n` values and `ci95`, the half-width of its 95% confidence interval (Student's t)."""
    half = None
    if len(values) > 1:
        from scipy.special import stdtrit

        spread = np.std(np.subtract(values, values[0]), ddof=1)  # equal values give exactly 0
        half = number(stdtrit(len(values) - 1, 0.975) * spread / math.sqrt(len(values)))
    return {"mean": number(np.mean(values)) if values else None, "ci95": half, "n": len(values)}
