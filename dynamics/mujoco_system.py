"""MuJoCo behind the System interface, for dynamics that the compiled model cannot represent."""

import copy
import ctypes
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.problem import System
from armloop.dynamics.robot import Robot

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_LONGEST_STEP = 0.002
_NUDGE = 1e-6
_ALL_BUT_EQUALITIES = ("CONTACT", "LIMIT", "FRICTIONLOSS")


_failures: list[BaseException] = []


def raise_failure() -> None:
    """Raise what went wrong inside a callback. It cannot pass through the compiled loop that made the call."""
    if _failures:
        raise _failures.pop()


class _Callback:
    """A Python function `(varied, out)` on arrays (rows, lanes), with an address and `places` as a kernel has."""

    def __init__(
        self, function: Callable[[Array, Array], None], rows: tuple[int, int], lanes: int, dtype: np.dtype
    ) -> None:
        def array(address: int, count: int) -> Array:
            memory = (ctypes.c_char * (count * lanes * dtype.itemsize)).from_address(address)
            return np.frombuffer(memoryview(memory), dtype).reshape(count, lanes)

        def call(varied: int, _shared: int, out: int) -> None:
            try:
                if not _failures:
                    function(array(varied, rows[0]), array(out, rows[1]))
            except BaseException as error:  # Ctrl-C too
                _failures.append(error)
            if _failures:
                array(out, rows[1])[:] = np.nan

        self._alive = _KERNEL(call)
        self.address, self.places = ctypes.cast(self._alive, ctypes.c_void_p).value, np.empty(0, np.uint32)


def motor_torques(robot: Robot, q: Array, v: Array, a: Array) -> Array:
    """Return the motors' torques (samples, n) for a motion, with the model's equality constraints bearing the rest."""
    model = copy.copy(robot.model)
    model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    model.opt.disableflags |= sum(int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")) for name in _ALL_BUT_EQUALITIES)
    data, needed, torques = mujoco.MjData(model), np.empty(model.nv), np.empty_like(q)
    motors = np.eye(model.nv)[robot.dofs] * (robot.limits.torque > 0)[:, None]
    for k in range(len(q)):
        robot.place(data, q[k], a[k])
        accelerations = data.qvel.copy()
        robot.place(data, q[k], v[k])
        mujoco.mj_forward(model, data)
        mujoco.mj_mulM(model, data, needed, accelerations)
        pushes = np.vstack([motors, data.efc_J.reshape(-1, model.nv)]).T
        torques[k] = np.linalg.lstsq(pushes, needed + data.qfrc_bias - data.qfrc_passive, rcond=1e-6)[0][: len(motors)]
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
        if inputs == "torque":  # solvers keep the limit, and need the slope right up to it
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
            mujoco.mj_step(model, data, substeps)
            return np.concatenate([data.qpos[robot.qpos], data.qvel[robot.dofs]])

        return step

    def stepper(self, lanes: int, dtype: np.dtype) -> Any:
        """Return what takes the step in a block of rollouts, which is laid out ([cost, x, u], lane)."""
        step, rows = self._steps(), 1 + self.nx + self.nu

        def advance(block: Array, out: Array) -> None:
            for lane, following in zip(block.T, out.T, strict=True):
                following[1 : 1 + self.nx] = step(lane[1 : 1 + self.nx], lane[1 + self.nx :])

        return _Callback(advance, (rows, rows), lanes, dtype)

    def differences(self, lanes: int, width: int) -> Any:
        """Return what gives a knot's `[A, B]` by finite differences, in place of the compiled Jacobian."""
        step, nx, nz = self._steps(), self.nx, self.nx + self.nu

        def differentiate(block: Array, out: Array) -> None:
            for lane, z in enumerate(block.T):
                base, *nudged = (step(point[:nx], point[nx:]) for point in z + _NUDGE * np.eye(nz + 1, nz, -1))
                out[:, lane] = ((nudged - base).T / _NUDGE).ravel()

        callback = _Callback(differentiate, (nz, nx * nz), lanes, np.dtype(float))
        callback.places = (width * np.arange(nx)[:, None] + np.arange(nz)).ravel().astype(np.uint32)
        return callback
