"""Rollouts, an MPPI update and an iLQR solve, each beside its peer on one core.

Both sides get the same torque-driven model, with steps of 0.01 s. MuJoCo runs with constraints and contacts off,
into a buffer that it reuses. Every row first checks that both sides give the same answer. MuJoCo and Crocoddyl work in
float64, so the rows in float32 and MPPI, which samples in float32, compare unlike precisions.

The reach starts at rest with the holding torque as its first guess. With p the tool and t the target, a step costs
dt/2 (10 |p-t|² + 0.01 |q-q0|² + 0.1 |v|² + 1e-4 |u|²) and the end (1000 |p-t|² + 0.01 |q-q0|² + |v|²)/2.
"""

import copy
import dataclasses
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import casadi as ca
import mujoco
import numpy as np
from mujoco import rollout

from armloop.controllers import Mppi, Plan, solve_ilqr
from armloop.controllers.solvers.mppi import sample_weights, smooth_bumps
from armloop.dynamics import Arm, LeastSquares, Problem, load_arm
from armloop.dynamics.compiler.stepping import advance
from armloop.dynamics.robot import TOOL_SITE

from .harness import Row, duration, fastest, run_peer, versus

DT, ROUNDS = 0.01, 20


@dataclasses.dataclass
class Reach:
    """An arm without damping, friction or torque limits, which not every peer has, and a target."""

    name: str
    q0: list[float] | None = None
    target: list[float] | None = None

    def __post_init__(self):
        robot = load_arm(self.name, actuators="torque").robot
        source = robot.source.copy()
        for joint in source.joints:
            joint.damping[:], joint.frictionloss = 0, 0
        for actuator in source.actuators:
            actuator.forcelimited = False
        source.add_sensor(type=mujoco.mjtSensor.mjSENS_FRAMEPOS, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=TOOL_SITE)
        limits = dataclasses.replace(robot.limits, torque=np.full(len(robot.joints), np.inf))
        self.arm = Arm(dataclasses.replace(robot, model=source.compile(), limits=limits))
        self.q0 = np.array(self.q0 or self.arm.home)
        self.target = np.array(self.target or self.arm.tool_position(self.q0 + 0.5))
        self.x0, self.holding = np.r_[self.q0, 0 * self.q0], self.arm.holding_torque(self.q0)
        self.model = copy.copy(self.arm.robot.model)
        self.model.opt.timestep, self.model.opt.integrator = DT, mujoco.mjtIntegrator.mjINT_EULER
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_CONTACT

    def problem(self, steps):
        arm, n, q0, target = self.arm, self.arm.n, self.q0, self.target

        def terms(x, reach, speed):
            return [reach**0.5 * (arm.tool_position(x[:n]) - target), 0.1 * (x[:n] - q0), speed**0.5 * x[n:]]

        running = LeastSquares(lambda x, u: [*terms(x, 10, 0.1), 0.01 * u])
        return Problem(arm.system(DT), steps, running, LeastSquares(lambda x: terms(x, 1000, 1)))

    def mujoco_rollouts(self, samples, steps, sensing=False):
        """Return `run(controls) -> states, tool positions`; the latter only with `sensing`."""
        model = copy.copy(self.model)
        model.opt.disableflags |= 0 if sensing else mujoco.mjtDisableBit.mjDSBL_SENSOR
        pool, data = rollout.Rollout(nthread=0), [mujoco.MjData(model)]
        state, sensors = np.empty((samples, steps, 1 + len(self.x0))), np.empty((samples, steps, 3))
        starts, models = np.tile(np.r_[0, self.x0], (samples, 1)), [model] * samples
        return lambda u: pool.rollout(
            models, data, starts, u, nstep=steps, state=state, sensordata=sensors, skip_checks=True
        )


def casadi_rollouts(reach, controls, folder):
    """Return `run() -> states`: armloop's own step, as C that CasADi writes and `cc -O3 -march=native` compiles."""
    (samples, steps, n), system = controls.shape, reach.arm.system(DT)
    x, u = ca.SX.sym("x", 2 * n), ca.SX.sym("u", n)
    step = ca.cse(advance(reach.arm.tree, x, u, system.dt))
    source = ca.CodeGenerator("rollouts.c")
    source.add(
        ca.Function("step", [x, u], [step]).mapaccum(steps, {"base": -1}).map("rollouts", "serial", samples, [], [])
    )
    source.generate(f"{folder}/")
    subprocess.run(
        ["cc", "-O3", "-march=native", "-shared", "-fPIC", "rollouts.c", "-o", "rollouts.so", "-lm"],
        cwd=folder,
        check=True,
    )
    buffer, evaluate = ca.external("rollouts", str(folder / "rollouts.so")).buffer()
    starts, states = np.tile(reach.x0, (samples, 1)), np.empty((samples, steps, 2 * n))

    def run():
        buffer.set_arg(0, memoryview(starts))
        buffer.set_arg(1, memoryview(controls))
        buffer.set_res(0, memoryview(states))
        evaluate()
        return states

    return run


def rollouts(reach, samples, steps, dtypes):
    arm, random = reach.arm, np.random.default_rng(0)
    controls = reach.holding + arm.inertias * random.normal(size=(samples, steps, arm.n))
    peer = functools.partial(reach.mujoco_rollouts(samples, steps), controls)
    np.testing.assert_allclose(arm.rollout(reach.x0, controls, DT)[:, 1:], peer()[0][..., 1:], atol=1e-6)
    jobs = [functools.partial(arm.rollout, reach.x0, controls.astype(dtype), DT) for dtype in dtypes]
    *ours, theirs = [fastest(job, rounds=ROUNDS)[0] for job in (*jobs, peer)]
    for dtype, seconds in zip(dtypes, ours, strict=True):
        yield versus(
            f"`arm.rollout`, {reach.name}, {samples:,} × {steps}, {dtype}", seconds, "`mujoco.rollout`", theirs
        )
    if samples == 1024:
        (two,) = fastest(functools.partial(jobs[0], threads=2), rounds=ROUNDS)
        yield Row("the same in float64, on two cores", duration(two))
        if shutil.which("cc"):
            with tempfile.TemporaryDirectory() as folder:
                in_c = casadi_rollouts(reach, controls, Path(folder))
                np.testing.assert_allclose(in_c(), peer()[0][..., 1:], atol=1e-6)
                (theirs,) = fastest(in_c, rounds=ROUNDS)
            yield versus("the same in float64, on one core", ours[0], "our step in C, by CasADi", theirs)


def mppi(reach, samples=1024, steps=50):
    arm, n, problem = reach.arm, reach.arm.n, reach.problem(steps)
    plan = Plan(np.zeros((steps + 1, 2 * n)), np.tile(reach.holding, (steps, 1)), np.zeros((steps, n, 2 * n)))
    simulate, bumps, spread = (
        reach.mujoco_rollouts(samples, steps + 1, True),
        smooth_bumps(steps, 6),
        np.diag(arm.inertias),
    )

    def costs(controls):  # sensors lag a step, so one more step gives the tool at every knot
        states, tool = simulate(np.concatenate([controls, controls[:, -1:]], axis=1))
        miss = np.square(tool - reach.target).sum(axis=2)
        q, v = (
            np.square(states[:, :-1, 1 : n + 1] - reach.q0).sum(axis=2),
            np.square(states[:, :-1, n + 1 :]).sum(axis=2),
        )
        running = (
            10 * miss[:, :-1].sum(1)
            + 0.01 * q[:, :-1].sum(1)
            + 0.1 * v[:, :-1].sum(1)
            + 1e-4 * np.square(controls).sum((1, 2))
        )
        return (DT * running + 1000 * miss[:, -1] + 0.01 * q[:, -1] + v[:, -1]) / 2

    def theirs(random=np.random.default_rng(0)):  # noqa: B008
        half = random.standard_normal((samples // 2, 6, n), np.float32)
        noise = bumps @ np.vstack([half, -half]) @ spread
        return plan.controls + np.tensordot(sample_weights(costs(plan.controls + noise), 0.1 * samples), noise, 1)

    sampler = Mppi(problem, samples)
    ours = functools.partial(sampler.update, problem, reach.x0, plan, spread)
    better = ours()
    np.testing.assert_allclose(costs(np.tile(better.controls, (samples, 1, 1)))[0], better.cost, rtol=1e-4)
    times = fastest(ours, rounds=ROUNDS)[0], "on `mujoco.rollout`", fastest(theirs, rounds=ROUNDS)[0]
    yield versus(f"an MPPI update, {reach.name}, {samples:,} × {steps}", *times)


def ilqr(reach, steps=100):
    arm, problem, links = reach.arm, reach.problem(steps), []
    for link in arm.tree.links:
        centre = link.moment / link.mass
        inertia = link.inertia - link.mass * (centre @ centre * np.eye(3) - np.outer(centre, centre))
        arrays = {
            "rotation": link.rotation,
            "origin": link.origin,
            "centre": centre,
            "inertia": (inertia + inertia.T) / 2,
        }
        links.append(
            {"parent": link.parent, "mass": link.mass} | {key: value.tolist() for key, value in arrays.items()}
        )
    arrays = {
        "q0": reach.q0,
        "target": reach.target,
        "holding": reach.holding,
        "armature": arm.tree.armature,
        "tool": arm.tree.tool.origin,
    }
    request = {"links": links, "tool_link": arm.tree.tool.link, "steps": steps, "rounds": ROUNDS}
    solve = functools.partial(solve_ilqr, problem, reach.x0, np.tile(reach.holding, (steps, 1)))
    work, plan, ours = f"`solve_ilqr`, {reach.name}, {steps:,} steps", solve(), fastest(solve, rounds=ROUNDS)[0]
    peer = run_peer(
        "ARMLOOP_CROCODDYL_PYTHON",
        "crocoddyl_reach.py",
        request | {key: value.tolist() for key, value in arrays.items()},
    )
    if peer is None:
        yield Row(work, f"{1000 * ours:.3g} ms", "set ARMLOOP_CROCODDYL_PYTHON")
        return
    np.testing.assert_allclose(plan.cost, peer["cost"], rtol=1e-6)
    yield versus(f"{work}, to cost {plan.cost:.6g}", ours, f"Crocoddyl {peer['version']} FDDP", peer["seconds"])


def measure():
    iiwa, pendulum = Reach("iiwa14", [0, 0.5, 0, -1.2, 0, 0.8, 0], [0.3, 0.4, 0.6]), Reach("pendulum")
    for reach in (iiwa, Reach("openarm"), Reach("so101")):
        yield from rollouts(reach, 1024, 50, ["float64", "float32"])
        yield from mppi(reach)
        yield from ilqr(reach)
    yield from rollouts(iiwa, 1, 20, ["float64"])
    yield from rollouts(pendulum, 1, 20, ["float64"])
    yield from ilqr(iiwa, 20)
    yield from ilqr(iiwa, 2000)
    yield from ilqr(pendulum)
