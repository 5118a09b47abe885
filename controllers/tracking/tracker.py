"""Following a trajectory, tick by tick: what every planning controller does in `act`."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from armloop.common.arrays import Array
from armloop.controllers.tracking.compensation import MOST_DAMPING, MOST_LEARNED
from armloop.controllers.tracking.gains import feedback_design, tracking_gains
from armloop.controllers.tracking.impedance import CartesianImpedance
from armloop.controllers.tracking.law import JOINT, Reference, track
from armloop.controllers.tracking.payload import BANDWIDTH, ESTIMATE, REGRESSOR, PayloadModel
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory, feed_forward
from armloop.runtime.actuation import bandwidth as default_bandwidth
from armloop.runtime.interface import Command, State

_FASTEST_INTEGRAL = 4.0  # 1/s: a steady error is gone within a second; chosen by trial
_GAIN_MARGIN = 4.0  # of the integral term, with any payload that has been weighed; twofold proved too little
_UNSTICKING_RATE = 5.0  # 1/s: soft gains on a light joint cannot overcome its friction alone; chosen by trial
_LOADED_DAMPING = 0.25  # the damping ratio of a drive's spring with a payload; a wrist's own gains leave it under 0.1
_LEAK_RATE = 5.0  # 1/s: without an integral term, the offset of a take-over fades within a second


@dataclass(frozen=True)
class _WithRegressors(Trajectory):
    """A trajectory that is prepared for learning a payload."""

    regressors: Array = field(kw_only=True)


def integral_rates(arm: Arm, dt: float) -> Array:
    """Return the rates (1/s, (n,)) at which an integral term can take over from the position feedback."""
    # Well below the feedback, to keep its damping.
    rates = np.full(arm.n, min(_FASTEST_INTEGRAL, default_bandwidth(dt) / 6))
    if arm.actuators.kind != "torque":  # a spring with an integral term is stable below damping / inertia
        inertia = np.diag(arm.mass_matrix(arm.home).reshape(arm.n, arm.n))
        rates = np.minimum(rates, (arm.actuators.kd + arm.tree.damping) / (_GAIN_MARGIN * inertia))
    return rates * arm.limits.torque.all()  # with a joint that has no motor, an offset may need the opposite push


class TrajectoryTracker:
    """Turns a trajectory into commands: feed-forward, feedback, friction, backlash and a slow integral term.

    It carries `state.payload`, and slows its integral term down to suit that inertia. That term rests while the
    arm is `in_contact`, so the force is what the springs make it.

    Args:
        dt: The control period, s.
        bandwidth: Of the host's feedback, rad/s. The default suits `dt`.
        uncertain: The model may be far off. The host's gains are soft on a light wrist, so with torque actuators
            the tracker then learns Coulomb friction and a payload as it goes.

    Attributes:
        needs_gains: Whether the host closes a loop. Drives and servos close their own, so for them it does only
            if a `bandwidth` is given or a joint has no motor.
        impedance: If set, it takes the place of the feedback, and what the tracker has learned rests.
    """

    impedance: CartesianImpedance | None = None

    def __init__(self, arm: Arm, dt: float, bandwidth: float | None = None, uncertain: bool = False) -> None:
        self._arm, self._dt, self._bandwidth = arm, dt, bandwidth
        in_device, self._is_servo = arm.actuators.kind != "torque", arm.actuators.kind == "position"
        self.needs_gains = bandwidth is not None or not (in_device and arm.limits.torque.all())
        self._kp, self._kd = arm.actuators.kp * in_device, arm.actuators.kd * in_device
        self._payload_model = PayloadModel(arm) if uncertain and not in_device else None
        most = MOST_LEARNED * sum(link.mass for link in arm.tree.links) * bool(self._payload_model)
        omega = 0.0 if in_device else min(BANDWIDTH, default_bandwidth(dt) / 2)
        self._payload = np.array([(0.0, most, arm.tree.gravity, omega)], ESTIMATE)
        self._no_jacobian = np.zeros((3, arm.n))
        self._no_gains, self._no_regressors = np.zeros((1, arm.n, 2 * arm.n)), np.zeros((1, arm.n), REGRESSOR)

        joints = self._joints = np.zeros(arm.n, JOINT)
        joints["device_kp"], joints["servo_kd"] = self._kp, self._kd * self._is_servo
        joints["limit"], joints["load_friction"] = arm.limits.torque, arm.tree.load_friction
        joints["stall"], joints["slope"], joints["back_emf"] = arm.robot.curve
        joints["friction"], joints["creep"] = arm.tree.friction, arm.creep
        joints["unsticking_rate"] = _UNSTICKING_RATE * (self._kp == 0)
        if arm.robot.identified and arm.actuators.bus_servos:
            joints["backlash"] = arm.robot.identified.of_joints("backlash")
        joints["crossing"] = arm.tree.friction / 4 + 1e-9  # below the friction, so that a moving joint has crossed
        rates = integral_rates(arm, dt)
        joints["learning_rate"] = rates / 2 * bool(self._payload_model)
        joints["integral_rate"] = rates - 1.5 * joints["learning_rate"]  # with much friction, a quick one hunts
        damping = arm.actuators.kd + arm.tree.damping if in_device else 2 * default_bandwidth(dt) * arm.inertias
        joints["integral_lag"] = _GAIN_MARGIN / np.maximum(damping, 1e-9)
        joints["leak_rate"] = _LEAK_RATE * (rates == 0)
        self._open_loop = joints.copy(), self._payload.copy()
        self._open_loop[0]["unsticking_rate"] = self._open_loop[0]["backlash"] = 0.0

    def prepare(self, trajectory: Trajectory) -> Trajectory:
        """Return `trajectory` with all that `follow` needs, as plain arrays. May be slow: it solves and compiles."""
        arm, states, step = self._arm, trajectory.states, trajectory.step
        if trajectory.torques is None:
            trajectory = replace(trajectory, torques=feed_forward(arm, states, step))
        if trajectory.gains is None and self.needs_gains:
            assert trajectory.torques is not None
            system, omega = feedback_design(arm, step, self._dt, self._bandwidth)
            controls = arm.controls(system.inputs, trajectory.q[:-1], trajectory.v[:-1], trajectory.torques)
            trajectory = replace(trajectory, gains=tracking_gains(system, states, controls, omega))
        if self._payload_model and not isinstance(trajectory, _WithRegressors):
            trajectory = _WithRegressors(**vars(trajectory), regressors=self._payload_model.regressors(trajectory))
        return trajectory

    def follow(self, trajectory: Trajectory) -> None:
        """Follow `trajectory` from now on, and then hold its last pose. If it is prepared, a tick may call this."""
        trajectory = self.prepare(trajectory)
        gains = self._no_gains if trajectory.gains is None else trajectory.gains
        regressors = trajectory.regressors if isinstance(trajectory, _WithRegressors) else self._no_regressors
        assert trajectory.torques is not None
        states, torques, gains = map(np.ascontiguousarray, (trajectory.states, trajectory.torques, gains))
        self._reference = tuple(Reference(states, torques, gains, regressors, float(trajectory.step)))
        self._start, self._end = float(trajectory.start), trajectory.start + trajectory.duration

    def reset(self, state: State) -> None:
        """Compile all that a tick needs, and clear what was learned. Call this after the first `follow`."""
        self.prepare(self._at_rest())
        self._command(state, self._joints, self._payload)
        self._joints["integral"], self._joints["learned_friction"], self._payload["mass"] = 0.0, 0.0, 0.0

    def take_over(self, state: State, leaning: bool = False) -> None:
        """Bumpless transfer: set the integral term so that the actuators go on with the torque of `state.command`.

        Call it after `follow`, with the arm about at rest. That torque includes any load that the model lacks.
        If the arm may be `leaning` on something, it includes that force too, and so is not taken over.
        """
        if self.impedance:
            return
        if leaning:
            self._joints["integral"] = 0.0
            return
        joints = self._joints.copy()
        joints["limit"] = joints["stall"] = np.inf  # so that the command is linear in the integral term
        ours = self._actuator_torque(self._command(state, joints, self._payload.copy()), state)
        limit = self._arm.limits.torque
        self._joints["integral"] += np.clip(self._actuator_torque(state.command, state), -limit, limit) - ours

    def act(self, state: State) -> Command:
        """Return this tick's command."""
        if state.time > self._end:
            self.follow(self._at_rest())
            self._end = math.inf
        if self.impedance:
            return self.impedance.act(state, self._command(state, *self._open_loop, feedback=False))
        return self._command(state, self._joints, self._payload)

    def _command(self, state: State, joints: Array, payload: Array, feedback: bool = True) -> Command:
        out = np.empty((3, len(joints)))
        weighed, time = float(state.payload), state.time - self._start
        jacobian = state.tool_jacobian if weighed else self._no_jacobian
        reference, rests = self._reference, state.in_contact or not feedback
        if not feedback:
            reference = tuple(Reference._make(reference)._replace(gains=self._no_gains))
        track(reference, joints, payload, weighed, jacobian, rests, state.q, state.v, time, self._dt, out)
        kd = self._kd
        if weighed and self._arm.actuators.kind == "impedance":  # damping inside a drive is passive, whatever the load
            needed = 2 * _LOADED_DAMPING * np.sqrt(self._kp * weighed * np.square(jacobian).sum(axis=0))
            kd = np.minimum(np.maximum(needed, kd), MOST_DAMPING * kd)
        return Command(out[0], out[1], self._kp, kd, out[2])

    def _at_rest(self) -> Trajectory:
        """Return the reference's last pose at rest, with its last gains."""
        reference, n = Reference._make(self._reference), self._arm.n
        states = np.zeros((2, 2 * n))
        states[:, :n] = reference.states[-1, :n]
        return Trajectory(states, reference.step, gains=reference.gains[-1:])

    def _actuator_torque(self, command: Command, state: State) -> Array:
        """Return the whole torque (N m, (n,)) that `command` gives in `state`. A servo runs its own gains, to rest."""
        kp, kd, speed = (self._kp, self._kd, 0.0) if self._is_servo else (command.kp, command.kd, command.v)
        error = 0.0 if command.q is None else command.q - state.q
        return np.asarray(command.torque + kp * error + kd * (speed - state.v))
