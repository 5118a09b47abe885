"""The arm as a script sees it: a Commander that has all the calls, and also lets go and closes."""

from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Any, Self

from armloop.launch.connection.arrival import LYING
from armloop.launch.connection.connection import Connection
from armloop.launch.connection.remote import RemoteConnection
from armloop.launch.devices.ports import Prompt
from armloop.launch.fast_motions import Coasting, require_permission
from armloop.launch.rehearsal import ask_for_support
from armloop.launch.scripting.streaming import Streamer
from armloop.launch.scripting.throwing import Throwing
from armloop.launch.spec import Launch
from armloop.planning.moves import MovePlanner
from armloop.planning.trajectory import Trajectory
from armloop.trials.trial import Trial


class ConnectedArm(Streamer, Throwing):
    """What `armloop.connect` returns. SI units, radians, the world frame, joints in model order.

    An `orientation` is roll, pitch and yaw, or a quaternion (w, x, y, z). A `speed` is a share of the limits, up to 1;
    the default is gentle. What cannot be done raises InputError before anything moves. A safety stop raises Fault, with
    the arm holding, and so does every call that would move it until `recover`.
    """

    def __init__(
        self, connection: Connection | RemoteConnection, launch: Launch, prompt: Prompt, passive: bool
    ) -> None:
        super().__init__(connection, prompt, passive)
        self._launch, self._exits = launch, ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with self._ticking:
            self._closed = True
            self._exits.__exit__(*error)

    def close(self) -> None:
        """Slow down if the arm moves, leave it holding, and finish the trial."""
        self.__exit__(None, None, None)

    def close_with(self, resources: AbstractContextManager[Any]) -> None:
        """Leave `resources`, which have been entered, when this is closed."""
        self._exits.push(resources)

    @property
    def trial(self) -> Trial:
        """All that the arm did, up to now. It is complete once the connection is closed."""
        assert self._connection.path
        return Trial(self._connection.path)

    @cached_property
    def _coasting(self) -> Coasting:
        return Coasting(self.arm, self.dt, self._connection.sensing.delay or 0.0)

    def _vet(self, trajectory: Trajectory, planner: MovePlanner) -> None:
        if self._connection.kind == "hardware":
            require_permission(self.arm, trajectory.q, trajectory.v, self._launch.safety, "this move")
        if self._connection.kind != "mujoco":
            self._coasting.require_room(planner.checker, self._coasting.along(trajectory), "this move")

    def release(self) -> None:
        """Lower the arm to its `rest` pose and turn torque off. If it would fall from there, ask for support first."""
        if not self._released:
            if self._compliance:
                self.comply(None)
            turn = self._start_move("move_joints", {"q": self.arm.robot.rest})
            self._await_arrival(turn, LYING * self.arm.size)
            ask_for_support(self.arm, self.ask)
            with self._commanding(turn) as connection:
                connection.release()
                self._released = True
            self.wait(self.dt)
