"""A robot file in the one form that the rest of armloop works with. Arrays are (n,), in joint order."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import Fingers, Linkage
from armloop.dynamics.identified import Identified
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import ActuatorKind, ArmSpec

TOOL_SITE = "armloop_tool"
FLOOR = "floor"
"""The floor's geom and body are named `PREFIX + FLOOR`; obstacle i's are `PREFIX + "obstacle i"`, from 1."""
PREFIX = "armloop_"

# MuJoCo would print its warnings and write them to a file in the working folder. armloop raises errors instead.
_log = mujoco.MjLogConfig.get()
_log.logto_console = _log.logto_file = False
_log.set()


@dataclass(frozen=True)
class Limits:
    """What the joints may do.

    Attributes:
        low, high: Range in rad or m; infinite for a continuous joint.
        speed: rad/s or m/s; always finite.
        torque: N m or N; infinite where nothing states it, and 0 for a joint without a motor.
        unstated: The limits that nothing states, such as "elbow speed". A real arm needs them all.
    """

    low: Array
    high: Array
    speed: Array
    torque: Array
    unstated: tuple[str, ...] = ()


def joint_units(slides: Array) -> Array:
    """Return 1 for each joint that turns, and for one that `slides` the metres that count as a radian."""
    return np.where(slides, 0.1, 1.0)


class TorqueCurve(NamedTuple):
    """How back-EMF takes torque from the motors: at speed `v` each gives at most `stall - slope × v`, N m.

    A position servo drives its motor by voltage, so back-EMF brakes it all the time. That part of the joint's
    damping is `back_emf`, N m s/rad; it is 0 where a drive controls the current.
    """

    stall: Array
    slope: Array
    back_emf: Array


def torque_range(limit: Any, stall: Any, slope: Any, back_emf: Any, v: Any, using: Any = np) -> tuple[Any, Any]:
    """The actuator model: return the least and the most torque at speed `v`, before a servo's `back_emf` brakes it.

    It takes numbers or arrays, in compiled code too, or symbols if `using` is CasADi. See `TorqueCurve`.
    """
    least = using.fmin(using.fmax(-stall - slope * v, -limit), limit)
    most = using.fmin(using.fmax(stall - slope * v, -limit), limit)
    return least + back_emf * v, most + back_emf * v


def cross_backlash(slack: float, backlash: float, torque: float, damping: float, step: float) -> tuple[float, float]:
    """Return a motor's new `slack`, rad from the middle of its backlash, and the torque that reaches its joint.

    Unloaded, it crosses against its own `damping`, and it drives the joint for what is left of the `step`.
    """
    crossed = min(max(slack + torque / damping * step, -backlash / 2), backlash / 2)
    return crossed, torque - damping * (crossed - slack) / step


@dataclass(frozen=True)
class Actuators:
    """The actuators' kind, and the gains (N m/rad, N m s/rad) of the position loop inside them.

    A position servo always runs these gains, an impedance drive by default, and a torque actuator only to hold.
    They are 0 for a joint without a motor. `gain`, if identified, is the torque that each really gives for
    one N m by its own reckoning; the gains and all commands are in real N m.
    `bus_servos` are position servos on a bus. Unlike MuJoCo's, they have gears with `backlash`, rad,
    and the target of their loop may move toward a goal no faster than `goal_speed`, rad/s.
    `release_delay` is the time that the gripper's servo takes to let go, by its model; s.
    `curve` is known only for the motors of a bus; others have their torque limit at any speed.
    """

    kind: ActuatorKind
    kp: Array
    kd: Array
    gain: Array | None = None
    bus_servos: bool = False
    curve: TorqueCurve | None = None
    backlash: Array | None = None
    goal_speed: Array | None = None
    release_delay: float = 0.0

    def torque_range(self, limit: Array, v: Any) -> tuple[Any, Any]:
        """See `Robot.torque_range`. On symbols, bounds that do not depend on the speed stay arrays."""
        if isinstance(v, np.ndarray):
            stall, slope, back_emf = self.curve or (np.inf, 0.0, 0.0)
            return torque_range(limit, stall, slope, back_emf, v)
        if self.curve is None:
            return -limit, limit
        import casadi as ca  # loading an arm does without it

        limit, stall, slope, back_emf = map(ca.DM, (limit, *self.curve))
        return torque_range(limit, stall, slope, back_emf, v, ca)


@dataclass(frozen=True)
class Mimic:
    """MuJoCo joint `follower` stays at `offset + multiplier * q[leader]`; `leader` indexes the arm's joints."""

    follower: int
    leader: int
    multiplier: float
    offset: float


@dataclass(frozen=True)
class VisualMesh:
    """The mesh file that a geom stands in for, with MuJoCo's settings for that mesh."""

    file: str
    scale: tuple[float, ...]
    refpos: tuple[float, ...]
    refquat: tuple[float, ...]
    group: int


@dataclass(frozen=True)
class Robot:
    """An arm in its scene, as MuJoCo compiled it.

    `model` holds the arm on its base, the floor, the obstacles and any loose objects. Locked joints and the
    gripper are welded. The tool is the site `TOOL_SITE`. Actuator i drives joint i with gear 1, gain 1, an
    affine bias of zero and the torque limit as its force range, so that `ctrl` is the torque. Mimic joints
    are equality constraints. The integrator is `implicitfast`. It pickles through `loading.bundle`.

    Attributes:
        source: What `model` was compiled from. It refers to no file. Edit only a `copy()`.
        qpos, dofs: Each joint's index in MuJoCo's `qpos` and `qvel`.
        home: Where tasks start: clear of the limits and the scene, and not stretched out.
        rest: Where the arm can lie with its torque off.
        notes: What loading added, dropped or assumed.
        beyond_equations: The part, such as a tendon, that only MuJoCo can simulate; None if there is none.
        visuals: By geom name, the meshes that `model` leaves out or holds as hulls. See `meshes.visual_model`.
        gripper: How the gripper moves; None without one, and in trials from before grippers moved.
        grip: At which the collision checker takes its fingers to be, until it is told otherwise.
        identified, nominal: With `arm.identified`, those parameters, and the robot as its file has it.
    """

    name: str
    spec: ArmSpec
    scene: SceneSpec
    source: mujoco.MjSpec
    model: mujoco.MjModel
    joints: tuple[str, ...]
    qpos: Array
    dofs: Array
    mimics: tuple[Mimic, ...]
    limits: Limits
    actuators: Actuators
    home: Array
    rest: Array
    notes: tuple[str, ...] = ()
    beyond_equations: str | None = None
    visuals: dict[str, VisualMesh] = field(default_factory=dict)
    identified: Identified | None = None
    nominal: "Robot | None" = None
    gripper: Linkage | None = None
    grip: float = 0.0

    @property
    def slides(self) -> Array:
        """For each joint, whether it slides rather than turns."""
        return np.asarray(self.model.jnt_type[self.model.dof_jntid[self.dofs]] == mujoco.mjtJoint.mjJNT_SLIDE)

    @property
    def fingers(self) -> Fingers | None:
        """The gripper, if it has shapes that can hold something."""
        return self.gripper if isinstance(self.gripper, Fingers) else None

    @property
    def curve(self) -> TorqueCurve:
        """The actuators' curve, or else one that limits nothing."""
        zero = np.zeros(len(self.joints))
        return self.actuators.curve or TorqueCurve(zero + np.inf, zero, zero)

    @property
    def peak_torque(self) -> Array:
        """The most that `torque_range` allows at any speed."""
        return np.where(self.curve.back_emf > 0, self.curve.stall, self.limits.torque)

    def torque_range(self, v: Any) -> tuple[Any, Any]:
        """Return the least and the most torque at the speeds `v`: arrays (..., n), or symbols (n,).

        They bound what the model's equations call torque, in which a servo's back-EMF is still to be overcome.
        """
        return self.actuators.torque_range(self.limits.torque, v)

    @property
    def load_friction(self) -> Array:
        """Coulomb friction as a share of each actuator's torque, which MuJoCo's model has no place for."""
        return self.identified.of_joints("load_friction") if self.identified else np.zeros(len(self.joints))

    @property
    def release_delay(self) -> float:
        """The seconds that the gripper is known to take to let go, beyond the delay of any command."""
        return (self.identified and self.identified.release_delay) or self.actuators.release_delay

    @property
    def release_lag(self) -> float:
        """The part of `release_delay` that its gripper's motor does not explain, s."""
        return max(self.release_delay - self.actuators.release_delay, 0.0)

    @property
    def fingerprint(self) -> str:
        """A short hash of the joints' names and of where the file puts them and the tool, to 0.01 mm."""
        if self.nominal:
            return self.nominal.fingerprint
        data = mujoco.MjData(self.model)
        ids = self.model.dof_jntid[self.dofs]
        self.place(data, np.linspace(0.3, 0.7, len(self.joints)))
        mujoco.mj_kinematics(self.model, data)
        tool = data.site(TOOL_SITE)
        parts = [data.xanchor[ids], data.xaxis[ids], self.model.jnt_type[ids], tool.xpos, tool.xmat]
        numbers = np.rint(1e5 * np.concatenate([part.ravel() for part in parts]) + 0.123).astype(int)  # avoids ties
        return hashlib.sha256(repr((self.joints, numbers.tolist())).encode()).hexdigest()[:12]

    def in_model(self, source: mujoco.MjSpec, model: mujoco.MjModel) -> "Robot":
        """Return the robot in a model that has further joints, which may have moved the addresses of its own."""
        ids = [model.joint(name).id for name in self.joints]
        mimics = [replace(each, follower=model.joint(self.model.joint(each.follower).name).id) for each in self.mimics]
        qpos, dofs = model.jnt_qposadr[ids].astype(int), model.jnt_dofadr[ids].astype(int)
        return replace(self, source=source, model=model, qpos=qpos, dofs=dofs, mimics=tuple(mimics))

    def place(self, data: mujoco.MjData, q: Array, v: Array | None = None) -> None:
        """Put the arm's joints in `data`, mimic joints included, at `q` with speeds `v` (default: at rest)."""
        data.qpos[self.qpos] = q
        data.qvel[self.dofs] = 0.0 if v is None else v
        for mimic in self.mimics:
            follower = data.joint(mimic.follower)
            follower.qpos[0] = mimic.offset + mimic.multiplier * q[mimic.leader]
            follower.qvel[0] = mimic.multiplier * data.qvel[self.dofs[mimic.leader]]
