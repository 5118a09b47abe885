"""A Gymnasium environment for any task and plant. Importing this registers it as `armloop/Task-v0`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import Fault, InputError, unknown
from armloop.controllers.agent import ACTION
from armloop.dynamics.arguments import numbers
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.objects import object_poses
from armloop.launch import running
from armloop.launch.assembly import Assembly, assemble
from armloop.launch.connection.recording import TRIAL_FOLDER, new_trial_path
from armloop.launch.episodes import ConnectedEpisode, Episode, SimulatedEpisode
from armloop.launch.scripting.connected_arm import ConnectedArm
from armloop.launch.scripting.connecting import connect
from armloop.launch.spec import Settings, is_of_task, pairs_of
from armloop.planning.arguments import speed_share
from armloop.planning.pacing import GENTLE_SPEED
from armloop.runtime.interface import State
from armloop.runtime.messages import Message
from armloop.tasks.task import Task

try:
    import gymnasium
except ImportError:
    raise InputError("The environment needs Gymnasium: pip install 'armloop[gym]'.") from None

ACTIONS = ("speed", "position", "torque")


class TaskEnv(gymnasium.Env[Array, Array]):
    """A task, with an agent in place of its controller. Every action passes the safety layer.

    An action has a number from -1 to 1 for each joint, and then with `grip` one for the gripper (1 is closed).
    An observation is laid out as `layout` says. The reward is minus the task's cost.

    Args:
        task, arm, set, emulate, port, calibration, realtime, view: As for `armloop.run`. A task is a name or a class.
        action: What an action scales: "speed", "position" in each joint's range, or "torque". The default is the
            first, and the last for a task that swings.
        speed: Bounds the first two, as a share of the limits; the default is gentle.
        period: Seconds between steps, which are rounded to whole ticks.
        grip: The agent drives the gripper; by default, if there is something to hold.
        out: The folder for the trials.
        record: Without it a simulation leaves no trials, and resets sooner.

    Attributes:
        layout: The slice of an observation for each of its parts.
    """

    def __init__(
        self, task: Any = "reach", arm: Any = None, *, action: str | None = None, speed: float | None = None,
        period: float = 0.04, grip: bool | None = None, set: Settings = (), out: str | Path = TRIAL_FOLDER,
        record: bool = True, emulate: bool = False, port: Any = None, calibration: Any = None, realtime: bool = False,
        view: bool = False, render_mode: None = None,
    ) -> None:  # fmt: skip
        running.check_plant(emulate=emulate, port=port, calibration=calibration)
        if render_mode is not None:
            raise InputError("This draws nothing. Give view=True, or make a video of a trial with `armloop replay`.")
        self._plant = {"emulate": emulate, "port": port, "calibration": calibration, "realtime": realtime, "view": view}
        if not record and any(self._plant.values()):
            raise InputError("Only a simulation in lockstep runs unrecorded. Leave out `record`.")
        self._task, self._arm, self._settings = task, arm, dict(pairs_of(set))
        self._folder, self._record = Path(out), record
        self._robot: ConnectedArm | None = None
        self._episode: Episode | None = None
        self._fault: str | None = None
        self._changes: dict[str, Any] = {}
        self._prepare(assemble(running.request(arm=arm, task=task, controller="agent", set=self._settings)))
        made, dt = self._parts.task, self._parts.dt
        on_wall_clock = realtime or view or (emulate and self._parts.launch.emulator.clock != "stepped")
        self._starts_anew = not (on_wall_clock or port)
        if not dt / 2 < (period := float(checked("The period", period, 1)[0])) <= made.duration:
            raise InputError(f"The period is {period:g} s, and must be from a tick, {dt:g} s, to the task's duration.")
        self.period = dt * round(period / dt)
        self._scale_actions(action or ("torque" if made.swings else "speed"), speed_share(speed))
        has_load = bool(made.held_object or made.closures is not None or self._objects)
        self._grips = bool(made.arm.gripper and has_load) if grip is None else grip
        if self._grips and not made.arm.gripper:
            raise InputError(f"{made.arm.name} has no gripper. Leave out `grip`.")
        sizes = {"time": 1, "q": made.arm.n, "v": made.arm.n, "tool": 3, "goal": 3 * bool(len(self._goals))}
        sizes |= {"grip": int(self._grips)} | dict.fromkeys(self._objects, 7)
        ends, largest = np.cumsum(list(sizes.values())).tolist(), float(np.finfo(np.float32).max)
        self.layout = {
            name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True) if size
        }
        self.observation_space = gymnasium.spaces.Box(-largest, largest, (ends[-1],), np.float32)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (made.arm.n + self._grips,), np.float32)

    def _prepare(self, parts: Assembly) -> None:
        self._parts, self._cost, goals = parts, StepCost(parts.task), parts.task.tool_goal()
        times = parts.task.step * np.arange(parts.task.steps + 1)
        self._goals = np.transpose([np.interp(times, goals[:, 0], axis) for axis in goals.T[1:] if len(axis)])
        self._tool, self._objects = parts.arm.tool_position.kernel, object_poses(parts.arm.robot)

    def _scale_actions(self, kind: str, share: float | None) -> None:
        arm, envelope = self._parts.arm, self._parts.task.envelope
        if kind not in ACTIONS:
            raise unknown("action", kind, ACTIONS)
        pace = np.minimum(GENTLE_SPEED * arm.unit, envelope.speed) if share is None else share * envelope.speed
        low, high = (
            np.where(np.isinf(end), arm.home + np.sign(end) * np.pi, end) for end in (envelope.low, envelope.high)
        )
        self._field, self._middle, self._scale = {
            "speed": ("v", 0.0, pace),
            "position": ("q", (low + high) / 2, (high - low) / 2),
            "torque": ("torque", 0.0, arm.limits.torque),
        }[kind]
        self._constant = {"v": pace[None]} if kind == "position" else {}
        if not np.isfinite([self._scale, pace]).all():
            raise InputError(f"{arm.name} has a joint without a limit to scale actions by. State it in `arm.limits`.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Begin an episode. `options` are keys of `task` for it, and in lockstep of `world`: {"task.target": ...}."""
        super().reset(seed=seed)
        self._end()
        changes, self._steps = dict(options or {}), 0
        for key in changes:
            if not (key.startswith("task.") or (key.startswith("world.") and self._starts_anew)):
                raise InputError(f"{key} cannot change between episodes here. Give it to the environment's `set`.")
        settings = self._settings | changes | {"seed": int(self.np_random.integers(2**31))}
        if repr(changes) != repr(self._changes):
            asked = running.request(arm=self._parts.arm, task=self._task, controller="agent", set=settings)
            self._prepare(assemble(asked))
            self._changes = changes
        parts = replace(self._parts, launch=self._parts.launch.model_copy(update={"seed": settings["seed"]}))
        out = self._folder / new_trial_path(parts.launch, parts.arm.robot).name
        if any(self._plant.values()):
            of_task = {key: value for key, value in settings.items() if is_of_task(key)}
            robot = self._connected({key: settings[key] for key in settings if key not in of_task}, out)
            self._episode = ConnectedEpisode(robot, parts, self._task, of_task)
        else:
            self._episode = SimulatedEpisode(parts, out, self._record)
        return self._observation(*self._episode.look()), {}

    def _connected(self, settings: dict[str, Any], out: Path) -> ConnectedArm:
        """Return the arm: anew in lockstep, so that a seed gives the same episode, and else as it was left."""
        if self._starts_anew:
            self._disconnect()
        if self._robot is None:
            self._robot = connect(self._arm, set=settings, out=out, **self._plant)
        elif self._fault:
            self._robot.ask(f"{self._fault} Clear the cause, for the arm is to go back to the task's start.")
            self._robot.recover()
        self._fault = None
        return self._robot

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """An episode ends with its time, or in a safety stop. `info` then has `metrics`, `trial` and `stop`."""
        if (episode := self._episode) is None:
            raise InputError("No episode is under way. Call reset().")
        shares = np.minimum(np.maximum(numbers("The action", action, len(self._scale) + self._grips), -1.0), 1.0)
        values = {self._field: (self._middle + self._scale * shares[: len(self._scale)])[None], **self._constant}
        if self._grips:
            values["grip"] = (shares[None, -1:] + 1) / 2
        task, began, self._steps = self._parts.task, self._steps * self.period, self._steps + 1
        until = min(began + self.period, task.duration)
        self._fault = episode.step(Message(ACTION, values, None, self.period), until)
        time, state = episode.look()
        observation, reward = self._observation(time, state), -self._cost.rate(time, state) * (until - began)
        if not self._fault and max(time, until) < task.duration - task.dt / 2:
            return observation, reward, False, False, {}
        info: dict[str, Any] = self._end() | {"stop": self._fault}
        if not self._cost.exists:
            return observation, float(bool(info["metrics"].get("reached"))), True, False, info
        return observation, reward - self._cost.staying(until, state), True, False, info

    def _observation(self, time: float, state: State) -> Array:
        goals, tool = self._goals, np.zeros((1, 3))
        self._tool.into(state.q[None], tool)
        parts: list[Any] = [[time], state.q, state.v, tool[0]]
        if len(goals):
            parts.append(goals[min(round(time / self._parts.task.step), len(goals) - 1)])
        if self._grips:
            parts.append([state.grip])
        parts += [state.objects.get(name, pose) for name, pose in self._objects.items()]
        return np.concatenate(parts, dtype=np.float32)

    def _end(self) -> dict[str, Any]:
        episode, self._episode = self._episode, None
        return episode.end() if episode else {}

    def _disconnect(self) -> None:
        robot, self._robot = self._robot, None
        if robot:
            robot.close()

    def close(self) -> None:
        """Leave the arm holding, and finish the trial."""
        try:
            with suppress(Fault):
                self._end()
        finally:
            self._disconnect()


class StepCost:
    """A task's cost at one state, with its constraints as penalties, as in its metrics.

    Attributes:
        exists: The task has a problem. Otherwise the cost is 0.
    """

    def __init__(self, task: Task) -> None:
        self._arm, self._dt = task.arm, task.dt
        self.exists = task.has_problem
        if self.exists:
            problem = task.problem.penalized()
            self._system, self._table, inputs = problem.system, problem.table(), problem.running.sx_in()
            costs = [ca.sumsqr(r) / 2 + rest for r, rest in (problem.running(*inputs), problem.final(*inputs))]
            self._kernel = Kernel(ca.Function("step_cost", inputs, [ca.densify(ca.vertcat(*costs))]), lanes=1)

    def rate(self, time: float, state: State) -> float:
        """Return the running cost for each second, at the task's `time`."""
        if not self.exists:
            return 0.0
        out = np.zeros((1, 2))
        self._kernel.into(np.concatenate((*self._point(state), self._table[self._knot(time)]))[None], out)
        return float(out[0, 0]) / self._system.dt

    def staying(self, time: float, state: State) -> float:
        """Return the cost of the rest of the task, its final cost included, for an arm that stays in `state`."""
        q, v, control = self._point(state)
        costs = self._kernel(np.r_[q, v], control, self._table[self._knot(time) :])
        return float(costs[:-1, 0].sum() + costs[-1, 1])

    def _knot(self, time: float) -> int:
        return min(round(time / self._system.dt), len(self._table) - 1)

    def _point(self, state: State) -> tuple[Array, Array, Array]:
        """Return the state, and the control for the effort that was asked, which on a servo is not its `torque`."""
        q, v, law = state.q, state.v, state.command
        during = q - v * self._dt / 2  # the tick in which that command acted
        effort = state.torque if law.q is None else law.torque + law.kp * (law.q - during) + law.kd * (law.v - v)
        return q, v, self._arm.controls(self._system.inputs, q, v, effort)


gymnasium.register("armloop/Task-v0", f"{__name__}:TaskEnv")
