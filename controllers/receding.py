"""The controllers that plan again and again, beside the loop: `mpc` and `mppi`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.common.schema import validate
from armloop.controllers.guess import controls_for, first_guess, trajectory_of, with_lqr_gains
from armloop.controllers.kinds import MpcOptions, MppiOptions, RecedingOptions
from armloop.controllers.solvers.ilqr import solve_ilqr
from armloop.controllers.solvers.mppi import Mppi
from armloop.controllers.solvers.plan import Plan
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.dynamics.problem import Problem
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.interface import Command, State
from armloop.runtime.planning import Update
from armloop.tasks.task import Task

Improve = Callable[[Problem, Array, Plan], Plan]

_TUBE, _TUBE_RATE = 0.05, 10.0  # rad, and 1/s to make it a speed
_FIRST_ROUNDS = 10
_FADING = 0.8  # of the difference in speed from the guess, at each knot past the end of a plan
_PERIOD, _PERIOD_ON_MUJOCO = 0.02, 0.1  # s


class Horizon:
    """A planner that improves the next stretch of its plan each time.

    Each plan starts where the last one will have got to. Only an error that is too large for feedback, outside a
    tube round the plan, moves that start. So plans join smoothly, and feedback keeps its grip on steady errors.
    """

    def __init__(
        self, task: Task, state: State, options: RecedingOptions, improve: Improve, tracker: TrajectoryTracker
    ) -> None:
        self._arm, self._problem, self._dt, self._improve = task.arm, task.problem, task.dt, improve
        self._tracker = tracker
        self._step = self._problem.system.dt
        self.period = max(task.dt, options.period or (_PERIOD if self._problem.system.function else _PERIOD_ON_MUJOCO))
        self._lead = int(np.ceil(self.period / self._step - 1e-9)) + 1
        self._steps = max(3 * self._lead, round((options.horizon or task.horizon) / self._step))
        self._tube = _TUBE * np.r_[task.envelope.unit, _TUBE_RATE * task.envelope.unit]
        self._guess = first_guess(task, state)
        self._first, self._states, self._controls = (
            0,
            self._guess.states[: self._steps + 1],
            self._guess.controls[: self._steps],
        )
        for _ in range(_FIRST_ROUNDS):
            plan = self._improved(0, np.r_[state.q, state.v])
            self._states, self._controls = plan.states, plan.controls
        self.update = self._publish(plan)

    def _stretch(self, first: int, steps: int) -> tuple[Array, Array]:
        """Return states and controls from knot `first` on: the plan, and past its end a motion beside the guess."""
        arm, system, n = self._arm, self._problem.system, self._arm.n
        states, controls, last = self._states, self._controls, self._first + len(self._controls)
        if first + steps > last:
            guessed = self._guess.states.take(range(last, first + steps + 1), axis=0, mode="clip")
            offset = states[-1] - guessed[0]
            drift = offset[n:] * _FADING ** np.arange(len(guessed))[:, None]
            tail = guessed + np.hstack([offset[:n] + self._step * (np.cumsum(drift, axis=0) - drift[0]), drift])
            states, controls = np.vstack([states, tail[1:]]), np.vstack([controls, controls_for(arm, system, tail)])
        first -= self._first
        return states[first : first + steps + 1], controls[first : first + steps]

    def _improved(self, first: int, x0: Array) -> Plan:
        window = self._problem.window(first, self._steps)
        warm = with_lqr_gains(
            window, Plan(*self._stretch(first, self._steps), self._guess.gains), bandwidth(self._step)
        )
        return self._improve(window, x0, warm)

    def _publish(self, plan: Plan) -> Update:
        motion = self._tracker.prepare(trajectory_of(self._problem.system, self._states, self._controls))
        arrays = [part for part in (motion.states, motion.torques, motion.gains) if part is not None]
        report = {"cost": plan.cost if np.isfinite(plan.cost) else None, "iterations": plan.iterations, **plan.report}
        return Update((np.array([self._first * self._step, self._step]), *arrays), report)

    def replan(self, time: float, x: Array) -> Update:
        knot = int(time / self._step + 1e-9)
        states, controls = self._stretch(knot, self._lead)
        error = x - (states[0] + (time / self._step - knot) * (states[1] - states[0]))
        plan = self._improved(knot + self._lead, states[-1] + error - np.clip(error, -self._tube, self._tube))
        if not np.isfinite(plan.cost):
            raise Fault(
                f"No sample was usable: {plan.report['diverged']} diverged, and the cost of "
                f"{plan.report['undefined']} is not a number. Check the task's cost, or use less noise."
            )
        self._first = knot
        self._states, self._controls = np.vstack([states[:-1], plan.states]), np.vstack([controls, plan.controls])
        return self._publish(plan)


class RecedingController:
    """Follows the newest plan of a `Horizon`. Subclasses say how a plan is improved."""

    def __init__(self, task: Task, dt: float, options: RecedingOptions) -> None:
        self._task, self._options, self._follower = task, options, TrajectoryTracker(task.arm, dt, options.bandwidth)

    def improver(self) -> Improve:
        """Return `improve(window, x0, warm start)`. It is copied to the planner's process."""
        raise NotImplementedError

    def reset(self, state: State) -> None:
        self.planner = Horizon(self._task, state, self._options, self.improver(), self._follower)
        self.adopt(self.planner.update)
        self._follower.reset(state)

    def adopt(self, update: Update) -> None:
        (start, step), states, torques, *gains = update.arrays
        self._follower.follow(Trajectory(states, step, torques, gains[0] if gains else None, start), hold=False)

    def act(self, state: State) -> Command:
        return self._follower.act(state)


class MpcController(RecedingController):
    """iLQR, replanned with a warm start."""

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._own = validate(MpcOptions, options, "controller")
        super().__init__(task, dt, self._own)

    def improver(self) -> Improve:
        own = self._own
        return lambda window, x0, warm: solve_ilqr(
            window, x0, warm, iterations=own.iterations, tolerance=1e-4, ddp=own.ddp
        )


class MppiController(RecedingController):
    """MPPI, whose noise is smooth offsets of the joints' positions, which feedback turns into torque."""

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._own = validate(MppiOptions, options, "controller")
        super().__init__(task, dt, self._own)

    def improver(self) -> Improve:
        own, task, system, n = self._own, self._task, self._task.problem.system, self._task.arm.n
        bumps = int(np.clip(round((own.horizon or task.horizon) / 0.15), 5, 30))
        samples = own.samples or (256 if system.function else 32)
        sampler = Mppi(task.problem, samples, bumps, own.effective, own.seed, own.threads)
        noise = own.noise * task.envelope.unit

        def improve(window: Problem, x0: Array, warm: Plan) -> Plan:
            spread = warm.gains[:, :, :n] if system.inputs == "torque" else np.eye(system.nu, n) @ np.eye(n, system.nu)
            return sampler.update(window, x0, warm, spread * np.resize(noise, system.nu))

        return improve
