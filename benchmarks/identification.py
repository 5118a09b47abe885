"""Identification, against `mujoco.sysid` (which needs the extra `mujoco[sysid]`).

The data are 10 s of `excite` on the OpenArm, with wrong link masses, a payload, friction, damping, a delay, noise and
quantisation. Both fit the same 30 parameters from the robot file's values, on one thread and with steps of 1 ms: each
link's mass, the payload, each joint's armature, damping and friction, and the delay. The peer runs its default
optimiser, with parameters scaled by their ranges and with contact off; it runs once, and is stopped after 4
iterations, by when its cost is within 0.1% of the last.
armloop's time includes reading the trial, and is with its kernels compiled.

MuJoCo judges both: it runs each fitted model open loop through another 10 s of `excite`, and the figure is the joints'
root-mean-square distance from a run of the true arm without noise.
"""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from armloop.dynamics import load_arm
from armloop.dynamics.loading.fits import with_identified
from armloop.dynamics.robot import TOOL_SITE, Robot
from armloop.launch import identify, run
from armloop.runtime import Command
from armloop.sim import Physics, WorldSpec
from armloop.trials import Trial
from benchmarks.harness import Row, duration, fastest, versus

STEP, ITERATIONS = 1e-3, 4
SETTLED = 0.3  # s, after which the hold that a run starts from no longer shows
TRUTH = {
    "mass_scale": {f"link{i + 1}": scale for i, scale in enumerate([1.1, 0.85, 1.2, 0.9, 1.15, 0.8, 1.1])}
    | dict.fromkeys(["pinion", "left_finger", "right_finger"], 1.1),  # these are part of the last link
    "payload": 0.25,
    "friction": 0.15,
    "damping": 0.04,
    "delay": 0.0063,
}
SENSORS = {"position_noise": 2e-4, "resolution": 4e-4}
QUANTITIES = "mass", "payload", "armature", "damping", "friction", "delay"


def measure() -> Iterator[Row]:
    robot = load_arm("openarm").robot
    with tempfile.TemporaryDirectory() as folder:
        settings = {"task.duration": 10, "world": TRUTH | SENSORS}
        seen = run("excite", set=settings, out=Path(folder, "seen.mcap"))
        unseen = run("excite", set=settings | {"world": TRUTH, "task.seed": 1}, out=Path(folder, "unseen.mcap"))
        ours, whole = fastest(lambda: identify(seen.path, only=QUANTITIES), lambda: identify(seen.path), rounds=3)
        found = identify(seen.path, only=QUANTITIES).identified
        our_error = _error(replace(with_identified(robot, found), identified=None, nominal=None), found.delay, unseen)
        peer, peer_robot, peer_delay = _sysid(robot, seen)
        peer_error = _error(peer_robot, peer_delay, unseen)
    yield versus("Identify 30 parameters from 10 s of 7 joints", ours, "mujoco.sysid", peer)
    yield Row(
        "Error of that fit on other motion",
        f"{1000 * our_error:.2g} mrad",
        f"mujoco.sysid: {1000 * peer_error:.2g} mrad",
        f"{peer_error / our_error:.1f}×",
    )
    yield Row("Identify all parameters from the same data", duration(whole))


def _pushes(trial: Trial) -> np.ndarray:
    """Return the part of the drives' torque that does not depend on the state, for each step."""
    goal, speed, kp, kd, torque = trial.applied.swapaxes(0, 1)
    return np.repeat(torque + kp * goal + kd * speed, round(1 / trial.header["rate"] / STEP), axis=0)


def _error(robot: Robot, delay: float, trial: Trial) -> float:
    """Keep to whole steps, as both fits do: splitting one at the delay would shift it, and hide their errors."""
    physics, pushes, poses = Physics(robot, WorldSpec(), trial.q[0]), _pushes(trial), []
    steps = np.arange(len(pushes))
    for push in np.column_stack([np.interp(steps - delay / STEP, steps, column) for column in pushes.T]):
        poses.append(physics.q)
        physics.command(Command(0 * push, 0 * push, robot.actuators.kp, robot.actuators.kd, push))
        physics.advance(STEP)
    errors = poses[:: len(pushes) // len(trial.q)] - trial.q
    return float(np.sqrt(np.mean(errors[trial.time > SETTLED] ** 2)))


def _sysid(robot: Robot, trial: Trial) -> tuple[float, Robot, float]:
    """Return the peer's time, its fitted robot and its delay."""
    from mujoco import sysid

    def build(parameters: sysid.ParameterDict, source: mujoco.MjSpec) -> mujoco.MjModel:
        return _fitted(source, robot, {name: parameters[name].value for name in QUANTITIES}).compile()

    def compare(parameters, predicted, measured, *_, **__):  # type: ignore[no-untyped-def]
        predicted = sysid.apply_resample_and_delay(predicted, measured.times, parameters["delay"].value[0])
        return measured.data - predicted.data, predicted, measured

    source, n, gains = robot.source.copy(), len(robot.joints), robot.actuators
    source.option.timestep = STEP
    source.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    for actuator, joint, kp, kd in zip(source.actuators, robot.joints, gains.kp, gains.kd, strict=True):
        actuator.biasprm[1:3] = -kp, -kd
        source.add_sensor(
            name=joint, type=mujoco.mjtSensor.mjSENS_JOINTPOS, objtype=mujoco.mjtObj.mjOBJ_JOINT, objname=joint
        )
    model, parameters = source.compile(), sysid.ParameterDict()
    ranges = {
        "mass": (np.ones(n), 0.5, 1.5),
        "payload": ([0.01], 1e-6, 1.0),
        "armature": (model.dof_armature, 0.0, 0.1),
        "damping": (model.dof_damping, 0.0, 0.5),
        "friction": (np.full(n, 0.01), 1e-6, 1.0),
        "delay": ([0.001], 0.0, 0.02),
    }
    for name, (values, low, high) in ranges.items():
        parameters.add(sysid.Parameter(name, values, np.full(len(values), low), np.full(len(values), high)))
    pushes = _pushes(trial)
    kept = (trial.time > SETTLED) & (trial.time < trial.time[-1] - 0.05)  # within reach of any delay
    sequences = sysid.ModelSequences(
        "arm", source, "excite", sysid.create_initial_state(model, trial.q[0], np.zeros(n), np.zeros(0)),
        sysid.TimeSeries(STEP * np.arange(len(pushes)), pushes),
        sysid.TimeSeries.from_names(trial.time[kept], trial.q[kept], model),
    )  # fmt: skip
    residuals = sysid.build_residual_fn(
        models_sequences=[sequences], build_model=build, modify_residual=compare, n_threads=1, resample_true=False
    )
    low, high = parameters.get_bounds()
    began = time.perf_counter()
    with contextlib.redirect_stdout(None):
        best, _ = sysid.optimize(parameters, residuals, x_scale=high - low, max_iters=ITERATIONS)
    seconds = time.perf_counter() - began
    fitted = _fitted(robot.source, robot, {name: best[name].value for name in QUANTITIES})
    delay = best["delay"].value[0] + STEP  # its rollouts stamp each reading one step late
    return seconds, replace(robot, source=fitted, model=fitted.compile()), delay


def _fitted(source: mujoco.MjSpec, robot: Robot, values: dict[str, np.ndarray]) -> mujoco.MjSpec:
    source = source.copy()
    for j, name in enumerate(robot.joints):
        joint = source.joint(name)
        joint.armature, joint.damping[0], joint.frictionloss = (values[key][j] for key in QUANTITIES[2:5])
        for index in np.flatnonzero(robot.model.body_weldid == robot.model.joint(name).bodyid[0]):
            body = source.body(robot.model.body(index).name)
            body.mass, body.inertia = body.mass * values["mass"][j], body.inertia * values["mass"][j]
    tool = source.site(TOOL_SITE)
    tool.parent.add_body(
        name="payload", pos=tool.pos, mass=values["payload"][0], ipos=[0, 0, 0], inertia=[1e-12] * 3,
        explicitinertial=True,
    )  # fmt: skip
    return source
