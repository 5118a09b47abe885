"""Starting an emulator where its `clock` and its `adapter` need it."""

from armloop.hw.emulator.host import Host, ProcessHost, SteppedHost
from armloop.hw.emulator.wire import Emulator


def start_host(emulator: Emulator) -> Host:
    """Return a running host, with its link open."""
    stepped = emulator.spec.clock == "stepped"
    if emulator.spec.adapter != "virtual":
        return SteppedHost(emulator) if stepped else ProcessHost(emulator)
    from armloop.hw.emulator.virtual import SteppedCanPort, ThreadHost  # python-can is slow to import

    return SteppedHost(emulator, SteppedCanPort(emulator)) if stepped else ThreadHost(emulator)
