"""The record of one tick, which the loop fills and the trial keeps."""

from collections.abc import Mapping
from enum import IntFlag

import numpy as np

from armloop.common.arrays import Array

Q, V, KP, KD, TORQUE = range(5)
"""Rows of a command held as a (5, n) array."""

OBSERVED = "external_torque", "external_force", "payload"
"""The signals that the loop's observer gives, on every plant."""


class Intervention(IntFlag):
    """What the safety layer changed in a tick."""

    POSITION = 1
    SPEED = 2
    TORQUE = 4
    STEP = 8
    STOP = 16
    GUARD = 32


def signal_sizes(joints: int, of_plant: Mapping[str, Array]) -> dict[str, int]:
    """Return the length of each signal in a tick: the plant's, and then the observer's, in its `outputs`' order."""
    observed = dict(zip(OBSERVED, (joints, 3, 1), strict=True))
    return {name: len(values) for name, values in of_plant.items() if name not in observed} | observed


def tick_dtype(joints: int, signals: Mapping[str, int]) -> np.dtype:
    """Return the layout of a tick, all float64; `signals` gives the length of each signal."""
    shapes: dict[str, tuple[int, ...]] = {
        "time": (),  # s since the first tick
        "q": (joints,),  # these four as the plant measured them
        "v": (joints,),
        "torque": (joints,),
        "age": (joints,),
        "requested": (5, joints),  # the controller's command; it may hold NaN
        "requested_grip": (),
        "applied": (5, joints),  # what the safety layer let through
        "applied_grip": (),
        "effort": (joints,),  # the whole torque that the applied command asks for
        "interventions": (),  # Intervention flags
        "plan_age": (),  # s since the state from which the plan in use was made; 0 without a planner
        "work_us": (),  # estimator, controller, safety layer and recorder
        "late_us": (),  # how long after its deadline the tick began; 0 in lockstep
    }
    shapes |= {name: (size,) for name, size in signals.items()}
    return np.dtype([(name, np.float64, shape) for name, shape in shapes.items()])
