"""Commanding a connection: moves are planned here, in the caller's process, and handed over as inputs."""

import copy
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import Fault, InputError
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.dynamics.fingers import Linkage
from armloop.dynamics.loading.rearranging import among, checked_obstacles
from armloop.launch.connection.arrival import LOOK_EVERY, Arrival
from armloop.launch.connection.connection import Connection, Status
from armloop.launch.connection.moves import move_tracker, plan_move
from armloop.launch.connection.remote import RemoteConnection
from armloop.launch.devices.ports import Prompt
from armloop.planning.arguments import speed_share
from armloop.planning.moves import MovePlanner
from armloop.planning.trajectory import Trajectory
from armloop.planning.validation import heaviest_payload, require_holdable
from armloop.runtime.interface import State
from armloop.runtime.objects import arrangement
from armloop.runtime.obstacles import fit_in_place
from armloop.runtime.safety.settings import PROVING_WAY
from armloop.tasks.task import Task
from armloop.trials.layout import to_json

_SLICE = 0.02  # s of lockstep between two chances for another thread to command the arm
_SWUNG = 3.0  # so that the rated payload goes at half speed, with a quarter of the centrifugal force; by trial
_LOADED_SHARE = 0.85  # of the torque, for a move with a payload; the rest is for feedback
_SLOWER, _SLOWEST = 0.75, 0.15  # a loaded move is slowed by this factor until it fits, or is as slow as a gentle one
_POLL = 0.001  # s between looks at a loop in another process: a tick at the highest usual rate
_LONGEST_WAIT = 1e7  # s; more is a mistake, such as a date
_FIRST_LEAD = 0.05  # s ahead at which a move takes over from one under way; doubled whenever planning took longer
# A gripper gets this long to start (s), through any delay of its bus. It has stopped once it moves by less than this
# share of its stroke, a few encoder counts, in half that time. The slowest takes 2 s for its whole stroke.
_GRIP_STEP, _GRIP_STILL, _LONGEST_GRIP = 0.2, 0.005, 5.0


def require_gripper(arm: Arm, on_bus: bool) -> None:
    """Refuse an arm that has no gripper to command."""
    bus = arm.robot.spec.bus
    if not arm.gripper or (on_bus and not (bus and arm.gripper.joint in bus.joints)):
        device = ", and its joint a device under `bus`" * on_bus
        raise InputError(f"This needs a gripper, and {arm.name} has none. Give the arm a `gripper`{device}.")


def _as_recorded(value: Any) -> Any:
    """Return an argument as a replay will get it, from JSON."""
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str | Mapping | np.ndarray)
    return json.loads(to_json(list(value) if is_sequence else value))


class Superseded(Fault):
    """Another thread stopped the arm, or sent it elsewhere, while this call was under way. Nothing needs recovering."""


class Commander:
    """Moves, grips and stops on a connection. Calls that wait let its time pass, and any thread may make any call.

    Attributes:
        dt: The control period, s.
        emulated: The arm is not a real one, so nobody is asked anything.
    """

    def __init__(self, connection: Connection | RemoteConnection, prompt: Prompt, passive: bool = False) -> None:
        self._connection, self._prompt, self._passive = connection, prompt, passive
        self._arm, self.dt, self.emulated = connection.arm, connection.dt, connection.kind != "hardware"
        self._obstacles = self._arm.robot.scene.obstacles
        self._released = self._closed = self._interrupted = False
        self._ticking, self._planning = threading.RLock(), threading.RLock()
        self._goal: Array | None = None  # of the last move, until it has arrived
        self._may_touch: tuple[str, ...] = ()
        self._turn = 0  # counts commands; one that is no longer the latest raises Superseded

    @property
    def arm(self) -> Arm:
        """The model. Building one among new obstacles is slow, so that waits until it is asked for."""
        if self._obstacles != self._arm.robot.scene.obstacles:
            self._arm = Arm(among(self._arm.robot, self._obstacles))
        return self._arm

    @property
    def state(self) -> State:
        """The arm as it was measured in the last tick. The arrays are copies."""
        return copy.deepcopy(self._connection.status.state)

    def move_joints(self, q: ArrayLike | dict[str, float], speed: float | None = None, *, wait: bool = True) -> None:
        """Move round the scene to joint positions, given in order or by name."""
        self._move("move_joints", {"q": q, "speed": speed}, wait)

    def move_to(
        self,
        position: ArrayLike,
        orientation: ArrayLike | None = None,
        speed: float | None = None,
        max_tilt: float | None = None,
        *,
        wait: bool = True,
    ) -> None:
        """Move the tool round the scene to a position, and to an orientation if one is given.

        With `max_tilt` (rad), what points up in the tool now stays that near to upright, as a cup must.
        """
        tilt = {} if max_tilt is None else {"max_tilt": max_tilt}
        self._move("move_to", {"position": position, "orientation": orientation, "speed": speed} | tilt, wait)

    def move_line(
        self,
        position: ArrayLike,
        orientation: ArrayLike | None = None,
        speed: float | None = None,
        *,
        wait: bool = True,
    ) -> None:
        """Move the tool in a straight line. Without an `orientation`, it keeps the one that it has."""
        self._move("move_line", {"position": position, "orientation": orientation, "speed": speed}, wait)

    def grip(self, closure: float = 1.0, *, wait: bool = True) -> bool | None:
        """Open (0) or close (1) the gripper alone. Return whether it closed on something; None without `wait`."""
        closure = float(checked("The grip", closure, 1)[0])
        if not 0 <= closure <= 1:
            raise InputError(f"The grip is {closure:g}, and must be from 0 (open) to 1 (closed).")
        require_gripper(self.arm, self._connection.kind != "mujoco")
        if not self._connection.status.engaged:
            self._hold(self._turn)
        with self._commanding() as connection:
            connection.grip(closure)
        if not wait:
            return None
        self.wait(_GRIP_STEP)
        for _ in range(round(2 * _LONGEST_GRIP / _GRIP_STEP)):
            before = self.state.grip
            self.wait(_GRIP_STEP / 2)
            if abs(self.state.grip - before) < _GRIP_STILL:
                break
        return Linkage.holds(self.state.grip, closure)

    def may_touch(self, *names: str) -> None:
        """From now on, moves may touch these parts of the scene, such as "floor" or "obstacle 1", and no others."""
        with self._planning:
            checker = self._planner.checker
            with self._commanding() as connection:
                checker.allow(names)
                connection.may_touch(names)
                self._may_touch = names

    def set_obstacles(self, obstacles: Sequence[Mapping[str, Any]]) -> None:
        """Replace the scene's obstacles with these, given as in `scene.obstacles`. A move under way is waited for.

        A task or a stream of goals goes on, unless a simulation must be built anew: for a new mesh, or for over eight.
        The floor stays. Obstacles are numbered anew, so none of them may be touched any longer.
        """
        checked, turn = checked_obstacles(self._arm.robot, obstacles), self._turn
        live = not self.emulated or fit_in_place(self._obstacles, checked)
        if self._goal is not None:
            self._await_arrival(turn)
        elif not live and self._connection.status.engaged:
            self._brake(turn)
        with self._planning, self._commanding(turn) as connection:
            checker = copy.copy(self._planner.checker)
            checker.allow(kept := tuple(name for name in self._may_touch if not name.startswith("obstacle ")))
            checker.set_obstacles(checked)
            if collision := checker.collision(self.state.q, obstacles_only=True):
                raise InputError(f"Where the arm is now, {collision}. Move the arm clear first, or leave that one out.")
            if kept != self._may_touch:
                self.may_touch(*kept)
            if not live:
                connection.pause()
            connection.set_obstacles(checked)
            self._planner.checker.set_obstacles(checked)
            self._obstacles = checked
        if not connection.status.engaged:
            self._hold(turn)

    def make_ready(self, task: Task) -> None:
        """Have a task do what needs a person, with this as its stage."""
        if type(task).make_ready is not Task.make_ready:
            with self._commanding() as connection:
                connection.pause()  # the task's code may take its time
            task.make_ready(_Stage(self))

    def ask(self, text: str) -> None:
        """On a real arm: show `text`, and wait for the person's go-ahead."""
        if not self.emulated:
            self._prompt(text)

    def wait(self, seconds: float | None = None) -> None:
        """Let `seconds` pass; or without them, wait until a move that is under way has arrived."""
        if seconds is None:
            self._await_arrival(self._turn)
            return
        seconds = float(checked("The time to wait", seconds, 1)[0])
        if not 0 <= seconds <= _LONGEST_WAIT:
            raise InputError(f"The time to wait is {seconds:g} s, and cannot be negative, or over {_LONGEST_WAIT:g}.")
        end = self._connection.status.index + round(seconds / self.dt)
        self._wait_until(lambda status: status.index >= end)

    def stop(self) -> None:
        """Slow down along the present line of motion, and hold. Returns once the arm is at rest."""
        turn = self._take_turn()
        if not self._closed and self._connection.status.engaged:
            with suppress(Superseded):
                self._brake(turn)

    def recover(self) -> None:
        """Take hold of the arm where it is, after a safety stop or `release`. The cause of a stop must be gone."""
        self._interrupted = False
        self._wait_until(lambda status: not (status.reason and status.engaged), raises=False)
        with self._ticking:
            self._require_open()
            self._connection.recover()
            self._released, self._goal = False, None
        if not (self._passive or self._connection.status.engaged):
            self._hold(self._turn)

    @cached_property
    def _planner(self) -> MovePlanner:
        planner = MovePlanner(self.arm, self.dt)
        planner.prepare()
        return planner

    @cached_property
    def _tracker(self) -> TrajectoryTracker:
        """Prepares trajectories for the one in the loop."""
        return move_tracker(self.arm, self.dt)

    def _take_turn(self, after: int | None = None) -> int:
        """Begin a new command, unless another has come since the one `after`."""
        with self._ticking:
            if after is not None:
                self._require_open(after)
            self._turn, self._goal = self._turn + 1, None
            return self._turn

    def _prove(self) -> None:
        """A task can be neither slowed nor weakened, so it is no first move. Go a little way and back before it."""
        here, robot = self.state.q, self.arm.robot
        for pose in (robot.home, robot.rest):
            way = np.abs((pose - here) / self.arm.unit).max()
            if way > 2 * PROVING_WAY:
                with suppress(InputError):
                    self.move_joints(here + (pose - here) * 2 * PROVING_WAY / way)
                    with suppress(InputError):  # an arm is not put back on what it lay on
                        self.move_joints(here)
                    return

    def _brake(self, turn: int) -> None:
        """Make a controlled stop, and then have the tracker hold the arm."""
        with self._ticking:
            self._require_open(turn)
            moving = self._connection.stop()
        if moving:
            self._wait_until(lambda status: status.finished, turn)
            self._hold(turn)

    def _hold(self, turn: int) -> None:
        """Have the tracker hold the arm where it is, from the next tick on."""
        self._start_move("hold", {}, turn)
        self.wait(self.dt)

    def _move(self, call: str, arguments: dict[str, Any], wait: bool) -> None:
        turn = self._start_move(call, arguments)
        if wait:
            self._await_arrival(turn)

    def _start_move(
        self, call: str, arguments: dict[str, Any], turn: int | None = None, planner: MovePlanner | None = None
    ) -> int:
        """Plan from where the arm will be, and hand the result over; again, if the arm was no longer there by then.

        Unless it is part of the command `turn`, a move becomes a new one once it is known to be possible. So one that
        is refused leaves the last going. Returns its command.
        """
        lead, latest = _FIRST_LEAD, self._turn if turn is None else turn
        arguments = {key: _as_recorded(value) for key, value in arguments.items()}
        while True:
            with self._commanding(latest) as connection:
                departure = connection.departure(lead)
                arguments |= arrangement(self.arm, connection.status.state)
                if top_speed := connection.status.top_speed:
                    arguments["top_speed"] = top_speed
                payload = connection.status.state.payload
            speed = speed_share(arguments.get("speed"))
            if payload and speed:  # on a curve, a load pulls a soft wrist off the way
                arguments["speed"] = speed = min(speed, (1 + _SWUNG * payload / self.arm.rated_payload) ** -0.5)
            x = departure.x if departure else np.r_[self.state.q, np.zeros(self.arm.n)]
            with self._planning:
                trajectory = self._tracker.prepare(plan_move(planner or self._planner, call, x, arguments))
                self._vet(trajectory, planner or self._planner)
            if payload and call != "hold":
                require_holdable(self.arm, trajectory.q, payload)
            # The timing knows no load.
            if payload and speed and heaviest_payload(self.arm, trajectory, _LOADED_SHARE) < payload:
                arguments["speed"] = _SLOWER * speed if speed > _SLOWEST else None
                continue
            if departure is None:  # nothing can join a task or a stop smoothly
                turn = latest = self._take_turn(latest) if turn is None else turn
                self._brake(turn)
                continue
            with self._commanding(latest):
                if connection.move(call, arguments, trajectory, departure):
                    turn = self._take_turn() if turn is None else turn
                    self._goal = None if call == "hold" else trajectory.q[-1]
                    return turn
            lead *= 2

    def _vet(self, trajectory: Trajectory, planner: MovePlanner) -> None:
        """Refuse a planned move that this plant may not make. Without a script, all moves are gentle."""

    def _await_arrival(self, turn: int, allowed: float = 0.0) -> None:
        """Wait out the motion, and while the arm nears its goal. Stop one that stays far, and past `allowed` (m)."""
        self._wait_until(lambda status: status.finished, turn)
        arrival = None if self._goal is None else Arrival(self.arm, self._goal, allowed)
        while arrival:
            arrived = arrival.look(self.state)
            with self._commanding(turn) as connection:
                if arrived:
                    self._goal = None
                    return
                if arrival.failure:
                    connection.stop(arrival.failure)
            self.wait(LOOK_EVERY)

    def _wait_until(self, done: Callable[[Status], bool], turn: int | None = None, raises: bool = True) -> None:
        """Let time pass until `done`. Raise once a safety stop is over. Ctrl-C stops the arm first."""
        connection, lockstep = self._connection, isinstance(self._connection, Connection)
        if self._interrupted:  # Ctrl-C has been raised, and the user has chosen to go on
            self.recover()
        try:
            while True:
                with self._ticking:
                    self._require_open(turn)
                    status = connection.status
                    if raises and status.reason and not status.engaged:
                        self._interrupted = status.interrupted
                        raise KeyboardInterrupt if status.interrupted else Fault(status.reason)
                    if done(status) and not (raises and status.reason):
                        return
                    if lockstep:
                        connection.advance_until(done, status.index + _SLICE / self.dt)
                time.sleep(0 if lockstep else _POLL)
        except KeyboardInterrupt:
            if not connection.status.reason:
                self.stop()
            raise

    def _require_open(self, turn: int | None = None) -> None:
        """Refuse a connection that is closed, or a command that is no longer the latest."""
        if self._closed:
            raise InputError("The connection is closed. Connect again.")
        if turn not in (None, self._turn):
            raise Superseded("Another thread stopped the arm, or sent it elsewhere, before this call was done.")

    @contextmanager
    def _commanding(self, turn: int | None = None) -> Iterator[Connection | RemoteConnection]:
        """Yield the connection to one thread at a time, if the arm may move, and the command `turn` still counts."""
        if self._passive:
            raise InputError("This connection only reads the arm. Connect without `passive` to move it.")
        try:
            self._wait_until(lambda status: True)
        except Fault as fault:
            raise Fault(f"{fault} The arm holds; `recover()` goes on from there.") from None
        with self._ticking:
            self._require_open(turn)
            if self._released:
                raise InputError("The arm's torque is off. `recover()` takes hold of it again.")
            yield self._connection


class _Stage:
    """What a task's `make_ready` gets. Between its calls the devices hold by themselves."""

    def __init__(self, robot: Commander) -> None:
        self._robot, self.ask, self.emulated = robot, robot.ask, robot.emulated

    def grip(self, closure: float) -> bool | None:
        robot = self._robot
        closed_on_something = robot.grip(closure)
        with robot._commanding() as connection:
            connection.pause()
        return closed_on_something
