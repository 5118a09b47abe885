"""The device families. Each is a driver in this folder and its emulated device, under the same name in `emulator/`."""

from importlib import import_module

from armloop.common.errors import unknown
from armloop.hw.bus import Bus

FAMILIES = {
    "feetech": "Feetech",
    "dynamixel": "Dynamixel",
    "damiao": "Damiao",
}
"""Each family's module, and the name of its driver there. The emulated bus is `Emulated` + that name."""


def driver(family: str) -> type[Bus]:
    """Return a family's driver."""
    name = family.lower()
    if name not in FAMILIES:
        raise unknown("bus family", family, FAMILIES)
    return getattr(import_module(f"armloop.hw.{name}"), FAMILIES[name])
