"""Messages: live input for the running controller, such as goals, parameters or readings of a camera."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, unknown
from armloop.runtime.interface import Event

MESSAGE = "message"
"""The kind of Event with which a plant, as a simulated sensor, sends a message."""

Topics = Mapping[str, Mapping[str, int]]
"""For each topic, the width of each field that its messages may have."""


@dataclass(frozen=True)
class Message:
    """Rows of numbers on a topic.

    Attributes:
        values: For each field, (rows, width). All have the same number of rows.
        time: At which the first row holds, s: the connection's time for a sender, and the activity's for a controller.
            None stands for the tick in which it arrives.
        dt: Between rows, s.
    """

    topic: str
    values: Mapping[str, Array]
    time: float | None = None
    dt: float = 0.0

    @classmethod
    def checked(cls, topic: Any, values: Any, time: Any = None, dt: Any = 0.0) -> Self:
        """Return a message from what a user or a trial gives. A field is a number, one row or several."""
        if not (isinstance(topic, str) and isinstance(values, Mapping) and values):
            raise InputError('A message needs a topic and a field, as in send("ball", position=[0.3, 0, 1]).')
        rows = {name: checked(f"The {topic}'s {name}", value, None, None) for name, value in values.items()}
        counts, dt = {len(each) for each in rows.values()}, float(checked("dt", dt, 1)[0])
        if len(counts) > 1 or not all(each.size for each in rows.values()):
            shapes = ", ".join(f"{name} {each.shape}" for name, each in rows.items())
            raise InputError(f"The {topic}'s fields need the same number of rows, at least one, and have {shapes}.")
        if dt < 0 or (dt == 0 and counts != {1}):
            raise InputError(f"dt is {dt:g}. Give the seconds between the {topic}'s rows, such as dt=1/30.")
        return cls(topic, rows, None if time is None else float(checked(f"The {topic}'s time", time, 1)[0]), dt)

    def as_json(self) -> dict[str, Any]:
        """Return the arguments of `checked`."""
        values = {name: rows.tolist() for name, rows in self.values.items()}
        return {"topic": self.topic, "values": values, "time": self.time, "dt": self.dt}

    def as_event(self) -> Event:
        """Return what a plant adds to its `events`, to have this delivered in the next tick."""
        return Event(self.time or 0.0, MESSAGE, vars(self))

    def is_for(self, controller: object) -> bool:
        """Return whether a controller listens to this topic. Raises InputError for a field that it does not expect."""
        fields = topics_of(controller).get(self.topic)
        if fields is None:
            return False
        for name, rows in self.values.items():
            if name not in fields:
                raise unknown(f"field of {self.topic}", name, fields)
            if rows.shape[1] != fields[name]:
                raise InputError(f"The {self.topic}'s {name} has {rows.shape[1]} numbers, and needs {fields[name]}.")
        return True

    def replaces(self, other: "Message") -> bool:
        """Return whether this says all that an earlier message does, for the same time."""
        return (self.topic, self.time) == (other.topic, other.time) and set(self.values) >= set(other.values)

    def arriving(self, now: float, began: float) -> Self:
        """Return this in the time of an activity that `began` at that time of the connection, and has got to `now`."""
        return type(self)(self.topic, self.values, now if self.time is None else self.time - began, self.dt)


class Listener(Protocol):
    """A controller that takes messages while it runs. Those on other topics do not reach it."""

    topics: Topics

    def receive(self, message: Message) -> None:
        """Take a message, in a tick and before `act`. Never blocks."""


def topics_of(controller: Any) -> Topics:
    """Return what a controller listens to; nothing, unless it is a Listener."""
    topics: Topics = controller.topics if hasattr(controller, "receive") and hasattr(controller, "topics") else {}
    return topics
