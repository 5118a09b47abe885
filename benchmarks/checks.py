"""Whether `armloop check` names each difference that the emulator has, and no other.

It runs on the stepped clock. By default each case runs on one arm; `python -m benchmarks.checks all` tries every arm.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from typing import Any

from armloop.dynamics.spec import arm_spec
from armloop.launch import check
from benchmarks.harness import Row

FEETECH, DYNAMIXEL, DAMIAO = ("so101", "so100"), ("openmanipulator", "koch"), ("yam", "openarm")
EVERY = (*FEETECH, *DYNAMIXEL, *DAMIAO)
STRENGTH = {"stiffness", "torque_scale"}
CASES: dict[str, tuple[tuple[str, ...], dict[str, Any], set[str]]] = {  # arms, settings, and what is to be named
    "nothing": (EVERY, {}, set()),
    "lenient devices": (EVERY[::-1], {"emulator.lenient": True, "task.seed": 1}, set()),
    "more damping and noise": (EVERY[2:] + EVERY[:2], {"world": {"damping": 0.02, "position_noise": 2e-4}}, set()),
    "16 ms in the adapter": (DYNAMIXEL + FEETECH + DAMIAO, {"emulator.latency": 0.016}, {"round_trip"}),
    "6 ms more delay": (DAMIAO + FEETECH + DYNAMIXEL, {"world.delay": 0.006, "task.seed": 2}, {"delay"}),
    "motors 30% weak": (EVERY[::-1], {"*.strength": 0.7, "task.seed": 3}, STRENGTH),
    "2° of backlash": (EVERY, {"*.backlash": 0.035, "task.seed": 4}, {"backlash"}),
    "the profile stays on": (FEETECH, {"emulator.quirks": ["profile_stays_on"], "task.seed": 5}, {"profile"}),
    "the other winding": (FEETECH, {"emulator.quirks": ["other_winding"], "task.seed": 6}, STRENGTH),
}


def named(arm: str, settings: dict[str, Any]) -> set[str]:
    """Return the quantities that `check` names. A key `*.name` is set for every joint's device."""
    spec, keys = arm_spec(arm), {"emulator.clock": "stepped"}
    joints = [name for name in spec.bus.joints if name != spec.gripper.joint]
    for key, value in settings.items():
        keys |= {f"emulator.devices.{name}{key[1:]}": value for name in joints} if key[0] == "*" else {key: value}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        result = check(arm, emulate=True, set=keys)
    return {each["quantity"] for each in result["differences"]} | ({"a stop"} if result["stopped"] else set())


def measure(every_arm: bool = False) -> Iterator[Row]:
    for case, (arms, settings, expected) in CASES.items():
        for arm in arms if every_arm else arms[:1]:
            found, wanted = (", ".join(sorted(names)) or "nothing" for names in (named(arm, settings), expected))
            verdict = "" if found == wanted else f", and should name {wanted}"
            yield Row(f"check of {arm} with {case}", f"names {found}{verdict}")


if __name__ == "__main__":
    for row in measure(sys.argv[1:] == ["all"]):
        print(row.work, row.ours, sep=": ", flush=True)
