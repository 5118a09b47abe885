"""A gripper's fingers in MuJoCo, and the motor that moves them."""

import math

import mujoco
import numpy as np

from armloop.dynamics.fingers import EAGER_OPENING, EAGER_TIME, PAD_GIVE, Fingers, GripperDrive, Linkage, gripper_aim
from armloop.dynamics.gripping import GRASP, shares
from armloop.dynamics.robot import PREFIX, cross_backlash

# The damping and the inertia that keep a joint still. With far more of the latter, MuJoCo's solver stops too soon.
_PARKED, _HEAVY = 1e12, 100.0
_MOVING, _PRESSING = 0.05, 0.1  # strokes a second, and the share of its gentle torque, from which it is at work
_AT_REST = 1e-4  # strokes a second, below which a steady torque is left as it is
_SLIPPING, _LINGER = 1e-3, 100  # m/s, and steps for which that counts: switching in every step would make a box chatter
_APART = 0.1  # s after which an object that was let go is like any other
_SOFTEST, _HARDEST = 0.02, 1e-4  # bounds on one less MuJoCo's impedance


class SimulatedGripper:
    """Works on an articulated model and its `data` between MuJoCo's steps. It starts open.

    Until it is first asked to move it is parked: as good as welded, and with no constraints for MuJoCo to solve.
    Its state is plain numbers, so a shallow copy and `data` rewind one that is not parked.

    Attributes:
        own_loop: Whether `step` works its motor. An emulated device calls `push` instead.
        goal: The grip that its own loop heads for.
    """

    def __init__(self, gripper: Linkage, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._gripper, self._model, self._data, self.drive = gripper, model, data, gripper.drive
        joints = [model.joint(joint.name) for joint in gripper.joints]
        self._leader, self._stroke = joints[0].id, gripper.joints[0].path[0]
        self._dofs, self._shares = np.array([joint.dofadr[0] for joint in joints]), shares(gripper)
        self._ties = [model.equality(PREFIX + joint.name).id for joint in joints[1:]]
        self._qpos, self._qvel, self._applied = (
            data.joint(self._leader).qpos,
            data.joint(self._leader).qvel,
            data.qfrc_applied,
        )
        # Joints in proportion to the grip share the motor's torque, so that little of it passes through constraints.
        slopes = np.array([0.0 if any(joint.path[1:]) else joint.path[0] for joint in gripper.joints])
        self._linear = self._shares * (slopes != 0) / (self._shares @ slopes**2)
        self._levers = [(int(dof), float(x)) for dof, x in zip(self._dofs, self._linear * slopes, strict=True) if x]
        self._own = np.isin(np.arange(model.ngeom), gripper.geoms(model))
        self._pairs = [pair for pair in range(model.npair) if model.pair(pair).name.startswith(GRASP)]
        self._friction = model.pair_friction[self._pairs]
        geoms = np.column_stack([model.pair_geom1, model.pair_geom2])[self._pairs]
        things = model.body_rootid[model.geom_bodyid[geoms[~self._own[geoms]]]].tolist()
        self._things = {(a, b): thing for x, thing in zip(geoms.tolist(), things, strict=True) for a, b in (x, x[::-1])}
        self._handled: dict[int, float] = {}  # when each was last
        self._working, self._steady, self._slipped = False, False, 0
        self.goal = self._aim = self._due = self._target = self._slack = self._eager = 0.0
        self._speed, self._damping, self.parked, self.own_loop = 1.0, math.nan, True, True
        model.dof_damping[self._dofs], model.jnt_limited[self._leader] = _PARKED, False
        model.dof_armature[self._dofs], data.eq_active[self._ties] = _HEAVY, False
        if isinstance(gripper, Fingers):
            self._fit_pads(gripper.force)

    @property
    def position(self) -> float:
        """The true grip."""
        return 0.0 if self.parked else float(self._qpos[0]) / self._stroke

    @property
    def velocity(self) -> float:
        """Of the grip, 1/s."""
        return 0.0 if self.parked else float(self._qvel[0]) / self._stroke

    @property
    def reading(self) -> float:
        """The grip at the motor's encoder, which backlash parts from `position`."""
        return self.position + self._slack / self.drive.travel

    def use(self, drive: GripperDrive) -> None:
        """Have this motor move the fingers."""
        model, self.drive, self.parked, self._damping = self._model, drive, False, math.nan
        model.dof_armature[self._dofs] = drive.inertia * drive.travel**2 * self._shares
        model.dof_frictionloss[self._dofs[0]] = drive.friction * drive.travel / abs(self._stroke)
        model.jnt_limited[self._leader], self._data.eq_active[self._ties] = True, True
        self.push(0.0, 0.0)

    def place(self, grip: float, goal: float | None = None) -> None:
        """Put the fingers at rest at `grip`. With a `goal` beyond it, they press on toward that at once."""
        drive = self.drive
        self.goal, self._eager = grip if goal is None else goal, 0.0
        if self.parked and (grip or self.goal):
            self.use(drive)
        self._gripper.place(self._data, grip)
        self._slack = float(np.sign(self.goal - grip)) * drive.backlash / 2
        angle = grip * drive.travel + self._slack
        self._due, self._steady = 0.0, False
        self._target = gripper_aim(self.goal * drive.travel, angle, 0.0, drive.kp, drive.kd, drive.gentle)

    def head_for(self, goal: float) -> None:
        """Give its loop a new goal, as a bus's host does."""
        if self.parked and goal:
            self.use(self.drive)
        self._due, self._steady = 0.0, False
        self.goal, self._eager = goal, EAGER_TIME if goal < self.goal - EAGER_OPENING else self._eager

    def vary(self, friction: float = 1.0, speed: float = 1.0) -> None:
        """Scale the pads' friction, and the speed at which its own loop moves the fingers."""
        self._model.pair_friction[self._pairs], self._speed = friction * self._friction, speed

    def touching(self, body: int) -> bool:
        """Return whether a finger or the hand touched this body in the last step."""
        contacts = self._data.contact
        geoms = contacts.geom[contacts.dist < 0]
        return bool((self._own[geoms] & (self._model.geom_bodyid[geoms[:, ::-1]] == body)).any())

    def slips(self) -> bool:
        """Return whether a loose object slid on the fingers or the hand, or struck them, of late. Ask once a step."""
        if not self._things:
            return False
        if self._slipped:
            self._slipped -= 1
            return True
        contacts, speeds = self._data.contact, self._data.efc_vel
        pairs = zip(contacts.geom.tolist(), contacts.efc_address.tolist(), strict=True)
        rows = [row + axis for (a, b), row in pairs if row >= 0 and (a, b) in self._things for axis in range(3)]
        self._slipped = _LINGER * bool(rows and np.abs(speeds[rows]).max() > _SLIPPING)
        return bool(self._slipped)

    def handles(self, geoms: tuple[int, int], time: float) -> bool:
        """Return whether a contact is with a loose object, and began while the fingers moved or pressed."""
        thing = self._things.get(geoms)
        if thing is None or self.parked:
            return False
        if not (self._working or time - self._handled.get(thing, -math.inf) < _APART):
            return False
        self._handled = {**self._handled, thing: time}
        return True

    def step(self, step: float) -> None:
        """Run the motor's loop, for MuJoCo's next step of this many seconds."""
        if self._steady and abs(self._qvel[0]) < _AT_REST * abs(self._stroke):
            return
        drive, faster = self.drive, self._speed
        angle, speed = self.position * drive.travel + self._slack, self.velocity * drive.travel / faster
        if self._due < step / 2:
            strength = drive.peak if self._eager > 0 else drive.gentle
            self._aim = gripper_aim(self.goal * drive.travel, angle, speed, drive.kp, drive.kd, strength)
            self._due = drive.period
        aim, self._due = self._aim, self._due - step
        stride = faster * drive.goal_speed * step or math.inf
        self._target, self._eager = min(max(aim, self._target - stride), self._target + stride), self._eager - step
        torque = drive.kp * (self._target - angle) - drive.kd * speed
        most, least = (min(max(sign * drive.stall - drive.slope * speed, -drive.peak), drive.peak) for sign in (1, -1))
        torque = min(max(torque, least), most)
        slack = self._slack
        if drive.backlash:
            self._slack, torque = cross_backlash(self._slack, drive.backlash, torque, drive.kd / faster, step)
        self._steady = self._target == aim and self._eager <= 0 and self._due < step / 2 and self._slack == slack
        self.push(torque, drive.kd / faster)

    def push(self, torque: float, damping: float) -> None:
        """Apply a torque at the motor that falls by `damping` for each rad/s more, until the next call."""
        drive = self.drive
        if damping != self._damping:
            self._damping = damping
            self._model.dof_damping[self._dofs] = (damping + drive.viscous) * drive.travel**2 * self._linear
        velocity = self.velocity
        self._working = abs(velocity) > _MOVING or torque > _PRESSING * drive.gentle
        work = (torque + damping * velocity * drive.travel) * drive.travel
        for dof, lever in self._levers:
            self._applied[dof] = work * lever

    def _fit_pads(self, force: float) -> None:
        """Make the pads equally hard on every object. MuJoCo's contacts are the softer, the lighter the bodies."""
        model, pairs = self._model, self._pairs
        bodies = model.geom_bodyid[[model.pair_geom1[pairs], model.pair_geom2[pairs]]]
        mobility = model.body_invweight0[bodies, 0].sum(axis=0)
        give = PAD_GIVE / (model.pair_solref[pairs, 0] ** 2 * force * mobility)
        model.pair_solimp[pairs, :2] = 1 - give.clip(_HARDEST, _SOFTEST)[:, None]
