"""MuJoCo behind the System interface, for dynamics that the compiled model cannot represent."""

import copy
from collections.abc import Callable

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.compiler.callbacks import Callback
from armloop.dynamics.problem import System
from armloop.dynamics.robot import Robot

_LONGEST_STEP = 0.002  # s: MuJoCo's default, and the time constant of the joints' stops
_DIFFERENCE_STEP = 1e-6  # MuJoCo's usual step for finite differences


def generalized_force(robot: Robot, model: mujoco.MjModel, data: mujoco.MjData, q: Array, v: Array, a: Array) -> Array:
    """Return `M a + bias - passive`, (nv,): what motors and constraints together must exert. Overwrites `data`."""
    robot.place(data, q, a)  # which spreads `a` over the mimic joints, as it would a velocity
    accelerations, inertial = data.qvel.copy(), np.empty(model.nv)
    robot.place(data, q, v)
    mujoco.mj_forward(model, data)
    mujoco.mj_mulM(model, data, inertial, accelerations)
    return inertial + data.qfrc_bias - data.qfrc_passive


def motor_torques(robot: Robot, q: Array, v: Array, a: Array) -> Array:
    """Return the motors' torques (samples, n) for a motion, with the model's equality constraints bearing the rest."""
    model, bits = copy.copy(robot.model), mujoco.mjtDisableBit
    model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    model.opt.disableflags |= int(bits.mjDSBL_CONTACT) | int(bits.mjDSBL_LIMIT) | int(bits.mjDSBL_FRICTIONLOSS)
    data, torques = mujoco.MjData(model), np.empty_like(q)
    motors = np.eye(model.nv)[robot.dofs] * (robot.limits.torque > 0)[:, None]
    for k in range(len(q)):
        needed = generalized_force(robot, model, data, q[k], v[k], a[k])
        directions = np.vstack([motors, data.efc_J.reshape(-1, model.nv)]).T
        torques[k] = np.linalg.lstsq(directions, needed, rcond=1e-6)[0][: len(motors)]
    return torques


class MujocoSystem(System):
    """The arm as MuJoCo steps it. The state is the arm's alone: loose objects start each step where the file has them.

    Args:
        inputs: "torque", "position" or "impedance", as for `Arm.system`.
        contacts, friction, stops: Which of MuJoCo's constraints act. Equalities always do.
    """

    def __init__(
        self, robot: Robot, dt: float, inputs: str, low: Array, high: Array, contacts: bool, friction: bool, stops: bool
    ) -> None:
        super().__init__(lambda x, u: x, 2 * len(robot.joints), len(low), dt, low=low, high=high)
        self.function, self._robot, self.inputs = None, robot, inputs
        self._model = copy.copy(robot.model)
        bits = mujoco.mjtDisableBit
        switches = {bits.mjDSBL_CONTACT: contacts, bits.mjDSBL_FRICTIONLOSS: friction, bits.mjDSBL_LIMIT: stops}
        self._model.opt.disableflags |= sum(int(bit) for bit, on in switches.items() if not on)
        self._model.opt.disableflags |= int(bits.mjDSBL_WARMSTART) | int(bits.mjDSBL_AUTORESET)
        if inputs == "torque":  # solvers keep the limit, and need the derivative right up to it
            self._model.actuator_forcelimited[:] = robot.limits.torque == 0
        else:
            self._model.actuator_biasprm[:, 1:3] = -np.column_stack([robot.actuators.kp, robot.actuators.kd])

    def _steps(self) -> Callable[[Array, Array], Array]:
        """Return `step(x, u)`, with a simulation of its own."""
        robot, model, n = self._robot, copy.copy(self._model), self.nx // 2
        substeps = int(np.ceil(self.dt / _LONGEST_STEP - 1e-9))
        model.opt.timestep = self.dt / substeps
        data, kp, kd = mujoco.MjData(model), robot.actuators.kp, robot.actuators.kd
        weights = {"torque": [np.ones(n)], "position": [kp], "impedance": [kp, kd, np.ones(n)]}[self.inputs]
        mixing = np.hstack([np.diag(weight) for weight in weights])

        def step(x: Array, u: Array) -> Array:
            if not np.abs(x).sum() + np.abs(u).sum() < 1e6:  # diverged: keep it from MuJoCo, which would complain
                return np.full(2 * n, np.nan)
            data.qpos[:], data.qvel[:] = model.qpos0, 0.0
            robot.place(data, x[:n], x[n:])
            data.ctrl[:] = mixing @ u
            if robot.actuators.curve and self.inputs != "torque":
                model.actuator_forcelimited[:], model.actuator_forcerange.T[:] = True, robot.torque_range(x[n:])
            mujoco.mj_step(model, data, substeps)
            return np.concatenate([data.qpos[robot.qpos], data.qvel[robot.dofs]])

        return step

    def stepper(self, lanes: int, dtype: np.dtype) -> Callback:
        step, rows = self._steps(), 1 + self.nx + self.nu

        def advance(block: Array, out: Array) -> None:
            for lane, following in zip(block.T, out.T, strict=True):
                following[1 : 1 + self.nx] = step(lane[1 : 1 + self.nx], lane[1 + self.nx :])

        return Callback(advance, (rows, rows), lanes, dtype)

    def differences(self, lanes: int, width: int) -> Callback:
        step, nx, nz = self._steps(), self.nx, self.nx + self.nu
        offsets = _DIFFERENCE_STEP * np.eye(nz + 1, nz, -1)

        def differentiate(block: Array, out: Array) -> None:
            for lane, z in enumerate(block.T):
                base, *nudged = (step(point[:nx], point[nx:]) for point in z + offsets)
                out[:, lane] = ((nudged - base).T / _DIFFERENCE_STEP).ravel()

        callback = Callback(differentiate, (nz, nx * nz), lanes, np.dtype(float))
        callback.places = (width * np.arange(nx)[:, None] + np.arange(nz)).ravel().astype(np.uint32)
        return callback
