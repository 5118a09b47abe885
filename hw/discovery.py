"""Finding out what is on a port. Nothing here changes a device."""

from collections.abc import Iterable
from dataclasses import dataclass

from armloop.common.errors import InputError
from armloop.hw.bus import Bus, Device, Identity
from armloop.hw.families import FAMILIES, driver
from armloop.hw.transport.port import Link

USUAL_IDS = 24  # every family and rate is tried on these first: each id takes time, and arms use low ones


@dataclass(frozen=True)
class Found:
    """The devices that answer to one family at one baud rate."""

    family: type[Bus]
    baud: int
    identities: list[Identity]

    def connect(self, link: Link) -> Bus | None:
        """Return a bus with those of the devices whose models are known, each inspected; None if none is."""
        bus, kind = self.family(link, self.baud), self.family.kinds[0]
        known = [each for each in self.identities if each.motor in self.family.motors]
        if known:
            bus.connect([Device(each.motor, each.id, bus.motor(each.motor), kind) for each in known])
        return bus if known else None


def search(link: Link, families: Iterable[str] = FAMILIES) -> list[Found]:
    """Return what answers, for the first family that does."""
    drivers = [driver(name) for name in families]
    rounds = [(slice(2), USUAL_IDS), (slice(2, None), USUAL_IDS), (slice(2), None)]
    for bauds, count in rounds:
        for family in drivers:
            if any(_answering(link, family, baud, count) for baud in family.bauds[bauds]):
                groups = [found for baud in family.bauds if (found := _everything(link, family, baud, count))]
                if groups:  # else a packet was lost, and a later round tries again
                    # A port that ignores its rate shows the same devices at every one.
                    return groups[:1] if len(groups) == len(family.bauds) else groups
    return []


def _answering(link: Link, family: type[Bus], baud: int, count: int | None) -> list[int]:
    try:
        return family(link, baud).discover(family.ids[:count])
    except InputError:  # the adapter cannot run at this rate
        return []


def _everything(link: Link, family: type[Bus], baud: int, count: int | None) -> Found | None:
    if not (ids := _answering(link, family, baud, count)):
        return None
    bus = family(link, baud)
    identities = map(bus.identify, sorted({*ids, *bus.discover(family.ids)}))
    return Found(family, baud, [identity for identity in identities if identity])
