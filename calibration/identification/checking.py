"""What a short, slow motion shows of an arm's actuators, beside what its model assumes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from armloop.calibration.identification.fitting import HORIZON, bandwidth_for, places_in, rms
from armloop.calibration.identification.prediction import Predictor, Windows
from armloop.calibration.identification.recordings import Recording
from armloop.calibration.identification.search import LevenbergMarquardt
from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.identified import Identified
from armloop.dynamics.parameters import ModelParameters
from armloop.dynamics.robot import Robot

# By how much a figure may differ, on top of two standard deviations, before it is named.
TOLERANCE = {
    "delay": 0.003,  # s: the jitter of a host and its USB
    "stiffness": 0.15,  # as a share, like the next: a good robot file's masses are that far off
    "torque_scale": 0.15,
    "backlash": 0.006,  # rad: four counts of a servo's encoder
    "payload": 0.02,  # as a share of the arm's mass
    "residual": 0.01,  # rad
}
_FITTED = "gain", "delay", "friction", "damping", "armature", "backlash", "payload"
_KNOWN_GAIN = 0.035  # the standard deviation under which it is a joint's load, and not the prior, that gave its gain
_REVERSED = 0.1  # the share of the time for which the torque must push each way, for the backlash to be crossed
_PROFILES = 160 / np.sqrt(2) ** np.arange(11)  # rad/s²: from one that hardly shows, to slower than any from a factory
_BETTER, _ALIKE = 0.9, 1.05  # ratios of two fits' errors
_LOOSE = 0.025  # rad of backlash more than is assumed
_SUBSTEPS = 5  # of the profile in each tick
_MEAN = 0.25  # s over which torques are averaged before they are compared, so that their timing hardly matters


class Measurement(NamedTuple):
    """One figure, in SI units. `joint` is None for the whole arm's, and `measured` if the motion did not show it."""

    quantity: str
    joint: str | None
    measured: float | None
    assumed: float
    differs: bool


class ActuatorCheck:
    """Fits an arm's actuators and delay, with its masses as they are assumed to be.

    Args:
        robot: As it was driven, with anything that was identified before.
        bus_delay: The delay that its bus accounts for, s.

    Attributes:
        identified: What was assumed, with what `measure` has found to differ.
    """

    def __init__(self, robot: Robot, bus_delay: float) -> None:
        self._robot, known = robot, robot.identified
        parameters = self._parameters = ModelParameters(Arm(robot.nominal or robot))
        self._prior = parameters.vector(known) if known else np.zeros(len(parameters.entries))
        backlash = parameters.places("backlash")
        if not known and robot.actuators.backlash is not None:
            self._prior[backlash] = robot.actuators.backlash / parameters.spreads[backlash]
        delay = known.delay_on(bus_delay) if known else bus_delay
        self.identified = (known or parameters.identified(self._prior)).model_copy(
            update={"delay": delay, "bus_delay": bus_delay, "report": {}}
        )
        self._prior[backlash] = np.maximum(self._prior[backlash], 0.5)  # at 0 it has no derivative

    def measure(self, recording: Recording, speeds: Array, torques: Array) -> list[Measurement]:
        """Return the figures, given a recording and the devices' own readings in it, each (ticks, n)."""
        parameters, self._model = self._parameters, Predictor(self._parameters, backlash=True)
        search, errors = self._plain_fit(recording)
        profile, slowed = math.inf, np.zeros(len(errors), bool)
        if self._robot.actuators.bus_servos and (better := self._profile_fit(recording, search.z, errors)):
            slowed, (profile, search, errors) = better[2] < errors, better
        self._values = parameters.values(search.z)
        covariance = np.linalg.inv(search.information) * np.outer(search.free, search.free)
        self._deviations = parameters.deviations(search.z, covariance)
        shares = _reported_shares(recording, parameters.arm.holding_torque(recording.q), speeds, torques)
        found = [*self._of_arm(), *self._of_joints(torques, list(shares))]
        for joint, error, lags in zip(self._robot.joints, errors.tolist(), slowed.tolist(), strict=True):
            found.append(Measurement("profile", joint, profile if lags else math.inf, math.inf, lags))
            found.append(Measurement("residual", joint, error, 0.0, error > TOLERANCE["residual"]))
        self._adopt(parameters.identified(search.z), found)
        return found

    def _plain_fit(self, recording: Recording) -> tuple[LevenbergMarquardt, Array]:
        """A search for wide backlash can end at none, so each joint gets the better of a tight and a loose start."""
        backlash, loose = self._parameters.places("backlash"), self._prior.copy()
        loose[backlash] += _LOOSE / self._parameters.spreads[backlash]
        (first, tight_errors), (second, errors) = self._fit(recording, self._prior, True), self._fit(recording, loose)
        first.z[backlash] = np.where(errors < _BETTER * tight_errors, second.z[backlash], first.z[backlash])
        return self._fit(recording, first.z)

    def _profile_fit(
        self, recording: Recording, z: Array, plain: Array
    ) -> tuple[float, LevenbergMarquardt, Array] | None:
        """Return a profile's acceleration with its fit, if it errs clearly less than the `plain` one.

        A profile and a delay partly stand in for each other. Of fits that are alike, that with the usual delay wins.
        """
        fits = []
        for acceleration, profiled in zip(_PROFILES.tolist(), _through_profiles(recording), strict=True):
            search, errors = self._fit(profiled, z)
            z, ratio = search.z, np.exp(np.log(errors / plain).mean())
            surprise = abs(self._parameters.values(z)[self._parameters.places("delay")[0]] - self.identified.delay)
            fits.append((ratio, surprise, (acceleration, search, errors)))
            if ratio > 1.5:
                break
        best = min(ratio for ratio, *_ in fits)
        alike = [fit for fit in fits if fit[0] <= _ALIKE * best]
        return min(alike, key=lambda fit: fit[1])[2] if best < _BETTER else None

    def _fit(self, recording: Recording, start: Array, far: bool = False) -> tuple[LevenbergMarquardt, Array]:
        """Return the search once it has ended, and each joint's root-mean-square error. `start` may be `far` off."""
        windows = Windows(self._model, [recording], places_in([recording], HORIZON), HORIZON)
        search = LevenbergMarquardt(self._parameters, windows, self._prior, lambda: None)
        bandwidth = bandwidth_for([recording])
        search.free[:] = False
        search.free[self._parameters.places(*_FITTED)] = True
        search.z = start.copy()
        if far:
            search.approach()
        search.descend(bandwidth, 20, 0.01, rough=False)
        return search, rms(windows, windows.errors(search.z, bandwidth))

    def _figure(self, quantity: str, index: int = 0) -> tuple[float, float]:
        """Return a fitted value, and twice its standard deviation."""
        place = self._parameters.places(quantity)[index]
        return float(self._values[place]), 2 * float(self._deviations[place])

    def _of_arm(self) -> Iterator[Measurement]:
        assumed, (delay, doubt) = self.identified, self._figure("delay")
        delay = max(delay, assumed.bus_delay or 0.0)  # less is the fit's error
        yield Measurement("delay", None, delay, assumed.delay, abs(delay - assumed.delay) > TOLERANCE["delay"] + doubt)
        (mass, doubt), carried = self._figure("payload"), assumed.payload.mass if assumed.payload else 0.0
        allowed = TOLERANCE["payload"] * sum(link.mass for link in assumed.links.values()) + doubt
        yield Measurement("payload", None, mass, carried, abs(mass - carried) > allowed)

    def _of_joints(self, torques: Array, reported: Sequence[tuple[float, float]]) -> Iterator[Measurement]:
        kp = self._parameters.arm.actuators.kp.tolist()
        crossed = np.minimum((torques > 0).mean(axis=0), (torques < 0).mean(axis=0)) > _REVERSED
        for index, (joint, (share, deviation)) in enumerate(zip(self._robot.joints, reported, strict=True)):
            (gain, doubt), assumed = self._figure("gain", index), self.identified.joints[joint].gain
            scale = gain / share if share > 0 else math.nan
            ratios = {
                "stiffness": (gain, doubt, kp[index]),
                "torque_scale": (scale, scale * math.hypot(doubt / gain, 2 * deviation * scale / gain), 1.0),
            }
            for quantity, (ratio, doubt, unit) in ratios.items():
                shown = doubt / 2 < _KNOWN_GAIN * max(ratio, 1.0)
                differs = shown and abs(ratio - assumed) - doubt > TOLERANCE[quantity] * assumed
                yield Measurement(quantity, joint, ratio * unit if shown else None, assumed * unit, differs)
            (backlash, doubt), assumed_backlash = (
                self._figure("backlash", index),
                self.identified.joints[joint].backlash,
            )
            differs = backlash - doubt > assumed_backlash + TOLERANCE["backlash"]
            yield Measurement(
                "backlash", joint, backlash if differs or crossed[index] else None, assumed_backlash, differs
            )

    def _adopt(self, fitted: Identified, found: Sequence[Measurement]) -> None:
        """Slow motion shows friction well and inertia badly. Of the rest, only what was named is taken over."""
        named, joints = {(each.quantity, each.joint): each.measured for each in found if each.differs}, {}
        for name, assumed in self.identified.joints.items():
            joint = fitted.joints[name]
            gain = joint.gain if ("stiffness", name) in named else assumed.gain
            changes = {"gain": gain, "backlash": named.get(("backlash", name), assumed.backlash)}
            if ("residual", name) not in named:  # these two were fitted as multiples of the gain
                changes |= {each: getattr(joint, each) * gain / joint.gain for each in ("friction", "damping")}
            joints[name] = assumed.model_copy(update=changes)
        payload = fitted.payload if ("payload", None) in named else self.identified.payload
        delay = named.get(("delay", None), self.identified.delay)
        self.identified = self.identified.model_copy(update={"joints": joints, "payload": payload, "delay": delay})


def _through_profiles(recording: Recording) -> Iterator[Recording]:
    """Yield the recording with the goals that a servo's loop would get from each of `_PROFILES`.

    A profile moves its target at constant acceleration, and brakes in time to stop on the goal.
    """
    goals = np.divide(recording.bias, recording.kp, out=recording.q.copy(), where=recording.kp > 0)
    dt = float(np.median(np.diff(recording.time))) / _SUBSTEPS
    change, target = _PROFILES[:, None] * dt, np.tile(goals[0], (len(_PROFILES), 1))
    pace, means = np.zeros_like(target), np.zeros((len(goals), *target.shape))
    for goal, mean in zip(goals, means, strict=True):
        for _ in range(_SUBSTEPS):
            steps = np.abs(goal - target) / dt
            speed = np.minimum(steps, np.sqrt(2 * change * steps + change**2 / 4) - change / 2)
            pace += np.clip(np.copysign(speed, goal - target) - pace, -change, change)
            target += pace * dt
            mean += target / _SUBSTEPS
    for targets in means.swapaxes(0, 1):
        yield replace(recording, bias=targets * recording.kp)


def _reported_shares(
    recording: Recording, loads: Array, speeds: Array, torques: Array
) -> Iterator[tuple[float, float]]:
    """Yield the torque that each device reports for one N m of its law, and that figure's standard deviation.

    The law's torque is noisy, so the model's `loads` serve as instrumental variables. A term in the speed takes up
    back-EMF and delay.
    """
    size = round(_MEAN / np.median(np.diff(recording.time)))
    law = recording.bias - recording.kp * recording.q - recording.kd * speeds
    rows = np.stack([loads, speeds, law, torques]).swapaxes(0, 2)[:, recording.usable]
    for joint in rows[:, : rows.shape[1] // size * size].reshape(len(rows), -1, size, 4).mean(axis=2):
        instruments, causes, reported = joint[:, :2], joint[:, [2, 1]], joint[:, 3]
        weights = np.linalg.pinv(instruments.T @ causes) @ instruments.T
        shares = weights @ reported
        yield float(shares[0]), float(np.std(reported - causes @ shares) * np.linalg.norm(weights[0]))
