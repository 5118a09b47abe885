"""An arm on a serial bus, as a `Plant`."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import Fault
from armloop.common.progress import log
from armloop.dynamics.arm import Arm
from armloop.dynamics.limits import slowest_rate
from armloop.dynamics.objects import object_poses
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import Robot
from armloop.hw import joints, preflight, rest_pose
from armloop.hw.bus import LOST_TORQUE, Bus, Device, Goal, describe
from armloop.hw.goals import gripper_goal, impedance_goals, servo_goals
from armloop.hw.joints import Calibration
from armloop.hw.multiturn import find_gripper_zero, forget_turn
from armloop.hw.wiring import ratios_of
from armloop.runtime.actuation import CommandDefaults
from armloop.runtime.interface import Command, Event, State

SILENCE = 0.25
"""Seconds without a good reading from a device, after which the run stops."""
STALL = 0.4
"""Seconds between two ticks, after which the run stops: its plan has moved on too far to catch up with."""
HEAT_MARGIN = 5.0
"""The run stops this many °C before a device would protect itself by letting go."""
STILL = 0.2
"""rad/s at the motor, below which a joint counts as held by its last command."""


class SerialPlant:
    """Checks the devices against the calibration and sets their modes. Nothing moves until `start`.

    A reading that is lost, damaged, late or impossible is dropped: the State repeats the last good one, with
    its age. Each fault is raised once, and `read` and `write` then go on serving the stop.

    Args:
        passive: Only read: leave the devices' modes and torque as they are.
        bed: Where the arm lay before torque last came on, if that was not its `rest` pose.

    Attributes:
        robot: The arm with the gains and limits that its devices really have. Plan with this one.
        bed: Likewise, but for a limp arm where it lies now. The `robot`'s `rest` is just above it.
        dt: The control period, s. By default, one that the bus carries with time to spare.
        command: The last one applied.
        pose: Where the joints were last read, (n,).
        resolution: One encoder count at each joint, (n,).
        delay: Seconds from a reading to the command that answers it taking effect.
        lost_readings: How many readings were dropped.
        signals: `temperature` (°C), `voltage` (V, if reported) and `device_error`, for the joints and then the
            gripper; and `gripper`, its measured closure from 0 to 1.
    """

    kind = "hardware"

    def __init__(
        self,
        robot: Robot,
        bus: Bus,
        calibration: Calibration,
        dt: float | None = None,
        passive: bool = False,
        bed: Array | None = None,
    ) -> None:
        self.bus, self._n, self.heat_margin = bus, len(robot.joints), HEAT_MARGIN
        devices = bus.devices
        calibration = joints.following_offsets(calibration, bus, ratios_of(robot))
        joints.check(calibration, bus.family, devices)
        preflight.require_sound_import(robot, calibration)
        self._joints = [calibration.joints[device.name] for device in devices]
        self._ratios = ratios_of(robot)
        self._gear = np.array([joint.sign for joint in self._joints]) * self._ratios  # motor rad a joint unit
        self._zero = np.zeros(len(devices))
        self._ranges = np.array([np.add(joint.range, joint.trim) for joint in self._joints])
        self._angles, self._speeds, self._torques, self._seen = ([0.0] * len(devices) for _ in range(4))
        self._misses, self._trouble = [0] * len(devices), [0] * len(devices)
        self._reported: set[object] = set()
        self._written: float | None = None  # None while the arm is holding by itself
        self._turn_known = False  # of the gripper's motor
        self.events: list[Event] = []
        self.lost_readings = 0
        self.signals = {name: np.zeros(len(devices)) for name in ("temperature", "voltage", "device_error")}
        self._temperature, self._voltage, self._errors = self.signals.values()
        if devices[0].voltage is None:
            del self.signals["voltage"]
        if len(devices) > self._n:
            self.signals["gripper"] = np.zeros(1)
        self.signals |= object_poses(robot)  # the loop fills in where they are thought to be

        log.info("%s", describe(devices))
        preflight.require_health(self.bus.devices)
        for index, device in enumerate(devices):
            self._locate(index)
            if not passive:
                bus.prepare(device, *sorted(self._zero[index] + self._gear[index] * self._ranges[index]))
                self._locate(index)
                preflight.require_within_travel(device)
        self.dt = bus.period = preflight.carried_period(bus, dt, slowest_rate(Arm(robot)))
        self.delay = bus.delay()
        self.resolution = np.array([device.resolution for device in devices[: self._n]]) / self._ratios[: self._n]
        robot, n = preflight.fitted(robot, bus, self._zero, self._gear, self._ranges), self._n
        if not any(device.enabled for device in devices[:n]):
            bed = self.pose if rest_pose.lies_at(robot, self.pose) else None
        travel = preflight.travel_of(devices, self._zero, self._gear)
        self.bed, self.robot = bed, rest_pose.with_room_for(robot, self.pose, bed, self._ranges[:n], travel[:n])
        self._sampler, self._defaults = PoseSampler(self.robot), CommandDefaults(self.robot, self.dt)
        self._springs = self.robot.actuators  # by which servos' goals are worked out
        self.command = Command()
        self._sent: list[Goal] = []
        self._eager_until = self._asked = 0.0
        self._origin: float | None = None  # the link's time at the loop's time 0; None until the next tick tells
        self._left_holding = False

    @property
    def pose(self) -> Array:
        return ((self._angles - self._zero) / self._gear)[: self._n]

    def _locate(self, index: int) -> None:
        device = self.bus.devices[index]
        if device.grips and not device.enabled:  # it may have restarted
            self._turn_known = False
        known = self._zero[index] if device.grips and self._turn_known and not device.wraps else None
        self._zero[index] = joints.locate(device, self._joints[index], self._ratios[index], known)
        self._angles[index], self._seen[index] = device.angle, self.bus.link.now()

    def refresh(self) -> None:
        """Inspect every device again, and refuse any that is unwell."""
        self._left_holding = False
        for index, device in enumerate(self.bus.devices):
            self.bus.inspect(device)
            self._locate(index)
            self._speeds[index] = 0.0
            if not device.enabled:
                device.effort = math.nan
        preflight.require_health(self.bus.devices)

    def holding_command(self) -> Command:
        """Return the command that keeps the arm as last inspected: with the devices' own effort, if they are on."""
        devices = self.bus.devices
        efforts = np.array([device.effort if device.enabled else math.nan for device in devices]) * self._gear
        grip = None
        if len(devices) > self._n:
            gripper = devices[-1]
            squeeze = gripper.effort / gripper_goal(gripper, 0, 0, 0).kp if gripper.enabled else 0.0
            grip = min(max(self._closure(gripper.angle + np.nan_to_num(squeeze)), 0.0), 1.0)
        return self._holding(efforts[: self._n], grip, leeway=2.0)

    def _closure(self, reading: float) -> float:
        """Return how far the gripper is closed at this reading: 0 is open, and 1 closed."""
        open_at, closed_at = self._ranges[-1]
        return float(((reading - self._zero[-1]) / self._gear[-1] - open_at) / (closed_at - open_at))

    def _holding(self, efforts: Array, grip: float | None, leeway: float = 0.5) -> Command:
        """Hold the pose with these efforts, which include any payload, or with the model's where they are NaN.

        They may differ from the model's by `leeway` times the torque limit: more is a joint leaning on something.
        """
        q, actuators, limit = self.pose, self.robot.actuators, self.robot.limits.torque
        load = self._sampler.load(q)
        if not self.bus.max_gains:  # an identified servo is stiffer or softer than its registers say
            efforts = efforts * self._springs.kp / ([each.kp for each in self.bus.devices] * self._gear**2)[: self._n]
        torque = np.where(np.isnan(efforts), load, np.clip(efforts, load - leeway * limit, load + leeway * limit))
        return Command(q, np.zeros(self._n), actuators.kp, actuators.kd, np.clip(torque, -limit, limit), grip)

    def start(self) -> State:
        left_holding = self._left_holding
        self.refresh()
        for device in self.bus.devices if left_holding else ():
            if not device.enabled:  # its joint has sunk, and would leap back
                raise Fault(f"{device} {LOST_TORQUE}")
        self._reported.clear()
        for device in self.bus.devices:
            preflight.require_within_travel(device)
        if self.bus.devices[-1].grips and not self._turn_known:  # first, since a joint that holds may sag meanwhile
            self._zero[-1], self._turn_known = find_gripper_zero(self.bus, self._joints[-1], self._zero[-1]), True
            self._angles[-1] = self.bus.devices[-1].angle
        assumed = [device.kp for device in self.bus.devices]
        self._enable()
        if (measured := [device.kp for device in self.bus.devices]) != assumed:  # only a powered servo shows its gain
            self._springs = replace(self._springs, kp=self._springs.kp * np.divide(measured, assumed)[: self._n])
            self._enable()
        while (state := self.read(0.0)).age.any():  # ends at the latest with the Fault for silence
            pass
        self._origin = None
        return state

    def _enable(self) -> None:
        self.command = self.holding_command()
        self._sent = self._goals(self.command)
        for device, goal in zip(self.bus.devices, self._sent, strict=True):
            self.bus.enable(device, goal)

    def _keep_time(self, time: float) -> None:
        """On a stepped clock, nothing else lets the time between two ticks pass."""
        link = self.bus.link
        if self._origin is None:
            self._origin = link.now() - time
        elif link.stepped:
            link.wait(self._origin + time)

    def read(self, time: float) -> State:
        self._keep_time(time)
        bus, angles, seen = self.bus, self._angles, self._seen
        asked = bus.link.now()
        gap, self._asked = asked - self._asked, asked
        samples = bus.read()
        now, ages, alarms = bus.link.now(), [0.0] * len(samples), []
        for index, (device, sample) in enumerate(zip(bus.devices, samples, strict=True)):
            if sample is not None:
                angle, speed, torque, temperature, voltage, error = sample
                moved = angle - angles[index]
                turns = math.tau * round(moved / math.tau) if device.wraps else 0.0
                self._errors[index] = error
                # Once could be damage that the checksum missed.
                troubled = error or temperature >= device.max_temperature - self.heat_margin
                self._trouble[index] = self._trouble[index] + 1 if troubled else 0
                if self._trouble[index] > 1:
                    alarms.append((index, error, temperature))
                if abs(moved - turns) <= 0.02 + 2 * device.motor.speed * (now - seen[index] + self.dt):
                    self._zero[index] += turns
                    angles[index], self._speeds[index], self._torques[index] = angle, speed, torque
                    self._temperature[index], self._voltage[index] = temperature, voltage
                    seen[index], self._misses[index] = asked, 0
                    continue
            ages[index] = max(asked - seen[index], 1e-6)
            self._misses[index] += 1
            self.lost_readings += 1
        self._raise_once(self._faults(gap, ages, alarms))
        n, gear = self._n, self._gear
        q = (angles - self._zero) / gear
        self._q = q[:n]
        if len(q) > n:
            self.signals["gripper"][0] = self._closure(angles[n])
        return State(
            time, q[:n], (self._speeds / gear)[:n], (self._torques * gear)[:n], np.array(ages[:n]), self.command
        )

    def _faults(
        self, gap: float, ages: list[float], alarms: list[tuple[int, int, float]]
    ) -> Iterable[tuple[object, str]]:
        """Yield what is newly wrong, each with a key that stands for its cause."""
        bus = self.bus
        for index, error, temperature in alarms:
            device = bus.devices[index]
            if (index, error) not in self._reported:
                heat = f"is overheating: {temperature:g} °C, and it lets go at {device.max_temperature:g}."
                cause = bus.explain(device, error) if error else f"{heat} Run `armloop release` and let it cool."
                yield (index, error), f"{device} {cause}"
        if max(ages) > SILENCE and "silence" not in self._reported:
            states = zip(bus.devices, ages, self._misses, strict=True)
            if silent := [str(device) for device, age, misses in states if age > SILENCE / 2 and misses > 3]:
                who = ", ".join(silent) if len(silent) < len(ages) else "every device"
                yield "silence", f"No good reply from {who} for {SILENCE} s. {bus.advice()}"
        if self._written is not None and gap > STALL:
            yield ("stall", f"The host stalled for {gap:.1f} s. Close other programs, and keep it from sleeping.")

    def _raise_once(self, faults: Iterable[tuple[object, str]]) -> None:
        if fresh := {key: message for key, message in faults if key not in self._reported}:
            self._reported.update(fresh)
            raise Fault(" ".join(fresh.values()))

    def _goals(self, command: Command) -> list[Goal]:
        n, gear, devices = self._n, self._gear, self.bus.devices
        q, v = self.pose, (self._speeds / gear)[:n]
        lead: float | Array = self.delay + self.dt / 2  # to mid-way through the period
        if any(self._misses):  # a speed that is no longer current must not carry a goal far
            lead = lead + self.dt * np.minimum(self._misses[:n], 3)
        ahead = q + v * lead
        if self.bus.max_gains:
            goals = impedance_goals(self.robot.actuators, command, ahead, v, gear[:n], self.bus.max_gains, lead)
        else:
            goals = servo_goals(self._springs, command, ahead, v, gear[:n])
        placed = [
            Goal(min(max(goal[0] + zero, device.travel[0]), device.travel[1]), *goal[1:])
            for goal, zero, device in zip(goals, self._zero.tolist(), devices, strict=False)
        ]
        if len(devices) > n:
            open_at, closed_at = self._ranges[n]
            angle = self._zero[n] + gear[n] * (open_at + (command.grip or 0.0) * (closed_at - open_at))
            goal = gripper_goal(
                devices[n], float(angle), self._angles[n], self._speeds[n], self.bus.link.now() < self._eager_until
            )
            placed.append(goal if self.bus.max_gains else Goal(goal.angle))
        return placed

    def write(self, command: Command) -> None:
        if not self._sent:
            raise Fault("The arm has not been started. Call `start` before `write`.")
        if self._written is None:
            self.bus.watch(True)
        command = self._defaults.completed(command, self._q)
        if command.grip is not None and command.grip < (self.command.grip or 0.0) - 0.2:
            self._eager_until = self.bus.link.now() + 0.1
        self.command = command if command.grip is not None else replace(command, grip=self.command.grip)
        self._sent = self._goals(self.command)
        self.bus.write(self._sent)
        self._written = self.bus.link.now()

    def hold(self) -> None:
        """Also catches a joint whose device has restarted. Raises a Fault only if none was raised before."""
        self._origin = None
        if self._written is None:
            return
        bus, n, failures = self.bus, self._n, []
        stalled, self._written = bus.link.now() - self._written > 0.05, None
        try:
            bus.watch(False)
            self._eager_until = 0.0
            if stalled:  # the arm has moved on since the last reading
                for _ in range(3):
                    with contextlib.suppress(Fault):
                        self.read(0.0)
            # A joint that is still is held by the effort that it has; one that moves, by the model's.
            efforts = np.array([self._effort(index) for index in range(n)]) * self._gear[:n]
            efforts[np.abs(self._speeds[:n]) > STILL] = math.nan
            unseen = {i: self._sent[i]._replace(speed=0.0) for i, count in enumerate(self._misses) if count > 2}
            self._speeds, self._misses = [0.0] * len(bus.devices), [0] * len(bus.devices)
            self.command = self._holding(efforts, self.command.grip)
            # A device that has stopped answering may still have obeyed, so it keeps its last goal.
            self._sent = [unseen.get(index, goal) for index, goal in enumerate(self._goals(self.command))]
            bus.write(self._sent)
        except Fault as fault:
            failures.append(fault)
        for index in range(0 if failures else len(bus.devices)):
            try:
                self._confirm_holding(index)
            except Fault as fault:
                failures.append(fault)
        self._origin, self._left_holding = None, not failures
        if failures and not self._reported:
            self._reported.add("hold")
            raise failures[0]

    def _effort(self, index: int) -> float:
        """Return the torque that a device's last goal gives at its last reading, at rest."""
        goal, device = self._sent[index], self.bus.devices[index]
        return goal.torque + goal.kd * goal.speed + (goal.kp or device.kp) * (goal.angle - self._angles[index])

    def _confirm_holding(self, index: int) -> None:
        device = self.bus.devices[index]
        self.bus.inspect(device)
        if not device.enabled:
            if device.problem:
                raise Fault(f"{device} {device.problem}")
            self._locate(index)  # it has sunk, and has lost its count of turns
            if device.grips:
                forget_turn(self._joints[index])
            self._sent[index] = self._goals(self._holding(np.full(self._n, math.nan), self.command.grip))[index]
        self.bus.enable(device, self._sent[index])

    def release(self) -> None:
        self._sent, self._written, self._left_holding, self.command = [], None, False, Command()
        disable_all(self.bus, self.bus.devices)

    def add_object(self, held: object) -> None:
        pass

    def set_obstacles(self, obstacles: Sequence[object]) -> None:
        pass

    def may_touch(self, names: Sequence[str]) -> None:
        pass

    def leave(self) -> None:
        """Hold as far as that can be done, and raise nothing."""
        with contextlib.suppress(Fault):
            self.hold()

    def close(self) -> None:
        try:
            self.leave()
        finally:
            self.bus.link.close()


def disable_all(bus: Bus, devices: Sequence[Device]) -> None:
    """Turn torque off, from the tool to the base. One device's trouble must not leave the others powered."""
    released, failures = [], []
    for device in reversed(devices):
        try:
            bus.disable(device)
            released.append(device.name)
        except Fault as fault:
            failures.append(str(fault))
    if failures:
        raise Fault(f"{failures[0]} Torque is confirmed off at: {', '.join(reversed(released)) or 'no joint'}.")
