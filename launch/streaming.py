"""Live input from a script: messages for the controller that is running."""

from numpy.typing import ArrayLike

from armloop.launch.commanding import Commander
from armloop.runtime.messages import Message


class Streamer(Commander):
    """A Commander that also streams. These calls return at once."""

    def send(self, topic: str, /, *, time: float | None = None, dt: float = 0.0, **values: ArrayLike) -> bool:
        """Hand the running controller a message, such as a camera's reading. Return False if it has no such topic.

        Args:
            time: The `state.time` at which the values hold; by default, when they arrive.
            dt: Seconds between rows, if the values have several.
        """
        message = Message.checked(topic, values, time, dt)
        with self._commanding() as connection:
            return bool(connection.send(message))
