"""An arm and its devices in MuJoCo. The plant and the device emulator both drive this."""

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import Fault, InputError
from armloop.dynamics.contacts import ContactQuery, part_name
from armloop.dynamics.gripping import add_fingers
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import TOOL_SITE, Robot
from armloop.runtime.actuation import scaled
from armloop.runtime.interface import Command, Event
from armloop.sim.carrying import Carrying
from armloop.sim.gauges import PeakForce
from armloop.sim.gripper import SimulatedGripper
from armloop.sim.sliding import correct_sliding
from armloop.sim.spec import WorldSpec
from armloop.sim.world import Edit, true_robot, truth

if TYPE_CHECKING:  # it is compiled, which the emulator does without
    from armloop.sim.motors import BusMotors

MAX_STEP = 1e-3  # s: the period of the devices' own loops. Stiff gains shorten it
MIN_STEP = 2e-5  # s, so that absurd gains cost at most 50 times the usual work
INSTANT = 1e-9  # s; times closer than this differ only by rounding
CONTACT_GAP = 0.1  # s apart before touching again counts as a new collision, so that a bounce counts once
MAX_SPEED = 1e4  # rad/s or m/s; beyond it the simulation has diverged
_SUNK = 0.005  # m: deeper than the arm can press into anything, so MuJoCo would fling it out


def _edited(robot: Robot, edit: Edit | None, source: mujoco.MjSpec) -> None:
    if edit:
        edit(source)
    if robot.gripper:
        add_fingers(source, robot.gripper)


class Physics:
    """Starts at rest at `start` (n,), with the devices holding it there.

    `edit` may append to the model, such as a ball, before it is compiled.

    Attributes:
        robot: The arm as it is in this world; `model` and `data` are MuJoCo's.
        time: Seconds simulated.
        refinement: Divides the longest step.
        motors: If set, they give the torque. Otherwise each actuator has its limit at any speed.
        gripper: Its moving fingers, if the robot has any.
        grip: The goal, from 0 (open) to 1, once the delays of an ideal release have passed.
        on_grip: Called at the instant that `grip` changes.
        on_step: Called before each of MuJoCo's steps, with the time and the length of the step.
        harmless: For each body, whether the arm may touch it without a collision being reported.
        events: Collisions so far, for the owner to take out.
        contact_force: The total normal force on the arm from all that is not harmless, in the last step; N. Nor
            does a loose object count while the gripper handles it.
        peak_force: Of that force.
    """

    def __init__(self, robot: Robot, world: WorldSpec, start: ArrayLike, edit: Edit | None = None) -> None:
        start = checked("The starting pose", start, len(robot.joints))
        robot, world = truth(robot, world)
        self.robot, self.world = true_robot(robot, world, partial(_edited, robot, edit)), world
        self.model, self.data = self.robot.model, mujoco.MjData(self.robot.model)
        self.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_AUTORESET)
        self.time, self.grip, self.refinement = 0.0, 0.0, 1
        self.gripper = SimulatedGripper(robot.gripper, self.model, self.data) if robot.gripper else None
        if self.gripper:
            self.gripper.vary(world.grip_friction, world.grip_speed)
        self._carrying = Carrying(self.robot, self.data) if robot.fingers else None
        self.motors: BusMotors | None = None
        self.on_grip: Callable[[], None] = lambda: None
        self.on_step: Callable[[float, float], None] | None = None
        self._contacts = ContactQuery(self.robot, data=self.data)
        self.harmless = self._contacts.allowed
        self.events: list[Event] = []
        self.contact_force, self.peak_force, self._wrench = 0.0, PeakForce(), np.zeros(6)
        self._sampler = PoseSampler(self.robot)
        self._inertia = self._sampler.burdens()[2]
        self._touched: dict[tuple[str, str], float] = {}
        self._pending: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._asked_grip = self.grip
        self._gains, self._step, self._splits = b"", MAX_STEP, 1
        # Views of MuJoCo's arrays, since each attribute look-up builds a new one.
        self._qpos, self._qvel, self._ctrl = self.data.qpos, self.data.qvel, self.data.ctrl[: len(start)]
        self._warnings, self._option = self.data.warning.number, self.model.opt
        self._no_warnings = bytes(self._warnings.nbytes)
        self._least_torque, self._most_torque = -robot.limits.torque, robot.limits.torque
        self._gain, self._friction = robot.actuators.gain, self.model.dof_frictionloss[self.robot.dofs]
        self._load_friction = robot.load_friction if robot.load_friction.any() else None
        for contact in self._contacts.at(start) if world.obstacles else ():
            if contact.distance < -_SUNK and "world obstacle" in (text := self._contacts.describe(contact)):
                raise InputError(f"Where the arm starts, {text}. Move that one in `world.obstacles`.")
        self.robot.place(self.data, start)
        self.hold()
        if push := world.push:
            force = self.data.xfrc_applied[self.model.site(TOOL_SITE).bodyid[0], :3]
            self.after(push.at, partial(np.copyto, force, push.force))
            self.after(push.at + push.duration, partial(force.fill, 0.0))

    @property
    def q(self) -> Array:
        """True positions, (n,); a copy."""
        return self._qpos[self.robot.qpos]

    @property
    def encoders(self) -> Array:
        """Positions at the motors, which backlash parts from `q`; (n,), a copy."""
        return self.q + self.motors.slack if self.motors else self.q

    @property
    def v(self) -> Array:
        """True speeds, (n,); a copy."""
        return self._qvel[self.robot.dofs]

    @property
    def torque(self) -> Array:
        """The devices' torques at this instant, (n,). MuJoCo's own figure is one step old."""
        if self.motors:
            return self.motors.torque()
        # A spring acts half a step late. Unless readings make up for a finer step, that passes for a push.
        return self._limited_torque((self._step - min(self._step, MAX_STEP / self.refinement)) / 2)

    def _limited_torque(self, ahead: float = 0.0) -> Array:
        torque = self._ctrl
        if self._servoing:
            q, v = self.q, self.v
            torque = torque - self._kp * (q + ahead * v if ahead else q) - self._kd * v
        return np.minimum(np.maximum(torque, self._least_torque), self._most_torque)

    def command(self, command: Command) -> None:
        """Have the devices run `command`, whose fields are arrays, from `world.delay` on. All zeros is limp."""
        command = command if self._gain is None else scaled(command, self._gain)
        control = command.torque + command.kp * command.q + command.kd * command.v
        if self.world.delay:
            self.after(self.world.delay, partial(self._apply, control, command.kp.copy(), command.kd.copy()))
        else:
            self._apply(control, command.kp, command.kd)
        if command.grip is not None and command.grip != self._asked_grip:
            self._asked_grip = command.grip
            if self.gripper and self.gripper.own_loop:
                self.after(self.world.delay + self.world.release_delay, partial(self.gripper.head_for, command.grip))
            opening = self.robot.actuators.release_delay if self.motors and command.grip < self.grip else 0.0
            self.after(self.world.delay + self.world.release_delay + opening, partial(self._set_grip, command.grip))

    def hold(self) -> Command:
        """Have the devices hold the present pose, at once and without sagging. Return that command."""
        q, gains = self.encoders, self.robot.actuators
        load = np.clip(self._sampler.load(q), self._least_torque, self._most_torque)
        self._pending[:] = sorted(entry for entry in self._pending if not self._is_command(entry[2]))
        self._apply(load + gains.kp * q, gains.kp, gains.kd)
        return Command(q, np.zeros_like(q), gains.kp.copy(), gains.kd.copy(), load, self._asked_grip)

    def use(self, motors: "BusMotors") -> None:
        """Have these motors drive an arm that is at rest. Its encoders stay, and its links sink by the backlash."""
        q, self.motors = self.q, motors
        load = self._sampler.load(q)
        motors.take_up(load * (np.abs(load) > self._friction))
        self.robot.place(self.data, q - motors.slack)

    def go_on_from(self, earlier: "Physics") -> None:
        """Take over the time and the gripper's state from the simulation that this one replaces."""
        self.time = earlier.time
        if self.gripper and earlier.gripper:
            self._asked_grip = earlier._asked_grip
            self.gripper.place(earlier.gripper.position, self._asked_grip)
            self.after(0.0, partial(self._set_grip, self._asked_grip))

    def close_on(self, grip: float) -> None:
        """Start with the fingers at `grip`, pressing on what is between them."""
        assert self.gripper
        self.grip = self._asked_grip = 1.0
        self.gripper.place(grip, 1.0)

    def after(self, delay: float, action: Callable[[], None]) -> None:
        """Call `action` exactly `delay` seconds from now, between two physics steps."""
        heapq.heappush(self._pending, (self.time + delay, next(self._order), action))

    def advance(self, duration: float) -> None:
        """Simulate `duration` seconds. Raises Fault if the simulation diverges."""
        end, pending = self.time + duration, self._pending
        while pending and pending[0][0] <= end + INSTANT:
            when, _, action = heapq.heappop(pending)
            duration = end - max(when, self.time)
            self._run(when - self.time)
            action()
        self._run(duration)
        self.time = end

    def may_touch(self, names: Sequence[str]) -> None:
        """Make these parts of the scene `harmless`, in place of those that were named before."""
        self._contacts.allow(names)

    def refresh(self) -> None:
        """Bring the poses of bodies, geoms and sites in `data` up to date; a step leaves them one step old."""
        mujoco.mj_kinematics(self.model, self.data)

    def _is_command(self, action: Callable[[], None]) -> bool:
        return isinstance(action, partial) and action.func == self._apply

    def _set_grip(self, grip: float) -> None:
        self.grip = grip
        self.on_grip()

    def _apply(self, control: Array, kp: Array, kd: Array) -> None:
        self._ctrl[:] = control
        gains = kp.tobytes() + kd.tobytes()
        if gains == self._gains:
            return
        self._gains, self._kp, self._kd, self._servoing = gains, kp.copy(), kd.copy(), kp.any() or kd.any()
        self.model.actuator_biasprm[: len(kp), 1] = -kp
        self.model.actuator_biasprm[: len(kp), 2] = -kd
        # MuJoCo integrates stiffness explicitly, and damping too while a device is at its torque limit.
        ringing = np.sqrt(np.abs(kp) / (self._inertia + MAX_STEP * np.abs(kd))).max()
        self._step = max(MIN_STEP, 1 / max(1 / MAX_STEP, 2 * ringing))
        chatter = np.where(np.isfinite(self._most_torque), kd / self._inertia, 0.0).max()
        self._splits = min(math.ceil(chatter * self._step), round(self._step / MIN_STEP))

    def _saturated(self) -> bool:
        return bool(((np.abs(self._limited_torque()) >= self._most_torque) & (self._kd > 0)).any())

    def _run(self, duration: float) -> None:
        if duration < INSTANT:
            return
        count = math.ceil(duration / min(self._step, MAX_STEP / self.refinement) - 1e-6) or 1
        model, data, gripper, step = self.model, self.data, self.gripper, duration / count
        try:
            for index in range(count):
                splits = self._splits if self._splits > 1 and self._saturated() else 1
                self._option.timestep = step / splits
                if self.motors:
                    self.motors.drive(step)
                if gripper and gripper.own_loop and not gripper.parked:
                    gripper.step(step)
                if self._load_friction is not None:
                    load = np.abs(self.motors.driven if self.motors else self._limited_torque())
                    model.dof_frictionloss[self.robot.dofs] = self._friction + self._load_friction * load
                if self.on_step:
                    self.on_step(self.time + index * step, step)
                if data.ncon:
                    self._step_in_contact(splits)
                else:
                    mujoco.mj_step(model, data, splits)
                self.contact_force = 0.0
                if data.ncon:
                    self._note_contacts(self.time + index * step, step)
        except mujoco.FatalError as error:
            raise Fault(f"MuJoCo failed at {self.time:.3f} s: {error}") from None
        self.time += duration
        if not self._qvel.dot(self._qvel) < MAX_SPEED**2 or self._warnings.tobytes() != self._no_warnings:
            self._check()

    def _step_in_contact(self, steps: int) -> None:
        """As `mj_step`, with the corrections to its contacts that are called for."""
        carrying = self._carrying
        if not (carrying and self.gripper and (carrying.is_swinging() or self.gripper.slips())):
            carrying = None
        sliding = self._contacts.is_on_scene()
        if not (sliding or carrying):
            mujoco.mj_step(self.model, self.data, steps)
            return
        for _ in range(steps):
            mujoco.mj_step1(self.model, self.data)
            if sliding:
                correct_sliding(self.model, self.data, self._contacts.of_arm)
            if carrying:
                carrying.correct()
            mujoco.mj_step2(self.model, self.data)

    def _check(self) -> None:
        warning = mujoco.mjtWarning
        serious = [
            int(w)
            for w in (warning.mjWARN_BADQPOS, warning.mjWARN_BADQVEL, warning.mjWARN_BADQACC, warning.mjWARN_BADCTRL)
        ]
        if self._warnings[serious].any() or not self._qvel.dot(self._qvel) < MAX_SPEED**2:
            joint = self.model.joint(self.model.dof_jntid[np.argmax(np.abs(self._qvel))]).name
            raise Fault(
                f"The simulation diverged at {self.time:.3f} s, at joint {joint!r}. "
                "Check that link's inertia, and the gains and torques that it is given."
            )

    def _note_contacts(self, time: float, step: float) -> None:
        for contact in self._contacts.present():
            if self.gripper and self.gripper.handles(contact.geoms, time):
                continue
            mujoco.mj_contactForce(self.model, self.data, contact.place, self._wrench)
            self.contact_force += float(self._wrench[0])
            if contact.distance >= min(self.data.contact.includemargin[contact.place], 0):  # see `bedded`
                continue
            arm_first = sorted(contact.geoms, key=lambda geom: not self._contacts.watched[self.model.geom_bodyid[geom]])
            names = [part_name(self.model, geom) for geom in arm_first]
            pair = min(names), max(names)
            if time - self._touched.get(pair, -math.inf) > CONTACT_GAP:
                self.events.append(Event(time, "collision", {"between": names}))
            self._touched[pair] = time
        if self.contact_force:
            self.peak_force.add(time, step, self.contact_force)
