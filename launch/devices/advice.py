"""The words for what `check` has found, and for what to do about it."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from armloop.calibration.identification.checking import Measurement

FIGURES = {
    "round_trip": ("round trip", "ms", 1000.0),
    "lost_readings": ("lost readings", "%", 100.0),
    "delay": ("command delay", "ms", 1000.0),
    "payload": ("payload", "g", 1000.0),
    "stiffness": ("stiffness", "N m/rad", 1.0),
    "torque_scale": ("torque scale", "", 1.0),
    "backlash": ("backlash", "°", 180 / math.pi),
    "profile": ("motion profile", "rad/s²", 1.0),
    "residual": ("unexplained motion", "°", 180 / math.pi),
}
"""Each quantity's name, its unit, and the factor from SI units to that."""

_USE_FILE = "Set arm.identified to the saved file"
_REMEDIES = {
    "round_trip": "The adapter holds replies back. Shorten its latency timer or plug it in without a hub; {rate}.",
    "lost_readings": "Check the cables and their plugs, the supply, and on CAN the 120 Ω at each end.",
    "delay": f"{_USE_FILE}, and the estimator makes up for it.",
    "payload": f"The tool carries something else than is assumed. {_USE_FILE}, unless it is to come off.",
    "stiffness": (
        "If the robot file's masses are right, the motors are not those assumed: check their model, winding and "
        f"supply voltage. {_USE_FILE} to plan with the figures as they are."
    ),
    "torque_scale": (
        "That is the torque given for each N m reported, so contacts and payloads are misjudged. If the stiffness "
        "differs likewise, the same remedy serves. Otherwise check the motor's model, and raise safety.model_error."
    ),
    "backlash": f"Tighten the horn, or replace worn gears. {_USE_FILE}, and the goals make up for it.",
    "profile": (
        "It is still on, though armloop turns it off. Slow moves are fine, but fast ones lag and throws miss, and no "
        "setting makes up for that. Update the servos' firmware."
    ),
    "residual": (
        "No model of this kind predicts the joint. Check its `ratio`, its direction in the calibration and the robot "
        "file, and that nothing rubs or pulls on it."
    ),
}


def figure(quantity: str, value: float | None) -> str:
    """Return a value in its quantity's unit, without that unit."""
    if value is None or math.isinf(value):
        return "-" if value is None else "off"
    return f"{float(f'{FIGURES[quantity][2] * value:.3g}'):g}" if abs(FIGURES[quantity][2] * value) >= 0.005 else "0"


def differences(measurements: "Sequence[Measurement]", rate: str) -> Iterator[dict[str, Any]]:
    """Yield for each quantity that differs its `joints`, what was `found` and a `remedy`.

    Args:
        rate: A clause on the rate that the bus carries.
    """
    for quantity, (name, unit, _) in FIGURES.items():
        if named := [each for each in measurements if each.quantity == quantity and each.differs]:
            unit = f" {unit}".rstrip() if unit != "°" else unit
            alike: dict[str, list[str]] = {}
            for each in named:
                words = f"{figure(quantity, each.measured)}{unit} (assumed: {figure(quantity, each.assumed)})"
                alike.setdefault(words, []).extend([each.joint] if each.joint else [])
            parts = [f"{words} at {', '.join(joints)}" if joints else words for words, joints in alike.items()]
            yield {
                "quantity": quantity,
                "joints": [each.joint for each in named if each.joint],
                "found": f"The {name} {'are' if name.endswith('gs') else 'is'} {'; '.join(parts)}.",
                "remedy": _REMEDIES[quantity].format(rate=rate),
            }
