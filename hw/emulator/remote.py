"""Watching and meddling with an emulator from outside the wire: one JSON object a line, each way."""

import json
import os
from typing import Any

from pydantic import Field

from armloop.common.errors import InputError
from armloop.common.files import parse_yaml
from armloop.common.schema import Section, validate
from armloop.dynamics.robot import TOOL_SITE
from armloop.hw.emulator.spec import FaultSpec, Share
from armloop.hw.emulator.wire import Emulator


class Order(Section):
    """A line of input. An empty one, `{}`, only asks for the report.

    Attributes:
        hand: Positions to move joints to and hold them at; null lets a joint go.
        lost, corrupt, late, split: New shares of bad packets.
    """

    hand: dict[str, float | None] = Field(default_factory=dict)
    fault: FaultSpec | None = None
    lost: Share | None = None
    corrupt: Share | None = None
    late: Share | None = None
    split: Share | None = None


def obey(emulator: Emulator, given: Any) -> dict[str, Any]:
    """Carry out an order, and report the truth, with the events and peaks since the last report."""
    order, bench, physics = validate(Order, given, "The order"), emulator.bench, emulator.bench.physics
    bench.move_by_hand(order.hand)
    if order.fault:
        bench.inject(order.fault)
    emulator.spec = emulator.spec.model_copy(update=order.model_dump(exclude={"hand", "fault"}, exclude_none=True))
    peak_force, peak_speed = bench.take_peaks()
    physics.refresh()
    return {
        "time": bench.time,
        "positions": bench.positions,
        "tool": physics.data.site(TOOL_SITE).xpos.tolist(),
        "enabled": {mount.name: mount.actuator.enabled for mount in bench.mounts},
        "torques": {mount.name: mount.torque for mount in bench.mounts},
        "contact_force": physics.contact_force,
        "peak_contact_force": peak_force,
        "peak_speed": peak_speed,
        "events": take_events(emulator),
    }


def take_events(emulator: Emulator) -> list[dict[str, Any]]:
    """Return the simulation's events since the last call."""
    physics = emulator.bench.physics
    events, physics.events[:] = [vars(event) for event in physics.events], []
    return events


class Orders:
    """Answers the lines that arrive on one file descriptor on another."""

    def __init__(self, emulator: Emulator, source: int, sink: int) -> None:
        self._emulator, self._source, self._sink, self._text = emulator, source, sink, b""

    def take(self) -> bool:
        """Read what has arrived, and return whether more may come."""
        data = os.read(self._source, 65536)
        *lines, self._text = (self._text[-65536:] + data).split(b"\n")
        for line in filter(bytes.strip, lines):
            try:
                report = obey(self._emulator, parse_yaml(line, "The order"))
            except InputError as error:
                report = {"error": str(error)}
            os.write(self._sink, json.dumps(report).encode() + b"\n")
        return bool(data)
