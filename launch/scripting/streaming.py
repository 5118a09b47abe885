"""Live input from a script: goals to follow, and other messages for the controller that is running."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.dynamics.objects import checked_arrangement
from armloop.launch.scripting.commanding import require_gripper
from armloop.launch.scripting.complying import Complying
from armloop.planning.streamed import StreamedGoals
from armloop.runtime.goals import GOAL
from armloop.runtime.messages import Message
from armloop.runtime.objects import arrangement

_FARTHEST_START = 60.0  # s from `state.time`; more is another clock's time
_GRIP_LEEWAY = 0.25  # of its stroke by which a leader's gripper may read past its calibrated ends
_QUIET = 5.0  # s without a remark of some kind, after which the next is a warning again


class Streamer(Complying):
    """A Commander that also streams. These calls return at once."""

    _stream: tuple[int, Array, Array] | None = None  # its command, its last goal, and its posture

    def follow(
        self,
        q: ArrayLike | Mapping[str, ArrayLike] | None = None,
        *,
        position: ArrayLike | None = None,
        orientation: ArrayLike | None = None,
        grip: ArrayLike | None = None,
        dt: float | None = None,
        start: float | None = None,
    ) -> str | None:
        """Follow a goal for the joints or the tool, or a chunk of goals with one in each row. Call it at any rate.

        A goal that cannot be meant raises InputError, and the arm goes on as it was. One that is a little out of range,
        out of reach or inside something is followed as far as is safe, and the return value and a warning say so.

        Args:
            q: In joint order, or by name, in which case the others keep their goals.
            grip: From 0 (open) to 1, one for all rows or for each.
            dt: Seconds between the rows of a chunk.
            start: The `state.time` at which the first row is due; by default, now. Rows that are past are skipped.
        """
        if q is None and position is None and orientation is None and grip is not None:
            self.grip(float(checked("The grip", grip, 1)[0]), wait=False)
            return None
        with self._commanding() as connection:
            status = connection.status
        self._require_unguided()
        now, here, stream = status.state.time, status.state.q, self._stream
        last, posture = stream[1:] if stream and stream[0] == self._turn else (here, here)
        with self._planning:
            checker = self._planner.checker  # which has the hand and the objects as they were at the last move
            if status.state.objects:
                checker.set_objects(*checked_arrangement(checker.arm.robot, arrangement(checker.arm, status.state)))
            checker.set_grip(status.state.grip)
            goals = StreamedGoals(checker, last, posture)
            fields = goals.fields(q, position, orientation)
            remarks = goals.remarks
        if grip is not None:
            fields["grip"] = self._closures(grip, len(fields["q"]))
        message = Message.checked(GOAL, fields, now if start is None else start, 0.0 if dt is None else dt)
        assert message.time is not None
        if abs(message.time - now) > _FARTHEST_START:
            raise InputError(f"start is {message.time:g}, and `state.time` is {now:g}. Give it by that clock.")
        if message.dt and (late := now - message.time - message.dt * len(fields["q"])) > 0:
            remarks["late"] = f"The chunk came {late:.2g} s after its end. Make chunks longer, or ask for them sooner."
        if not status.engaged:
            self._hold(self._turn)
        with self._commanding() as connection:
            connection.follow(message)
            if not status.task_follows:  # else its `run` goes on
                self._take_turn()
            self._stream = self._turn, fields["q"][-1], posture if q is None else fields["q"][-1]
        return self._warn(remarks, now)

    def send(self, topic: str, /, *, time: float | None = None, dt: float = 0.0, **values: ArrayLike) -> bool:
        """Hand the running controller a message, such as a camera's reading. Return False if it has no such topic.

        Args:
            time: The `state.time` at which the values hold; by default, when they arrive.
            dt: Seconds between rows, if the values have several.
        """
        if topic == GOAL:
            raise InputError("Goals are checked on their way. Give them to `follow`.")
        message = Message.checked(topic, values, time, dt)
        with self._commanding() as connection:
            return bool(connection.send(message))

    def _hold(self, turn: int) -> None:
        self._stream = None  # after a safety stop, joints that a goal leaves out must not set off again
        super()._hold(turn)

    def _await_arrival(self, turn: int, allowed: float = 0.0) -> None:
        if self._stream and self._stream[0] == turn:
            with self._commanding(turn) as connection:
                connection.departure(0.0)  # goals get no answer, but any later call's shows that the loop has them
        super()._await_arrival(turn, allowed)

    @cached_property
    def _remarked_at(self) -> dict[str, float]:
        return {}

    def _closures(self, grip: ArrayLike, rows: int) -> Array:
        require_gripper(self.arm, self._connection.kind != "mujoco")
        closures = checked("The grip", np.ravel(grip), None)
        if len(closures) not in (1, rows):
            raise InputError(f"There are {len(closures)} grips for {rows} goals. Give one, or one for each.")
        for closure in closures[np.abs(closures - 0.5) > 0.5 + _GRIP_LEEWAY]:
            raise InputError(f"The grip is {closure:g}, and must be from 0 (open) to 1 (closed).")
        return np.broadcast_to(closures.clip(0, 1)[:, None], (rows, 1))

    def _warn(self, remarks: dict[str, str], now: float) -> str | None:
        for kind, text in remarks.items():
            if now > self._remarked_at.get(kind, -np.inf) + _QUIET:
                log.warning(text)
            self._remarked_at[kind] = now
        return " ".join(remarks.values()) or None
