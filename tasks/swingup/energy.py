"""The poses in which an arm's mass is highest and lowest."""

from collections.abc import Callable

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm, Formula
from armloop.dynamics.compiler.equations import potential_energy
from armloop.dynamics.limits import Envelope

_GUESSES, _SWEEPS = 32, 40  # each sweep over the joints leaves a fraction of the error; these leave under a microradian
_FLAT = 1e-3  # of the joint that lifts most: one that lifts less, such as a roll, stays where it is
_INSET = 0.1  # rad from the ends of the ranges, which leaves room to balance


class PotentialEnergy:
    """Ranks poses by their potential energy, J."""

    def __init__(self, arm: Arm, envelope: Envelope) -> None:
        self._arm, self._envelope = arm, envelope
        self._energy = Formula(arm.n, 1, lambda q: potential_energy(arm.tree, q))

    def of(self, poses: Array) -> Array:
        """Return the energy of each of `poses` (..., n)."""
        return np.reshape(self._energy(poses), poses.shape[:-1])

    def extreme(self, sign: int, near: Array, is_clear: Callable[[Array], bool]) -> Array:
        """Return the highest (`sign` 1) or lowest (-1) pose that `is_clear`, of equal ones the nearest to `near`."""
        arm, (low, high) = self._arm, self._envelope.inset(_INSET)
        guesses = self._envelope.sample(np.random.default_rng(0), _GUESSES)
        lifting = np.abs(arm.holding_torque(guesses)).max(axis=0)
        lifts = lifting > _FLAT * lifting.max()
        poses = np.vstack([near, np.where(lifts, guesses, near)])
        tried = [poses.copy()]
        for sweep in range(_SWEEPS):
            for j in np.flatnonzero(lifts).tolist():
                poses[:, j] = self._best_along(j, sign, poses, near[j], low[j], high[j])
            if sweep in (0, _SWEEPS - 1):  # the very lowest are often in the floor
                tried.insert(0, poses.copy())
        poses = arm.kinematics.close_loops(np.round(np.vstack(tried), 6) + 0.0)
        scores = sign * self.of(poses)
        ranks = np.round((scores.max() - scores) / (np.ptp(scores) or 1.0), 5)
        order = np.lexsort((np.linalg.norm(poses - near, axis=1), ranks))
        return next(filter(is_clear, poses[order]), near)

    def _best_along(self, j: int, sign: int, poses: Array, near: float, low: float, high: float) -> Array:
        """Return joint j's best position in each pose. Against its angle, the weight's energy is a sine."""
        trials = np.repeat(poses[None], 3, axis=0)
        if not self._arm.slides[j]:
            trials[:, :, j] = np.array([0, np.pi / 2, np.pi])[:, None]
            first, quarter, half = sign * self.of(trials)
            peak = np.arctan2(2 * quarter - first - half, first - half)
            trials[0, :, j] = peak + 2 * np.pi * np.floor((near - peak) / (2 * np.pi) + 0.5 + 1e-6)
            trials[1:, :, j] = trials[0, :, j] + 2 * np.pi * np.array([[-1], [1]])
        elif np.isfinite(high - low):
            trials[1:, :, j] = [[low], [high]]
        trials[:, :, j] = trials[:, :, j].clip(low, high)
        scores = sign * self.of(trials)
        best = (scores >= scores.max(axis=0) - 1e-9 * np.abs(scores).max()).argmax(axis=0)
        return np.asarray(trials[best, np.arange(len(poses)), j])
