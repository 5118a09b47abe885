"""From recordings to a fit, validated on stretches that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armloop.calibration.identification.prediction import RUN_IN, Predictor, Windows
from armloop.calibration.identification.recordings import Recording
from armloop.calibration.identification.search import LevenbergMarquardt
from armloop.common.arrays import Array
from armloop.common.errors import InputError, require_at_most
from armloop.common.progress import progress
from armloop.dynamics.identified import Identified
from armloop.dynamics.parameters import ModelParameters

HORIZON = 0.5  # s of open-loop prediction on which a model is validated
MAX_SECONDS = 7200.0  # more is taken for a mistake in the unit of time
_MOST_FITTED = 400.0  # s; more data than this is thinned evenly, since each Jacobian simulates all of it
_HELD_OUT = 5  # one window in so many: the usual 80/20 split
_LOOSE = 10.0  # rad/s: the observer that an arm without a loop in its devices always needs, or it falls over
_NEGLIGIBLE = 1e-4  # rad: a difference in error well under one encoder count
_UNDETERMINED = 0.6  # a parameter that keeps this share of its prior standard deviation is reported as undetermined


@dataclass(frozen=True)
class Identification:
    """What identification found.

    Attributes:
        identified: The parameters, with the report.
        before, after: The joints' root-mean-square error in held-out predictions, of the file's model and of the fit.
        z: The parameters as `ModelParameters` has them.
        refusal: Why the fit must not be used, or None.
    """

    identified: Identified
    before: float
    after: float
    z: Array
    refusal: str | None


def fit(
    model: Predictor, recordings: Sequence[Recording], window: float | None = None, only: Sequence[str] = ()
) -> Identification:
    """Fit the parameters on windows of so many seconds, and validate the result on those that were held out.

    `only` names the quantities to fit; the default is all.
    """
    arm, seconds = model.parameters.arm, float(sum(recording.time[-1] for recording in recordings))
    require_at_most("The recordings' length in seconds", seconds, MAX_SECONDS)
    window = window or (2 * HORIZON if seconds >= 12 else HORIZON)
    places, nominal = places_in(recordings, window), np.zeros(len(model.parameters.entries))
    held_out = places[_HELD_OUT // 2 :: _HELD_OUT]
    search = _search(model, recordings, [place for place in places if place not in held_out], window, nominal, only)

    parts = [(index, start + lag) for index, start in held_out for lag in np.arange(0, window - 0.01, HORIZON)]
    unseen, z = Windows(model, recordings, parts, HORIZON), search.z
    starts = unseen.states(z)[:, 0]  # the same for both, so that the file's model gets a fair start
    before, after = (rms(unseen, unseen.errors(each, starts=starts)) for each in (nominal, z))
    if _overall(before) <= _overall(after) <= 1.2 * _overall(before) + _NEGLIGIBLE:  # the file was right
        z, after = nominal, before
    else:  # now that the fit has been validated, it may learn from those windows too
        search.windows = Windows(model, recordings, places, window)
        if bandwidth := bandwidth_for(recordings):  # with no stiff loop, a rough Jacobian stalls short of the delay
            search.descend(bandwidth, 6, 1e-4, rough=False)
        else:
            search.descend(bandwidth, 2, 0.01)
        z = search.z
    report = {
        "seconds": round(seconds, 2),
        "error_rad": {"before": _short(_overall(before)), "after": _short(_overall(after))},
        "error_rad_by_joint": {name: [_short(before[j]), _short(after[j])] for j, name in enumerate(arm.joints)},
        **_uncertainty(model.parameters, search),
    }
    errors = _overall(before), _overall(after)
    moved = _overall(rms(unseen, unseen.readings - starts[:, None, : arm.n]))
    return Identification(_identified(model, recordings, z, report), *errors, z, _refusal(*errors, moved))


def refine(model: Predictor, recordings: Sequence[Recording], known: Identified | None) -> tuple[Identified, Array]:
    """Return the parameters, and their `z`, for short recordings of which nothing can be spared.

    Where the data say nothing they stay as `known`, or else as in the robot file.
    """
    prior = model.parameters.vector(known) if known else np.zeros(len(model.parameters.entries))
    search = _search(model, recordings, places_in(recordings, HORIZON), HORIZON, prior)
    return _identified(model, recordings, search.z, _uncertainty(model.parameters, search)), search.z


def _identified(model: Predictor, recordings: Sequence[Recording], z: Array, report: dict[str, Any]) -> Identified:
    buses = {recording.bus_delay for recording in recordings}
    bus_delay = buses.pop() if len(buses) == 1 else None
    return model.parameters.identified(z).model_copy(update={"report": report, "bus_delay": bus_delay})


def _refusal(before: float, after: float, moved: float) -> str | None:
    errs = f"On data that it was not fitted to, the fit errs by {1000 * after:.3g} mrad"
    if after > before:
        return f"{errs}, and the robot file's model by {1000 * before:.3g}. Record more with `armloop run excite`."
    if after > moved / 2:
        return (
            f"{errs}, where the arm moved by {1000 * moved:.3g}, so it explains too little. "
            "Record `armloop run excite`, and check the joints' order, signs and units."
        )
    return None


def places_in(recordings: Sequence[Recording], window: float) -> list[tuple[int, float]]:
    """Return where the windows start. A last one may run past its recording's end."""
    places = []
    for index, recording in enumerate(recordings):
        known, period = recording.time[recording.usable], np.median(np.diff(recording.time))
        for start in np.arange(RUN_IN, recording.time[-1] - window / 2, window).tolist():
            run_in, inside = np.diff(np.searchsorted(known, [start - RUN_IN, start, start + window])) * period
            if run_in > RUN_IN / 2 and inside > window / 3:
                places.append((index, start))
    if len(places) < 3:
        raise InputError(
            f"There are {len(places)} stretches of {window:g} s with good readings, and identification needs 3. "
            "Record more with `armloop run excite`."
        )
    return places[:: int(len(places) * window / _MOST_FITTED) + 1]


def _search(
    model: Predictor,
    recordings: Sequence[Recording],
    places: Sequence[tuple[int, float]],
    window: float,
    prior: Array,
    only: Sequence[str] = (),
) -> LevenbergMarquardt:
    parameters, arm, windows = model.parameters, model.parameters.arm, Windows(model, recordings, places, window)
    servo, limp = arm.actuators.kind == "position", any(not each.powered.all() for each in recordings)
    bandwidth = bandwidth_for(recordings)
    with progress("Fitting") as show:
        search = LevenbergMarquardt(parameters, windows, prior, lambda: show(0))
        search.free[parameters.places("backlash", "strength")] = servo
        search.free[parameters.places("limp_damping")] = servo or limp
        search.free[parameters.places("offset")[[mimic.leader for mimic in arm.robot.mimics]]] = False
        if only:
            search.free &= np.isin(np.arange(len(prior)), parameters.places(*only))
        search.approach()
        search.descend(bandwidth, 20, 0.03)
        # A false offset would move the tool, and a false gain every torque. So these must be proven, and
        # too large to stand in for some small thing that the model lacks.
        doubtful = ["offset", "load_friction", *(["backlash", "strength"] if servo else ["gain"])]
        search.drop_unproven(parameters.places(*doubtful))
        search.descend(bandwidth, 10, 0.01)
    return search


def bandwidth_for(recordings: Sequence[Recording]) -> float:
    """Return the bandwidth of the observer that a fit ends with, rad/s."""
    return 0.0 if all(each.kp.any(axis=0).all() for each in recordings) else _LOOSE


def rms(windows: Windows, errors: Array) -> Array:
    """Return each joint's root-mean-square error, where being half a turn off is as bad as it gets."""
    return np.sqrt(np.mean(np.nan_to_num(errors[windows.counted], nan=np.pi).clip(-np.pi, np.pi) ** 2, axis=0))


def _overall(sizes: Array) -> float:
    return float(np.sqrt(np.mean(sizes**2)))


def _short(value: float) -> float:
    return float(f"{value:.3g}")


def _uncertainty(parameters: ModelParameters, search: LevenbergMarquardt) -> dict[str, Any]:
    """Return standard deviations, and the quantities that the data leave about as uncertain as they were."""
    deviations: dict[str, dict[str, float]] = {}
    undetermined: dict[str, dict[str, None]] = {}
    sizes = parameters.deviations(search.z, np.linalg.inv(search.information) * np.outer(search.free, search.free))
    for entry, size, share, free in zip(parameters.entries, sizes, search.deviations(), search.free, strict=True):
        if free and entry.quantity not in ("inertia", "limp_damping"):
            known = deviations.setdefault(entry.quantity, {})
            known[entry.owner] = max(known.get(entry.owner, 0.0), _short(size))
        if free and share > _UNDETERMINED and entry.quantity != "limp_damping":
            undetermined.setdefault(entry.quantity, {})[entry.owner] = None
    return {
        "deviation": {name: known.get("", known) for name, known in deviations.items()},
        "undetermined": {name: [owner for owner in owners if owner] for name, owners in undetermined.items()},
    }
