"""`Arm`: a robot with its equations, on numbers and on symbols alike."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import casadi as ca
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.dynamics.arguments import time_step
from armloop.dynamics.compiler import equations
from armloop.dynamics.compiler.kernel import Expression, Kernel
from armloop.dynamics.compiler.memo import compiled, remembered
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.compiler.stepping import CREEP_RATE, advance, servo
from armloop.dynamics.compiler.terms import is_list
from armloop.dynamics.compiler.tree import Attachment, Tree, read_tree
from armloop.dynamics.kinematics import Kinematics
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.mujoco_system import MujocoSystem, generalized_force, motor_torques
from armloop.dynamics.problem import Problem, System
from armloop.dynamics.robot import Actuators, Limits, Robot, joint_units
from armloop.dynamics.saturation import unsaturated
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import ActuatorKind, ArmSpec, arm_spec

HOLDING_SHARE = 0.95  # of a motor's torque that gravity may take, so that some is left to move with
_SERVO_HOLDING = 0.85  # a bus servo's limit is its stall torque, near which it soon lets go


def _has_symbols(values: Any) -> bool:
    return any(isinstance(value, ca.SX | ca.MX) for value in values)


@remembered
def _trace(size: int, arguments: int, write: Callable[..., Any]) -> Expression:
    inputs = [ca.SX.sym(name, size) for name in "qva"[:arguments]]
    return Expression(ca.Function("formula", inputs, [write(*inputs)]))


class Formula:
    """A function of joint vectors. It takes CasADi symbols, or arrays (..., n), for which it compiles itself.

    If `write` is a `partial` of a module-level function, it is traced only once: see `remembered`.
    """

    def __init__(self, size: int, arguments: int, write: Callable[..., Any]) -> None:
        self._expression = _trace(size, arguments, write)

    @property
    def function(self) -> Any:
        return self._expression.function

    @cached_property
    def kernel(self) -> Kernel:
        return compiled(self._expression)

    def __call__(self, *values: Any) -> Any:
        values = tuple(ca.vertcat(*value) if is_list(value) and _has_symbols(value) else value for value in values)
        if _has_symbols(values):
            return self.function(*values)
        return self.kernel(*(value.full().ravel() if isinstance(value, ca.DM) else value for value in values))


def _tool(tree: Tree, part: int, q: Any) -> Any:
    return equations.pose(tree, q, tree.tool)[part]


def _rate(formula: Formula, q: Any, v: Any) -> Any:
    return ca.jtimes(formula(q), q, v)


def _gaps(tree: Tree, points: list[Attachment], q: Any) -> Any:
    places = [equations.pose(tree, q, point)[0] for point in points]
    return ca.vertcat(*places[::2]) - ca.vertcat(*places[1::2])


def _torque_per_kg(mechanism: "Mechanism", q: Any) -> Any:
    return ca.densify(ca.gradient(ca.dot(mechanism.tool_position(q), ca.SX(-mechanism.tree.gravity)), q))


class Mechanism:
    """An arm's equations, without its scene or MuJoCo's model. It is plain data, so what is traced from it is kept.

    Attributes:
        slides: For each joint, whether it slides rather than turns.
        unit: For each joint, what counts as a radian: see `joint_units`.
    """

    def __init__(self, tree: Tree, limits: Limits, actuators: Actuators, home: Array, slides: Array) -> None:
        self.tree, self.limits, self.actuators = tree, limits, actuators
        self.home, self.slides, self.unit, self.n = home, slides, joint_units(slides), len(home)

    @property
    def mechanism(self) -> "Mechanism":
        """The equations alone, to hand to a `remembered` function. Their tree has no `bodies`."""
        return Mechanism(dataclasses.replace(self.tree, bodies={}), self.limits, self.actuators, self.home, self.slides)

    @cached_property
    def tool_position(self) -> Formula:
        """`tool_position(q)`: the tool in the world, m, (3,)."""
        return Formula(self.n, 1, partial(_tool, self.mechanism.tree, 0))

    @cached_property
    def tool_rotation(self) -> Formula:
        """`tool_rotation(q)`: the tool's axes in the world, as the columns of a (3, 3) matrix."""
        return Formula(self.n, 1, partial(_tool, self.mechanism.tree, 1))

    @cached_property
    def tool_velocity(self) -> Formula:
        """`tool_velocity(q, v)`: in the world, m/s, (3,)."""
        return Formula(self.n, 2, partial(_rate, self.tool_position))

    @cached_property
    def inverse_dynamics(self) -> Formula:
        """`inverse_dynamics(q, v, a)`: the torques that give accelerations `a`, Coulomb friction aside; N m, (n,)."""
        return Formula(self.n, 3, partial(equations.inverse_dynamics, self.mechanism.tree))

    @cached_property
    def mass_matrix(self) -> Formula:
        """`mass_matrix(q)`: kg m², (n, n)."""
        return Formula(self.n, 1, partial(equations.mass_matrix, self.mechanism.tree))

    def holding_torque(self, q: Any) -> Any:
        """Return the torques that keep the arm at rest at `q`, N m, (n,)."""
        return self.inverse_dynamics(q, np.zeros(self.n), np.zeros(self.n))

    @cached_property
    def inertias(self) -> Array:
        """The inertia that each joint's motor feels at `home` when the other joints are free, kg m², (n,)."""
        return 1 / np.diag(np.linalg.inv(self.mass_matrix.function(self.home).full()))

    @cached_property
    def size(self) -> float:
        """The length of the chain from the first joint to the tool, m."""
        length, index = float(np.linalg.norm(self.tree.tool.origin)), self.tree.tool.link
        while index >= 0:
            link = self.tree.links[index]
            length += float(np.linalg.norm(link.origin)) * (link.parent >= 0)
            length += link.slides * min(1.0, self.limits.high[link.joint] - self.limits.low[link.joint])
            index = link.parent
        return length or 1.0

    def actuate(self, x: Any, u: Any, inputs: ActuatorKind) -> tuple[Any, Any]:
        """On symbols: the torque and damping that the control `u` gives, for `stepping.advance`."""
        if inputs == "torque":
            return u * (self.limits.torque > 0).astype(float), 0.0
        goal, speed, torque = (u, 0.0, 0.0) if inputs == "position" else ca.vertsplit(u, self.n)
        kp, kd = ca.SX(self.actuators.kp), ca.SX(self.actuators.kd)
        return servo(x, goal, speed, kp, kd, torque, self.limits.torque, self.actuators)

    def controls(self, inputs: str, q: Array, v: Array, torque: Array) -> Array:
        """Return the control (..., nu) of a system with these `inputs` that gives `torque` in the state `q`, `v`."""
        if inputs == "position":
            return q + (torque + self.actuators.kd * v) / np.where(self.actuators.kp > 0, self.actuators.kp, np.inf)
        return np.concatenate([q, v, torque], axis=-1) if inputs == "impedance" else torque

    def substeps(self, dt: float, inputs: ActuatorKind) -> int:
        """Return how many steps `dt` must be split into to keep springs and servos well within stability."""
        stiffness = self.tree.stiffness + (inputs != "torque") * self.actuators.kp
        damping = self.tree.damping + (inputs != "torque") * self.actuators.kd
        with np.errstate(divide="ignore", invalid="ignore"):  # half the limit k h² = 4 m + 2 d h
            longest = (damping + np.sqrt(damping**2 + 8 * stiffness * self.inertias)) / (2 * stiffness)
        return max(1, int(np.ceil(dt / longest[stiffness > 0].min(initial=np.inf))))

    def _step(self, inputs: ActuatorKind, substeps: int, friction: bool, stops: bool, x: Any, u: Any, dt: Any) -> Any:
        none = np.zeros(self.n)
        tree = self.tree if friction else dataclasses.replace(self.tree, friction=none, load_friction=none)
        for _ in range(substeps):
            torque, damping = self.actuate(x, u, inputs)
            x = advance(tree, x, torque, dt / substeps, damping, self.limits if stops else None)
        return x


@remembered
def _balance(arm: Mechanism, inputs: ActuatorKind, nu: int) -> Expression:
    """Return the `System.balance` of one step without friction or stops."""
    x, u, dt, a = (ca.SX.sym("input", size) for size in (2 * arm.n, nu, 1, arm.n))
    (q, v), (torque, damping) = ca.vertsplit(x, arm.n), arm.actuate(x, u, inputs)
    outputs = torque - arm.inverse_dynamics(q, v, a), dt * (ca.SX(arm.tree.damping) + damping), arm.mass_matrix(q)
    return Expression(ca.Function("balance", [x, u, dt, a], outputs))


class Arm(Mechanism):
    """An arm in its scene. SI units, joints in model order, and the state is `x = [q, v]`.

    Attributes:
        robot: What was loaded, with MuJoCo's model.
        joints, limits, actuators, home: The robot's.
        gripper: Its `gripper` setting; None if it has none.
    """

    def __init__(self, robot: Robot) -> None:
        super().__init__(read_tree(robot), robot.limits, robot.actuators, robot.home, robot.slides)
        self.robot, self.name, self.joints, self.gripper = robot, robot.name, robot.joints, robot.spec.gripper
        self._systems: dict[Any, System] = {}
        self._rollouts: dict[Any, Rollouts] = {}
        self.beyond_equations = robot.beyond_equations or self._disagreement()
        if self.beyond_equations:
            log.warning("Planning on MuJoCo, which is slower: the compiled model lacks %s.", self.beyond_equations)

    def __reduce__(self) -> tuple[Any, ...]:
        return Arm, (self.robot,)

    def __repr__(self) -> str:
        return f"<Arm {self.name}: {self.n} joints, {self.actuators.kind} actuators>"

    @cached_property
    def loop_gaps(self) -> Formula | None:
        """`loop_gaps(q)`: how far apart the points are that `connect` constraints join, m; None without any."""
        model, points = self.robot.model, []
        for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_CONNECT) & model.eq_active0):
            ends = [model.eq_obj1id[index], model.eq_obj2id[index]]
            by_site = model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE
            bodies = [self.tree.bodies.get(body) for body in (model.site_bodyid[ends] if by_site else ends)]
            places = model.site_pos[ends] if by_site else model.eq_data[index, :6].reshape(2, 3)
            if all(bodies):
                points += [body.shifted(place) for body, place in zip(bodies, places, strict=True) if body]
        return Formula(self.n, 1, partial(_gaps, self.mechanism.tree, points)) if points else None

    @cached_property
    def kinematics(self) -> Kinematics:
        """The solvers behind `ik`, for planners."""
        return Kinematics(self.mechanism.tree, self.limits, self.home, self.size, self.loop_gaps)

    def ik(
        self, position: ArrayLike, orientation: ArrayLike | None = None, near: ArrayLike | None = None
    ) -> Array | None:
        """Return joint positions (n,) inside the limits that put the tool there, or None. Collisions do not count.

        Args:
            position: In the world, m.
            orientation: Roll, pitch and yaw, or a quaternion (w, x, y, z). Without one, any will do.
            near: The solution nearest to these joint positions is wanted. Without them, the first that is found.
        """
        return self.kinematics.ik(position, orientation, near)

    def jacobian(self, q: ArrayLike) -> Array:
        """Return the tool's linear, then angular velocity in the world for a unit speed of each joint, (..., 6, n)."""
        return self.kinematics.jacobian(q)

    def torques(self, q: Array, v: Array, a: Array) -> Array:
        """`inverse_dynamics` on arrays (samples, n), with the tendons and loops that only MuJoCo knows."""
        return motor_torques(self.robot, q, v, a) if self.beyond_equations else self.inverse_dynamics(q, v, a)

    @cached_property
    def creep(self) -> Array:
        """The damping that MuJoCo's Coulomb friction acts as until it saturates, N m s/rad, (n,)."""
        return CREEP_RATE / self.robot.model.dof_invweight0[self.robot.dofs]

    @property
    def holding_share(self) -> float:
        """Of its torque limit, what a motor may spend on holding a load. The rest brakes, and covers model errors."""
        return _SERVO_HOLDING if self.actuators.bus_servos else HOLDING_SHARE

    @cached_property
    def rated_payload(self) -> float:
        """`arm.payload`, or else the most that the motors hold at the tool at `home`, up to the arm's own mass; kg."""
        if self.robot.spec.payload:
            return self.robot.spec.payload
        own, holding = float(sum(link.mass for link in self.tree.links)), self.holding_torque(self.home)
        per_kg = Formula(self.n, 1, partial(_torque_per_kg, self.mechanism)).function(self.home).full().ravel()
        spare = np.maximum(self.holding_share * self.limits.torque - np.sign(per_kg) * holding, 0.0)
        felt = (np.abs(per_kg) > 1e-9) & (spare > 0)
        return float((spare[felt] / np.abs(per_kg[felt])).min(initial=own))

    def system(
        self,
        dt: float,
        *,
        inputs: ActuatorKind | None = None,
        friction: bool = True,
        stops: bool = False,
        contacts: bool = False,
    ) -> System:
        """Return the arm's dynamics over steps of `dt` seconds, with the actuators' limits on the control.

        Args:
            inputs: What the control is: "torque" (n,), "position" (the servos' goals, (n,)) or "impedance"
                (goal, speed and torque for the drives' own gains, (3n,)). Position servos default to
                "position" and all others to "torque".
            friction: Model Coulomb friction.
            stops: Model the joints' mechanical stops. Planners keep away from them instead.
            contacts: Model contact, which takes MuJoCo.
        """
        inputs = inputs or ("position" if self.actuators.kind == "position" else "torque")
        limits, free = self.limits, np.full(self.n, np.inf)
        bounds = {
            "torque": (-limits.torque, limits.torque),
            "position": (limits.low, limits.high),
            "impedance": (np.r_[limits.low, -free, -free], np.r_[limits.high, free, free]),
        }
        if inputs not in bounds:
            raise unknown("inputs", inputs, bounds)
        dt, (low, high) = time_step(dt), bounds[inputs]
        if contacts or self.beyond_equations:
            return MujocoSystem(self.robot, dt, inputs, low, high, contacts, friction, stops)
        friction = friction and bool(self.tree.friction.any() or self.tree.load_friction.any())
        key = inputs, self.substeps(dt, inputs), friction, stops
        if key not in self._systems:
            step = partial(self.mechanism._step, *key)
            self._systems[key] = System(step, 2 * self.n, len(low), dt, low=low, high=high)
            self._systems[key].inputs = inputs
            if inputs != "torque":
                self._systems[key].unsaturated = partial(unsaturated, self.mechanism, key)
            if key[1:] == (1, False, False):
                self._systems[key].balance = _balance(self.mechanism, inputs, len(low))
        return self._systems[key].with_dt(dt)

    def rollout(self, x0: ArrayLike, controls: ArrayLike, dt: float, threads: int = 1, **model: Any) -> Array:
        """Return states (batch, steps + 1, 2n) from `x0`, (2n,) or (batch, 2n), under `controls` (batch, steps, nu).

        float32 controls give float32 states, twice as fast. `model` takes the options of `system`.
        """
        controls = np.asarray(controls)
        if controls.ndim != 3:
            raise InputError(f"controls has shape {controls.shape}, and needs (batch, steps, {self.n}).")
        dtype = np.float32 if controls.dtype == np.float32 else np.float64
        key = dt, dtype, *model.items()
        if key not in self._rollouts:
            self._rollouts[key] = Rollouts(Problem(self.system(dt, **model)), dtype=dtype)
        table = np.full((controls.shape[1] + 1, 2), dt)  # the arm has no use for the first column, the time
        return self._rollouts[key].run(table, x0, controls, keep=["states"], threads=threads).states

    def _disagreement(self) -> str | None:
        """Compare the equations with MuJoCo's at one state, to catch any force that they do not know."""
        robot, model = self.robot, self.robot.model
        q, v, a = np.random.default_rng(0).uniform(-0.5, 0.5, (3, self.n))
        theirs = generalized_force(robot, model, mujoco.MjData(model), self.home + q, v, a)
        folded = theirs[robot.dofs]
        for mimic in robot.mimics:
            folded[mimic.leader] += mimic.multiplier * theirs[model.jnt_dofadr[mimic.follower]]
        ours = self.inverse_dynamics.function(self.home + q, v, a).full().ravel()
        wrong = np.abs(ours - folded) > 1e-8 * np.abs(folded).max()
        return f"a force on joint {self.joints[wrong.argmax()]}" if wrong.any() else None


def load_arm(arm: str | Path | dict[str, Any] | ArmSpec = "openarm", scene: Any = None, **settings: Any) -> Arm:
    """Load a bundled arm by name, an MJCF or URDF file, or a YAML file that holds an `arm` mapping.

    Args:
        scene: The `scene` mapping of a launch file; the default is a floor.
        settings: Keys of the `arm` mapping, such as `tool`, `joints` and `actuators`.
    """
    return Arm(load_robot(arm_spec(arm, **settings), None if scene is None else validate(SceneSpec, scene, "scene")))
