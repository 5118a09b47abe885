"""From a port's name to its link, and from a link to the CAN adapters that may be on it."""

import os
import re
from collections.abc import Callable
from typing import Any

from armloop.hw.transport.can import Adapter
from armloop.hw.transport.dongle import Dongle
from armloop.hw.transport.port import Link, Port, is_socketcan

_CAN_NAME = re.compile(r"(v|sl)?can\d+|[A-Za-z]\w+:.+")


def open_link(name: str) -> Link:
    """Open a serial port, a SocketCAN interface such as `can0`, or python-can's `interface:channel`."""
    if name.lower().startswith("slcan:"):  # python-can would read the port a byte at a time, and lock nobody out
        return Port(name.partition(":")[2])
    if is_socketcan(name) or (_CAN_NAME.fullmatch(name) and not os.path.lexists(name)):
        from armloop.hw.transport.interfaces import CanPort

        return CanPort(name)
    return Port(name)


def adapters(link: Link) -> list[Callable[[Any, int], Adapter]]:
    """Return the kinds of CAN adapter that `link` may be, likeliest first."""
    from armloop.hw.transport.interfaces import CanPort, Interface
    from armloop.hw.transport.slcan import Slcan

    return [Interface] if isinstance(link, CanPort) else [Slcan, Dongle]
