"""The device families."""

from pkgutil import resolve_name
from typing import Any

from armloop.common.errors import unknown
from armloop.hw.bus import Bus

FAMILIES = {
    "feetech": ("armloop.hw.drivers.feetech:Feetech", "armloop.hw.emulator.feetech:EmulatedFeetech"),
    "dynamixel": ("armloop.hw.drivers.dynamixel:Dynamixel", "armloop.hw.emulator.dynamixel:EmulatedDynamixel"),
    "damiao": ("armloop.hw.drivers.damiao:Damiao", "armloop.hw.emulator.damiao:EmulatedDamiao"),
}
"""Each family's driver and its emulated bus, as `module:Class`."""


def _paths(family: str) -> tuple[str, str]:
    if family.lower() not in FAMILIES:
        raise unknown("bus family", family, FAMILIES)
    return FAMILIES[family.lower()]


def driver(family: str) -> type[Bus]:
    """Return a family's driver."""
    return resolve_name(_paths(family)[0])


def emulated(family: str) -> Any:
    """Return a family's `armloop.hw.emulator.device.Chain`."""
    return resolve_name(_paths(family)[1])
