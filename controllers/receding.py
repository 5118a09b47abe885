"""The controllers that replan beside the loop: `mpc` and `mppi`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.controllers.base import ReplanningTracker
from armloop.controllers.guess import controls_for, first_guess, inertial_gains, trajectory_of, with_lqr_gains
from armloop.controllers.ilqr import optimise_task
from armloop.controllers.kinds import IlqrOptions, MpcOptions, MppiOptions, RecedingOptions
from armloop.controllers.solvers.ilqr import solve_ilqr
from armloop.controllers.solvers.mppi import Mppi
from armloop.controllers.solvers.plan import Plan
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.loaded import Load, is_loaded, loaded_system, sparing
from armloop.dynamics.problem import PENALTY, Problem
from armloop.planning.trajectory import Trajectory
from armloop.runtime.actuation import bandwidth
from armloop.runtime.goals import GOAL, GoalBuffer
from armloop.runtime.interface import Command, State
from armloop.runtime.messages import Message, Topics
from armloop.runtime.obstacles import LiveObstacles
from armloop.runtime.planning import Update
from armloop.tasks.task import Task

Improve = Callable[[Problem, Array, Plan], Plan]

# All chosen by trial.
_TUBE, _TUBE_RATE = 0.05, 10.0  # rad of error that is left to feedback, and 1/s to make that a speed
_OFFSET_SMOOTHING = 0.1  # s: quicker than an integral term, and too slow to excite a loaded wrist
_LOAD_SMOOTHING = 0.3  # s over which the load is averaged
_FIRST_ROUNDS = 10  # improvements of the first plan, which has no warm start
_FADING = 0.8  # the share of its difference in speed from the guess that a plan keeps at each knot past its end
_PERIOD, _PERIOD_ON_MUJOCO = 0.02, 0.1  # s between plans: time enough for one core to make one
_TOLERANCE = 1e-4  # of iLQR's cost: a smaller gain is left to the next plan, which starts from this one
_BUMP_SPACING = 0.15  # s: about the time in which the feedback follows an offset
_FEWEST_BUMPS, _MOST_BUMPS = 5, 30  # fewer cannot shape a motion, and more need more samples
_SATURATED = 0.999  # of a torque limit, which rollouts in float32 round
_SAMPLES, _SAMPLES_ON_MUJOCO = 256, 32  # what one core rolls out within a period


class RecedingHorizon:
    """A planner that improves the next stretch of its plan each time: an `InformedReplanner`.

    Each plan is for the estimated state and load, and for the task's live parameters. Within a tube round the last
    plan, the tracker's feedback is expected to hold the error where it is, so the tracker gets the new plan less that
    offset. Thus its references join smoothly, it keeps its grip on steady errors, and the arm itself goes as planned.
    """

    def __init__(
        self,
        task: Task,
        problem: Problem,
        state: State,
        options: RecedingOptions,
        improve: Improve,
        tracker: TrajectoryTracker,
    ) -> None:
        arm, loaded = task.arm, "_load" in problem.parameters
        self._arm, self._problem, self._step, self._options = arm, problem, problem.system.dt, options
        self._improve, self._tracker, self.live = improve, tracker, task.live_parameters()
        self.period = max(task.dt, options.period or (_PERIOD if self._problem.system.function else _PERIOD_ON_MUJOCO))
        # Knots from a state to the start of its plan, which must not begin before it arrives.
        self._lead = int(np.ceil(self.period / self._step - 1e-9)) + 1
        self._steps = max(3 * self._lead, round((options.horizon or task.horizon) / self._step))
        self._tube = _TUBE * np.r_[task.envelope.unit, _TUBE_RATE * task.envelope.unit]
        self._load = Load(arm, _LOAD_SMOOTHING) if loaded else None
        # Only motors that can take each joint where they like hold an offset, and make computed torque possible.
        self._is_stiff = bool(loaded and arm.limits.torque.all() and not task.swings)
        self._swings_freely = bool(task.envelope.swings_freely.any())
        self._omega = bandwidth(self._step)
        arm.jacobian(state.q)  # compiles now, and not when the first payload is weighed
        self._host_omega = (options.bandwidth or bandwidth(task.dt)) * (arm.actuators.kind == "torque")
        self._offset, self._time, self._in_contact = np.zeros(2 * arm.n), 0.0, False
        self._jump_at, self._jump = 0, np.zeros(2 * arm.n)  # the knot at which the reference last jumped, and how far
        self._guess = first_guess(task, state)
        controls = controls_for(arm, self._problem.system, self._guess)
        # The tracker's reference, without the offset and the load, from the knot `_first` on.
        self._first, self._states, self._controls = 0, self._guess[: self._steps + 1], controls[: self._steps]
        self._gains: Array | None = None  # the tracker's along `_states`, where they suit the rollouts too
        self._last: tuple[int, Plan] | None = None  # the last plan and its first knot, for its multipliers
        for _ in range(_FIRST_ROUNDS):
            plan = self._improved(0, np.r_[state.q, state.v])
            self._states, self._controls = plan.states, plan.controls
        self._publish(plan)

    def inform(self, state: State, messages: list[Message | LiveObstacles]) -> None:
        self._in_contact = state.in_contact
        if self._load:
            self._load.update(state.time, state.q, state.v, state.torque * (not state.in_contact), state.payload)
        for message in messages:
            if isinstance(message, Message):
                self.live.receive(message)
            else:
                self.live.obstacles = message

    def replan(self, time: float, x: Array) -> Update:
        knot, n = int(time / self._step + 1e-9), self._arm.n
        # No feedback holds a joint without a motor near a plan, so such an arm's plans start from its own state, now.
        lead, tube = (0, 0.0) if self._swings_freely else (self._lead, self._tube)
        states, controls = self._stretch(knot, self._lead)
        error = x - (states[0] + (time / self._step - knot) * (states[1] - states[0]))
        error -= self._jump * min(max(self._jump_at - time / self._step, 0.0), 1.0)  # it has been answered already
        held, elapsed, self._time = np.clip(error, -tube, tube), time - self._time, time
        if self._is_stiff:  # against a surface, making up for the offset would only press harder
            share = elapsed / (elapsed + _OFFSET_SMOOTHING)
            self._offset[:n] += share * (held[:n] * (not self._in_contact) - self._offset[:n])
        states, controls = states[: lead + 1], controls[:lead]
        plan = self._improved(knot + lead, states[-1] + error - held + self._offset)
        if not np.isfinite(plan.cost):
            raise Fault(
                f"No sample was usable: {plan.report['diverged']} diverged, and the cost of "
                f"{plan.report['undefined']} is not a number. Check the task's cost, or use less noise."
            )
        self._jump_at, self._jump = knot + len(controls), plan.states[0] - self._offset - states[-1]
        self._first, self._states = knot, np.concatenate([states[:-1], plan.states - self._offset])
        self._controls = np.concatenate([controls, plan.controls - self._load_along(plan.states)])
        self._publish(plan)
        return self.update

    def _load_along(self, states: Array) -> Array | float:
        """The tracker carries the load by itself, so its feed-forward lacks this torque, which plans have."""
        return self._load.along(states, self._step) if self._load else 0.0

    def _stretch(self, first: int, steps: int) -> tuple[Array, Array]:
        """Return states and controls from knot `first` on: the plan, and past its end a motion beside the guess."""
        arm, system, n = self._arm, self._problem.system, self._arm.n
        states, controls, last = self._states, self._controls, self._first + len(self._controls)
        if first + steps > last:
            guessed = self._guess.take(np.arange(last, first + steps + 1), axis=0, mode="clip") * self.live.on_reference
            offset = states[-1] - guessed[0]
            drift = offset[n:] * _FADING ** np.arange(len(guessed))[:, None]
            guessed[:, :n] += offset[:n] + self._step * (drift.cumsum(axis=0) - drift[0])
            guessed[:, n:] += drift
            more = controls_for(arm, system, guessed)
            states, controls = np.concatenate([states, guessed[1:]]), np.concatenate([controls, more])
        first -= self._first
        return states[first : first + steps + 1], controls[first : first + steps]

    def _improved(self, first: int, x0: Array) -> Plan:
        states, controls = self._stretch(first, self._steps)
        states = states + self._offset
        controls = controls + (carried := self._load_along(states))
        window = self._problem.window(first, self._steps)
        if self._load:
            window = window.with_parameters(_payload=self._load.payload, _load=self._load.torque)
        window = self.live.update(window, self._time, states)
        if self._load:
            # If its weight counted as effort, the arm would swing it far off the way, to where it is easy to hold.
            window = self.live.excusing(window, carried)
        gains = None
        if self._load and self._is_stiff:
            gains = inertial_gains(self._arm, states, self._step, self._omega, self._load.payload)
        if gains is not None:
            warm = Plan(states, controls, gains)
        elif self._gains is None:
            warm = with_lqr_gains(window.system, states, controls, self._omega)
        else:
            knots = first - self._first + np.arange(self._steps)
            warm = Plan(states, controls, self._gains.take(knots, axis=0, mode="clip"))
        if self._last and (multipliers := self._last[1].multipliers) is not None:
            knots = first - self._last[0] + np.arange(self._steps + 1)
            warm = replace(warm, multipliers=multipliers.take(knots, 0, mode="clip"), penalties=self._last[1].penalties)
        self._last = first, self._improve(window, x0, warm)
        return self._last[1]

    def _publish(self, plan: Plan) -> None:
        motion = trajectory_of(self._problem.system, self._states, self._controls, self._first * self._step)
        if self._is_stiff and self._host_omega:
            motion = replace(motion, gains=inertial_gains(self._arm, self._states, self._step, self._host_omega))
        motion = self._tracker.prepare(motion)
        if self._arm.actuators.kind == self._problem.system.inputs == "torque":
            self._gains = motion.gains
        arrays = np.array([motion.start, motion.step]), motion.states, motion.torques, motion.gains
        report = {"cost": plan.cost if np.isfinite(plan.cost) else None, "iterations": plan.iterations, **plan.report}
        report["violation"] = plan.violation
        self.update = Update(tuple(part for part in arrays if part is not None), report, motion)
        self.trajectory = motion


class RecedingController(ReplanningTracker):
    """Follows the newest plan of a `RecedingHorizon`. Subclasses say how a plan is improved."""

    _grips: GoalBuffer | None

    def improver(self, problem: Problem) -> Improve:
        """Return `improve(window, x0, warm start)` for windows of `problem`. The planner's process gets it."""
        raise NotImplementedError

    def receive(self, message: Message) -> None:
        """Keep what `follow` asks of the gripper. The loop hands each message to the planner too."""
        if message.topic == GOAL and (self._grips or "grip" in message.values):
            self._grips = self._grips or GoalBuffer(self.task.start, self.arm.unit)
            self._grips.add(message)

    def act(self, state: State) -> Command:
        command = super().act(state)
        if self._grips:
            self._grips.at(state.time)
            command.grip = self._grips.grip(state.time)
        return command

    def problem_from(self, state: State) -> Problem:
        """Return the problem to take windows of."""
        return self.task.problem

    def plan(self, state: State) -> Trajectory:
        problem = self.problem_from(state)
        if self.task.clearance:
            problem = self.task.clearance.with_spring(problem)
        if loaded := loaded_system(self.arm, problem.system):
            problem = sparing(self.arm, problem.on(loaded), self.task.envelope.holding_limits)
        self.planner = RecedingHorizon(self.task, problem, state, self._options, self.improver(problem), self.tracker)
        self.topics: Topics = self.planner.live.topics
        self._grips = None
        return self.planner.trajectory


class MpcController(RecedingController):
    """iLQR, replanned with a warm start."""

    accepted = MpcOptions

    def problem_from(self, state: State) -> Problem:
        """A replan has no time to check exact shapes. So without a guide, one whole plan finds the margins first."""
        task = self.task
        if task.clearance and not task.clearance.guided and task.arm.robot.scene.obstacles:
            return optimise_task(task, state, IlqrOptions())[0]
        return task.problem

    def improver(self, problem: Problem) -> Improve:
        given = self._options.model_dump(include={"iterations", "ddp"})
        return partial(solve_ilqr, tolerance=_TOLERANCE, rounds=self.task.rounds, penalty=PENALTY, **given)


class MppiController(RecedingController):
    """MPPI, whose noise is smooth offsets of the joints' positions, which feedback turns into torque."""

    accepted = MppiOptions

    def problem_from(self, state: State) -> Problem:
        return self.task.along_reference()

    def improver(self, problem: Problem) -> Improve:
        options, task, system, n = self._options, self.task, problem.system, self.arm.n
        bumps = int(np.clip(round((options.horizon or task.horizon) / _BUMP_SPACING), _FEWEST_BUMPS, _MOST_BUMPS))
        samples = options.samples or (_SAMPLES if system.function else _SAMPLES_ON_MUJOCO)
        sampler = Mppi(problem, samples, bumps, options.effective, options.seed, options.threads)
        noise = options.noise * task.envelope.unit

        def improve(window: Problem, x0: Array, warm: Plan) -> Plan:
            spread = warm.gains[:, :, :n] if system.inputs == "torque" else np.eye(system.nu, n) @ np.eye(n, system.nu)
            plan = sampler.update(window, x0, warm, spread * np.resize(noise, system.nu))
            # Where a payload saturates a motor, the rollouts' feedback flings the other joints about. Even the best of
            # them is then no plan to follow, so the last one stands, and the tracker deals with the lag.
            if is_loaded(window) and not task.swings and (np.abs(plan.controls) > _SATURATED * system.high).any():
                return replace(warm, cost=sum(window.cost_terms(warm.states, warm.controls).values()))
            return plan

        return improve
