"""Pushes in every direction, in a world that differs from the model; and the rollouts that find them.

`python -m benchmarks.pushing ARM CASES FIRST_SEED` runs more cases than the table's.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import mujoco.rollout
import numpy as np

import armloop
from armloop.controllers.push import PushController
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.runtime.interface import resting_state
from armloop.tasks.push import SPEED, STEP, Push
from benchmarks.harness import Row, duration, versus

WAY = 0.15
# The middle of each push, the table's height and the cube's edge; m.
PLACES = {"so101": (0.22, 0.0, 0.0, 0.03), "openarm": (0.27, -0.12, 0.25, 0.04), "iiwa14": (0.55, 0.0, 0.0, 0.05)}


def case(arm: str, seed: int) -> dict[str, Any]:
    """Return the settings of a push in a random direction, with the cube at a random yaw."""
    (x, y, height, edge), (heading, yaw) = PLACES[arm], np.random.default_rng(seed).uniform(-np.pi, np.pi, 2)
    half = WAY / 2 * np.array([np.cos(heading), np.sin(heading)])
    cube = {"center": [x - half[0], y - half[1], height + edge / 2], "size": [edge] * 3, "orientation": [0, 0, yaw]}
    table = [{"center": [x + 0.05, y, height - 0.01], "size": [0.45, 0.4, 0.02]}] if height else []
    return {
        "scene.objects": {"cube": cube},
        "scene.obstacles": table,
        "task.to": [x + half[0], y + half[1]],
        "world.mass_scale": 1.1,
        "world.delay": 0.004,
    }


def campaign(arm: str, cases: int, first: int = 1000) -> Row:
    errors, arrivals = [], []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + cases):
            try:
                trial = armloop.run("push", arm=arm, seed=seed, set=case(arm, seed), out=Path(folder) / f"{seed}.mcap")
            except armloop.InputError as error:
                print(seed, error, file=sys.stderr)
                errors.append(np.inf)
                continue
            metrics = trial.metrics
            errors.append(metrics["error_m"])
            arrivals += [metrics["arrival_s"]] * metrics["reached"]
            if not metrics["reached"]:
                print(seed, metrics, trial.summary["reason"], file=sys.stderr)
    figures = f"median error {1000 * np.median(errors):.1f} mm, arrival {np.median(arrivals or [np.nan]):.1f} s"
    return Row(f"{arm}: pushes of 15 cm within 1 cm", f"{len(arrivals)} of {cases}; {figures}")


def on_a_tip(edge: float, radius: float, friction: float, step: float) -> mujoco.MjModel:
    """Return MuJoCo's model of the same contacts alone: a cube on a plane, and a ball whose velocity is the control."""
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco><option timestep="{step}" cone="elliptic" impratio="10" integrator="implicitfast"/>
      <default><geom friction="{friction}"/></default>
      <worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 {edge / 4}">
          <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
          <geom type="sphere" size="{radius}" mass="1" contype="2" conaffinity="0"/></body>
        <body pos="0 0 {edge / 2}"><freejoint/><geom type="box" size="{f"{edge / 2} " * 3}" conaffinity="3"/></body>
      </worldbody>
      <actuator><velocity joint="x" kv="500"/><velocity joint="y" kv="500"/></actuator>
    </mujoco>""")


def _cpu(job: Any, rounds: int = 5) -> float:
    job()
    times = []
    for _ in range(rounds):
        began = time.process_time()
        job()
        times.append(time.process_time() - began)
    return min(times)


def speeds() -> Iterator[Row]:
    settings, steps = case("so101", 0), 70
    arm = armloop.load_arm("so101", {"objects": settings["scene.objects"]})
    task = Push(arm, 0.01, to=settings["task.to"])
    radius = 0.01
    problem = task.pushing.window(0, steps).with_parameters(outline=[radius, 0, 0, 0, 0, 0, 0])
    controls = np.random.default_rng(0).normal([SPEED / 2, 0], SPEED / 4, (1024, steps, 2)).astype(np.float32)
    rollouts, table, start = Rollouts(problem, dtype=np.float32), problem.table(), -0.016 - radius
    ours = _cpu(lambda: rollouts.run(table, [start, 0, 0, 0, 0, 0, 0], controls)) / len(controls)
    model = on_a_tip(0.03, radius, 0.8, 0.004)
    data, repeats = mujoco.MjData(model), round(STEP / model.opt.timestep)
    state, long = np.r_[0.0, start, model.qpos0[1:], np.zeros(model.nv)], controls[:8].repeat(repeats, 1).astype(float)
    theirs = _cpu(lambda: mujoco.rollout.rollout(model, data, state, long), 3) / len(long)
    yield versus("a rollout of 2.8 s of pushing", ours, "mujoco.rollout, 4 ms steps", theirs)
    yield versus("one step of that", ours / steps, "mujoco.rollout", theirs / steps / repeats)
    controller, x = PushController(arm, task, 0.01), task.approach.states[-1]
    controller.reset(resting_state(arm, task.start))
    planner = controller.planner
    plan = _cpu(lambda: planner.replan(task.approach.duration, x))
    yield Row("a plan on so101, on one core", duration(plan))


def measure() -> Iterator[Row]:
    yield from speeds()
    yield campaign("so101", 6)


if __name__ == "__main__":
    print(campaign(sys.argv[1], *map(int, sys.argv[2:])))
