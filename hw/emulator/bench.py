"""The emulated devices, mounted on an arm in MuJoCo."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.contacts import ContactQuery
from armloop.dynamics.fingers import GripperDrive
from armloop.dynamics.gripping import SLIP, motor_travel
from armloop.dynamics.loading.rearranging import among
from armloop.dynamics.objects import loose_bodies
from armloop.dynamics.resting import bedded, covering, stops_of, with_stops
from armloop.dynamics.robot import Robot, cross_backlash
from armloop.dynamics.scene_spec import Obstacle
from armloop.hw.emulator.device import ROOM, Actuator
from armloop.hw.emulator.spec import LINK_FAULTS, EmulatorSpec, FaultSpec, Mounting
from armloop.hw.families import driver
from armloop.hw.joints import Calibration, JointCalibration, within_a_turn
from armloop.hw.wiring import bus_spec, devices_of, ratios_of
from armloop.runtime.interface import Command
from armloop.runtime.obstacles import fit_in_place
from armloop.sim.gauges import PeakForce
from armloop.sim.objects import SimulatedObjects
from armloop.sim.obstacles import SimulatedObstacles
from armloop.sim.physics import Physics
from armloop.sim.spec import WorldSpec

STEP = 1e-3  # s: the period of a Dynamixel's own control loop
HAND_SPEED = 3.0  # rad/s at the motor: a brisk hand
RIGID = 1e6  # kg m² added to a joint that is held, so that the other joints feel it as fixed
HEATING, COOLING_TIME = 120.0, 600.0  # °C of steady rise at peak torque, and s: guesses


@dataclass
class Mount:
    """An actuator on its joint: `encoder = zero + gear × q + slack`.

    Attributes:
        held: Where a stand, a hand or a jam keeps the joint; None if it is free.
        propped: What holds it lets go when its torque comes on.
        slack: Where the motor is within the backlash, rad from the middle.
        strength: The torque that the motor gives for each N m that it reports.
        torque: What it last gave the joint, N m.
    """

    name: str
    actuator: Actuator
    zero: float
    gear: float
    span: tuple[float, float]
    backlash: float
    held: float | None
    propped: bool = True
    slack: float = 0.0
    strength: float = 1.0
    torque: float = 0.0


class Prop(Protocol):
    """Something in the hand, such as `armloop.sim.BallInPlay`."""

    def edit(self, source: mujoco.MjSpec) -> None: ...

    def attach(self, physics: Physics) -> None: ...

    def position(self) -> Array: ...


def _usual_start(robot: Robot) -> Array:
    """Return `rest`, or `home` if a loose object is where the arm would lie."""
    model, loose = robot.model, list(loose_bodies(robot.model).values())
    touched = [body for contact in ContactQuery(robot).at(robot.rest) for body in contact.bodies]
    return robot.home if np.isin(model.body_rootid[touched], loose).any() else robot.rest


def _mounts(robot: Robot, spec: EmulatorSpec, actuator: type[Actuator]) -> Iterator[Mount]:
    """Yield each device as the arm's file and `spec` describe it, propped at its starting position."""
    bus, gripper, start = bus_spec(robot.spec), robot.spec.gripper, _usual_start(robot)
    for index, (device, ratio) in enumerate(zip(devices_of(robot), ratios_of(robot), strict=True)):
        given = spec.devices.get(device.name, Mounting())
        motor, gear = driver(bus.family).motor(given.motor or device.motor.name), given.sign * ratio
        if gripper and device.name == gripper.joint:
            travel = motor_travel(robot.spec)
            span, home, q = (0.0, abs(travel)), 0.0, 0.0
            gear = math.copysign(1, travel) * gear
        else:
            home, q = float(robot.home[index]), float(start[index])
            span = within_a_turn((float(robot.limits.low[index]), float(robot.limits.high[index])), home, ratio)
        span = given.stops or span
        if span[0] >= span[1]:
            raise InputError(f"emulator.devices.{device.name}.stops must give the lower end first.")
        q, middle = spec.start.get(device.name, q), sum(span) / 2 if math.isfinite(span[0]) else home
        usual = actuator.middle - gear * middle if actuator.middle else 0.0
        zero = usual if given.zero is None else given.zero
        if given.stops:
            q = min(max(q, span[0]), span[1])
        span = min(span[0], q), max(span[1], q)
        each = actuator(motor, given.voltage, spec.lenient, zero + gear * q)
        each.quirks = spec.quirks
        each.install(None if spec.factory else device.id, bus.baud, given.registers)
        backlash = motor.backlash if given.backlash is None else given.backlash
        yield Mount(device.name, each, zero, gear, span, backlash, q, strength=given.strength)


def _as_it_lies(robot: Robot, spec: EmulatorSpec, start: Array) -> Robot:
    """Return the robot with the stops that `spec` gives, and with room to lie at `start`."""
    stops = covering(stops_of(robot), start)
    for index, name in enumerate(robot.joints):
        stops[index] = spec.devices.get(name, Mounting()).stops or stops[index]
    return bedded(with_stops(robot, stops), [start])


class Bench:
    """Runs each device's control law and the arm's dynamics at 1 kHz.

    The gripper's device moves the same fingers as the plant has, over the travel between its stops.

    Args:
        robot: As `load_wired` returns it.
    """

    def __init__(self, robot: Robot, world: WorldSpec, spec: EmulatorSpec, actuator: type[Actuator]) -> None:
        # What was identified is the host's belief, and changes no device.
        self._robot, self._n = robot.nominal or robot, len(robot.joints)
        self.mounts = list(_mounts(self._robot, spec, actuator))
        faulty = [each.joint for each in spec.faults if each.kind not in LINK_FAULTS]
        for name in (*spec.devices, *spec.start, *faulty):
            self.mount(name)
        for mount in self.mounts:  # the delay is between the wire and each device's loop, not inside that loop
            mount.actuator.lag = round(world.delay / STEP)
        for mount in self.mounts[self._n :]:
            mount.actuator.lag += round(world.release_delay / STEP)
        self._world = world.model_copy(update={"delay": 0.0, "release_delay": 0.0})
        self._random = np.random.default_rng(spec.seed)
        self.family, self.time = driver(bus_spec(robot.spec).family).family, 0.0
        self.link_faults: dict[str, float] = {}  # when each kind ends
        self._start = [mount.held or 0.0 for mount in self.mounts]
        self._robot = _as_it_lies(self._robot, spec, np.array(self._start[: self._n]))
        self._q, self._v = [*self._start, 0.0][: self._n + 1], [0.0] * (self._n + 1)
        self._law = Command(*np.zeros((5, self._n)))
        self._law.grip = 0.0
        self._tightest, self._armed_at, self._peak_speed = 0.0, math.inf, 0.0
        self._waiting = sorted((each for each in spec.faults if each.at is not None), key=lambda each: each.at or 0)
        self._peak_force = PeakForce()
        self._may_touch: Sequence[str] = ()
        self._objects: SimulatedObjects | None = None
        self._obstacles: SimulatedObstacles | None = None
        self.add_objects(None)
        for fault in spec.faults:
            if fault.at is None:
                self.inject(fault)

    def add_objects(self, prop: Prop | None) -> None:
        """Build the simulation anew, with the arm where it is and this in its hand."""
        robot = self._robot
        self.physics, self._prop = Physics(robot, self._world, self._q[: self._n], prop.edit if prop else None), prop
        self.physics.time, damping, dofs = self.time, self.physics.model.dof_damping, self.physics.robot.dofs
        damping[dofs] = np.maximum(damping[dofs] - robot.curve.back_emf, 0.0)  # the devices supply that
        self._gripper = self.physics.gripper if len(self.mounts) > self._n else None
        if self._gripper:
            mount, self._gripper.own_loop = self.mounts[-1], False
            self._gripper.use(GripperDrive.of_motor(mount.actuator.motor, mount.span[1]))
            self._gripper.place(self._q[-1] / mount.span[1])
        self.physics.peak_force = self._peak_force
        self.physics.may_touch(self._may_touch)
        self._objects = SimulatedObjects(self.physics, self._objects)
        self._obstacles = SimulatedObstacles(self.physics, self._obstacles)
        if prop:
            prop.attach(self.physics)
        self._armature = self.physics.model.dof_armature[dofs]
        self._hold_joints()

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the scene's obstacles. Unless they `fit_in_place`, build the simulation anew with an empty hand."""
        if not (self._obstacles and fit_in_place(self._obstacles.present.given, obstacles)):
            self._robot, self._obstacles = among(self._robot, obstacles), None
            self.add_objects(None)
        assert self._obstacles
        self._obstacles.set(obstacles)

    def may_touch(self, names: Sequence[str]) -> None:
        """See `Physics.may_touch`."""
        self._may_touch = names
        self.physics.may_touch(names)

    def mount(self, name: str | None) -> Mount:
        """Return a joint's mount."""
        for mount in self.mounts:
            if mount.name == name:
                return mount
        raise unknown("joint in `emulator`", name, [mount.name for mount in self.mounts])

    @property
    def positions(self) -> dict[str, float]:
        """Where each joint really is; the gripper in rad at its motor from open."""
        return {mount.name: q for mount, q in zip(self.mounts, self._q, strict=False)}

    def truth(self) -> Array:
        """Return the time, the contact force, the joints' positions, the objects' poses, and the ball's."""
        held = self._prop.position() if self._prop else (0, 0, 0)
        poses = self._objects.poses().flat if self._objects else ()
        return np.array([self.time, self.physics.contact_force, *self._q[: self._n], *poses, *held])

    def take_peaks(self) -> tuple[float, float]:
        """Return the peaks since the last call: of the contact force (N), and of any joint's speed."""
        speed, self._peak_speed = self._peak_speed, 0.0
        return self.physics.peak_force.take(), speed

    def calibration(self) -> Calibration:
        """Return the true calibration."""
        joints = {}
        for mount, start in zip(self.mounts, self._start, strict=False):
            sign, shift, settings = mount.actuator.reporting()
            turns = (mount.span[1] - mount.span[0]) * abs(mount.gear) / math.tau
            many_turns = turns > 1 and mount.name in self._robot.joints  # a gripper finds its turn by itself
            joints[mount.name] = JointCalibration(
                id=int(mount.actuator.registers["id"]),
                zero=sign * mount.zero + shift,
                sign=1 if sign * mount.gear > 0 else -1,
                range=(max(mount.span[0], -1e3), min(mount.span[1], 1e3)),
                start=start if many_turns else None,
                settings=settings,
            )
        return Calibration(family=self.family, joints=joints)

    @property
    def unplugged(self) -> bool:
        return "unplug" in self.link_faults

    def inject(self, fault: FaultSpec) -> None:
        """Make a fault happen now."""
        if fault.kind in LINK_FAULTS:
            self.link_faults[fault.kind] = self.time + (fault.lasts or math.inf)
            return
        mount = self.mount(fault.joint)
        actuator, limit = mount.actuator, mount.actuator.registers["max_temperature"]
        if fault.kind == "silent":
            actuator.silent_until = math.inf
        elif fault.kind == "reboot":
            actuator.reboot()
        elif fault.kind == "overload":
            actuator.overload()
        elif fault.kind == "hot":
            actuator.temperature = limit - 2
        elif fault.kind == "overheat":
            actuator.temperature = limit + 5
        else:
            self.move_by_hand({mount.name: self.positions[mount.name]})
            mount.propped = False

    def move_by_hand(self, targets: Mapping[str, float | None]) -> None:
        """Take joints to these positions, or as far as their stops, and keep them there. None lets go.

        The hand also lets go of a joint when its torque comes on.
        """
        for name, target in targets.items():
            mount = self.mount(name)
            mount.held = None if target is None else min(max(target, mount.span[0]), mount.span[1])
            mount.propped = not mount.actuator.enabled
        self._hold_joints()

    def _hold_joints(self) -> None:
        self._held = [index for index, mount in enumerate(self.mounts) if mount.held is not None]
        rigid = [RIGID * (mount.held is not None) for mount in self.mounts[: self._n]]
        self.physics.model.dof_armature[self.physics.robot.dofs] = self._armature + rigid

    def advance(self, until: float) -> None:
        """Simulate to the step nearest `until`, and show the devices their angles at that very instant."""
        while self.time + STEP / 2 < until:
            self._step()
        self._sense(until)

    def _sense(self, now: float) -> None:
        ahead, noise = now - self.time, self._world.position_noise
        for mount, q, v in zip(self.mounts, self._q, self._v, strict=False):
            actuator = mount.actuator
            q += self._random.normal(0.0, noise) if noise else 0.0
            actuator.now, actuator.speed = now, mount.gear * v
            actuator.angle = mount.zero + mount.gear * (q + v * ahead) + mount.slack

    def _step(self) -> None:
        while self._waiting and self.time >= self._armed_at + (self._waiting[0].at or 0.0):
            self.inject(self._waiting.pop(0))
        self._sense(self.time)
        torques, dampings = zip(*map(self._drive, self.mounts), strict=True)
        n, law, physics, before = self._n, self._law, self.physics, self._q
        gripper, travel = self._gripper, self.mounts[-1].span[1]
        if gripper:
            gripper.push(torques[n], dampings[n])
            self._note_grip(before[n], travel)
        law.torque[:], law.kd[:], law.v[:] = torques[:n], dampings[:n], self._v[:n]
        physics.command(law)
        physics.advance(STEP)
        self.time += STEP
        jaw = (gripper.position * travel, gripper.velocity * travel) if gripper else (0.0, 0.0)
        self._q, self._v = [*physics.q.tolist(), jaw[0]], [*physics.v.tolist(), jaw[1]]
        for index in self._held:
            mount = self.mounts[index]
            stride = HAND_SPEED * STEP / abs(mount.gear)
            self._q[index] = before[index] + min(max((mount.held or 0.0) - before[index], -stride), stride)
            self._v[index] = 0.0
        self._peak_speed = max(self._peak_speed, *map(abs, self._v[:n]))
        if self._held:
            physics.robot.place(physics.data, np.array(self._q[:n]), np.array(self._v[:n]))
        if gripper and n in self._held:
            gripper.place(self._q[n] / travel)

    def _drive(self, mount: Mount) -> tuple[float, float]:
        """Step one device, and return the torque and damping that reach its joint."""
        actuator = mount.actuator
        torque, damping = actuator.step(STEP)
        actuator.torque = torque
        steady = ROOM + HEATING * (torque / actuator.motor.torque) ** 2
        actuator.temperature += (steady - actuator.temperature) * STEP / COOLING_TIME
        if mount.propped and actuator.enabled:
            self._armed_at = min(self._armed_at, self.time)
            self.move_by_hand({mount.name: None})
        if mount.backlash:
            mount.slack, torque = cross_backlash(
                mount.slack, mount.backlash, torque, actuator.motor.damping or 0.5, STEP
            )
        mount.torque = mount.strength * torque * mount.gear
        return mount.torque, mount.strength * damping * mount.gear**2

    def _note_grip(self, angle: float, travel: float) -> None:
        """Tell an ideal release when the gripper has closed, and when it has begun to open."""
        self._tightest = max(self._tightest, angle) if self._law.grip else min(self._tightest, angle)
        if self._law.grip and angle < self._tightest - SLIP:
            self._law.grip = 0.0
        elif angle > max(0.8 * travel, self._tightest + SLIP):
            self._law.grip, self._tightest = 1.0, angle
