"""Learning from throws: the dynamics and the gripper's delay from the encoders, and the drag from the landings."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armloop.calibration.identification.fitting import refine
from armloop.calibration.identification.prediction import Predictor, Windows
from armloop.calibration.identification.recordings import Recording, from_trial
from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.identified import Identified
from armloop.dynamics.loading.bundle import unpack
from armloop.dynamics.opening import opening
from armloop.dynamics.parameters import ModelParameters
from armloop.dynamics.robot import Robot
from armloop.tasks.throw.task import Throw
from armloop.trials.trial import Trial

_DELAYS = np.arange(-0.008, 0.3, 0.00025)  # s: the release delays that are tried
# What is expected before any throw, as standard deviations: the release delay (s), the drag's scale, a miss that
# repeats and one that does not (m). A landing far from the target is also measured and predicted less well.
_DELAY, _DRAG, _BIAS, _SCATTER, _FAR = 0.05, 0.3, 0.01, 0.004, 0.02
_OPENED = 0.05  # of its stroke: a gripper is timed until it has opened this far, by when it is fast
_TIMED = 0.001  # s: the standard deviation of a release delay that was timed so, which is under a tick on any bus
_MISTIMED = 0.5  # m of further scatter for each s by which a release is off: the fingers' effect was not rehearsed then
_FOLLOWING = 40.0  # rad/s: the bandwidth of the observer that tells the speed at the release


@dataclass(frozen=True)
class ThrowFit:
    """What the next throw should go by: the arm's parameters, and `task.aim` (m, (2,)) for the miss that is left."""

    identified: Identified
    aim: Array


def task_of(trial: Trial, robot: Robot) -> Throw:
    """Return a trial's throw, on the robot file's model."""
    options = {key: value for key, value in trial.launch["task"].items() if key != "kind"}
    return Throw(Arm(robot.nominal or robot), 1 / trial.header["rate"], **options)


def _opening_tick(trial: Trial) -> int | None:
    """Return the tick in which the gripper was told to let go, if it was."""
    falls = np.flatnonzero(np.diff((trial.applied_grip >= 0.5).astype(int)) < 0)
    return int(falls[0]) + 1 if len(falls) else None


def _opened(recording: Recording, trial: Trial) -> float:
    """Return the time of that tick, s; infinity if there is none."""
    return np.inf if (tick := _opening_tick(trial)) is None else float(recording.time[tick])


def _shift(trial: Trial) -> Array:
    """Return how far the fingers were expected to move the landing, which the throw was aimed for already; m, (3,)."""
    return np.r_[trial.metrics.get("release_shift") or (0.0, 0.0), 0.0]


def with_ball(recording: Recording, trial: Trial, mass: float, lag: float) -> Recording:
    """Return a throw's recording with the ball in the hand until `lag` s after the command to open took effect."""
    return replace(recording, carried=mass * (recording.time < _opened(recording, trial) + lag))


class ThrowLearner:
    """Learns from a series of throws at one target. It reads of a trial what a real arm would give, and no more.

    Args:
        first: The first throw. What was known of the arm then is what holds where the data say nothing.
    """

    def __init__(self, first: Trial) -> None:
        robot = unpack(first.attachments["robot"])
        self.task, self._known = task_of(first, robot), robot.identified
        self._model = Predictor(ModelParameters(self.task.arm))
        given, known = self.task.options, self._known
        self._delay = robot.release_delay if given.release_delay is None else given.release_delay
        self._drag = known.drag_scale if known and "drag_scale" not in given.model_fields_set else given.drag_scale

    def learn(self, trials: Sequence[Trial], landings: Sequence[Array | None]) -> ThrowFit:
        """Learn from all the throws so far. A landing is the ball's centre, m, (3,); None if nobody saw it."""
        bare = [from_trial(trial, unpack(trial.attachments["robot"])) for trial in trials]
        delay, drag, bias = self._delay, self._drag, -np.array(self.task.options.aim)
        for _ in range(2):  # the fit needs to know when the ball's weight left the hand
            recordings = [with_ball(*pair, self.task.ball.mass, delay) for pair in zip(bare, trials, strict=True)]
            found, z = refine(self._model, recordings, self._known)
            timed = [took - found.delay for trial in trials if (took := self._timed_release(trial)) is not None]
            prior = (float(np.median(timed)), _TIMED) if timed else (self._delay, _DELAY)
            seen = [
                (
                    landing - _shift(trial),
                    *self._around_release(recording, _opened(recording, trial), found, z),
                    abs(prior[0] - (trial.launch["task"].get("release_delay") or self._delay)) if timed else 0.0,
                )
                for trial, recording, landing in zip(trials, recordings, landings, strict=True)
                if landing is not None
            ]
            earlier, (delay, drag, bias) = delay, self._explain(seen, *prior) if seen else (prior[0], drag, bias)
            if abs(delay - earlier) < 0.002:
                break
        update = {"release_delay": round(delay, 5), "drag_scale": round(drag, 4)}
        return ThrowFit(found.model_copy(update=update), -bias)

    def _timed_release(self, trial: Trial) -> float | None:
        """Return the seconds from the command to open until the ball was free, if the gripper's encoder tells."""
        fingers, grasp, tick = self.task.arm.robot.fingers, self.task.grasp, _opening_tick(trial)
        if not (fingers and grasp and tick and "gripper" in trial.header["signals"]):
            return None
        time, grip = trial.time[tick:], trial.gripper[tick:, 0]
        if (opened := grip[0] - np.minimum.accumulate(grip))[-1] < _OPENED:
            return None
        past = int(np.argmax(opened >= _OPENED))
        took = np.interp(_OPENED, opened[past - 1 : past + 1], time[past - 1 : past + 1]) - time[0]
        _, times, grips = opening(fingers, grasp.grip)  # from when the ball is free; the encoder leads by the backlash
        return float(took - np.interp(_OPENED - fingers.drive.backlash / fingers.drive.travel, grips - grips[0], times))

    def _around_release(self, recording: Recording, opened: float, found: Identified, z: Array) -> list[Array]:
        """Return the joints' positions and speeds at each release delay that is tried, (delays, n) each."""
        times, n = opened + found.delay + _DELAYS, self.task.arm.n
        window = Windows(self._model, [recording], [(0, times[0] - 0.2)], np.ptp(times) + 0.25)
        states = window.states(z, _FOLLOWING)[0, :, : 2 * n]
        states = np.column_stack([np.interp(times, window.times[0], column) for column in states.T])
        return [states[:, :n] - found.of_joints("offset"), states[:, n:]]

    def _lands(self, q: Array, v: Array, height: float, drag: float) -> Array:
        self.task.landing(q[0], v[0])  # so that the copy shares its kernel
        task, ball = copy.copy(self.task), self.task.values["ball"].copy()
        ball[1] = task.ball.resistance * drag
        task.values = task.values | {"goal": np.r_[task.target[:2], height], "ball": ball}
        return task.landing(q, v)[:, :2]

    def _explain(self, seen: Sequence[Sequence[Any]], delay: float, deviation: float) -> tuple[float, float, Array]:
        """Return the likeliest release delay, drag scale and repeating miss, given what is known of the delay (s).

        A good throw hardly depends on its timing, so the landing is far from linear in the delay, and every delay is
        tried. For each, the other three follow by linear least squares.
        """
        misses, jacobians = [], []
        for landing, q, v, mistimed in seen:
            scatter = _SCATTER + _FAR * np.linalg.norm(landing[:2] - self.task.target[:2]) + _MISTIMED * mistimed
            usual, slower = (self._lands(q, v, landing[2], self._drag + more) for more in (0.0, _DRAG))
            misses.append((landing[:2] - usual) / scatter)
            shifts = np.broadcast_to(_BIAS * np.eye(2), (len(q), 2, 2))
            jacobians.append(np.concatenate([(slower - usual)[..., None], shifts], axis=2) / scatter)
        miss, jacobian = np.concatenate(misses, axis=1)[..., None], np.concatenate(jacobians, axis=1)
        others = np.linalg.solve(jacobian.mT @ jacobian + np.eye(3), jacobian.mT @ miss)
        costs = ((miss - jacobian @ others) ** 2).sum(axis=(1, 2)) + (others**2).sum(axis=(1, 2))
        best = np.nanargmin(costs + ((_DELAYS - delay) / deviation) ** 2)
        drag = np.clip(self._drag + _DRAG * others[best, 0, 0], 0.0, 10.0)
        return float(_DELAYS[best]), float(drag), _BIAS * others[best, 1:, 0]
