"""Random controllers that head for the floor, an obstacle or the arm itself, in a world that differs from the model.

`python -m benchmarks.guard FIRST COUNT [emulate]` prints each run from the seed FIRST on.
"""

import copy
import functools
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import mujoco
import numpy as np

from armloop import load_arm, run
from armloop.dynamics.contacts import ContactQuery
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning import CollisionChecker
from armloop.runtime import Command
from armloop.runtime.safety.guard import Guard
from armloop.runtime.tick import Intervention

from .harness import Row, duration

ARMS = "openarm", "so101", "iiwa14", "openmanipulator"
FIRST_SEED, RUNS = 3000, 200  # the guard's figures were chosen on seeds below this
SECONDS = 2.5


class Outcome(NamedTuple):
    """One run. `least` is the arm's least true distance from anything, m, and `acted` the share of guarded ticks."""

    arm: str
    style: str
    least: float
    acted: float
    reason: str | None


@functools.cache
def cluttered(name):
    """Return an arm with a turned box, a cylinder, a ball and a wedge round it, all clear of its home."""
    bare, random = load_arm(name), np.random.default_rng(0)
    size, checker, obstacles = bare.size, CollisionChecker(bare, 0.12), []
    wedge = (0.25 * size * np.eye(4, 3)).tolist()
    plate, post = {"size": [0.4 * size, 0.01, 0.3 * size]}, {"radius": 0.03 * size, "height": 0.5 * size}
    for shape in (plate, post, {"radius": 0.08 * size}, {"vertices": wedge}):
        while True:
            center = bare.tool_position(bare.home + random.normal(0, 0.8, bare.n))
            obstacle = {"center": center.tolist(), "orientation": random.uniform(-1, 1, 3).tolist(), **shape}
            checker.set_obstacles([Obstacle(**obstacle)])
            if not checker.is_near(bare.home, checker.bodies(["obstacle 1"])):
                break
        obstacles.append(obstacle)
    return load_arm(name, {"obstacles": obstacles})


def reckless(arm, random):
    """Return a controller's class that heads for one pose in collision after another, and how it does so."""
    checker, goals = CollisionChecker(arm), []
    while len(goals) < 2:
        goal = np.clip(arm.home + random.normal(0, 1.0, arm.n), arm.limits.low, arm.limits.high)
        goals += [goal] * (checker.clearance(goal) < -0.01 * arm.size)
    styles = ["ramp", "jump"] + ["torque"] * (arm.actuators.kind != "position")
    style, share = str(random.choice(styles)), 10 ** random.uniform(-0.7, 0)

    class Reckless:
        def __init__(self, arm, task, dt):
            self.dt = dt

        def reset(self, state):
            self.q = state.q.copy()

        def act(self, state):
            goal = goals[int(state.time > 0.6 * SECONDS)]
            if style == "torque":
                push = share * arm.limits.torque * np.tanh(5 * (goal - state.q) - 0.3 * state.v)
                return Command(torque=arm.holding_torque(state.q) + 0.5 * push)
            if style == "jump":
                return Command(q=goal)
            seconds = max(np.abs((goal - self.q) / arm.limits.speed).max() / share, self.dt)
            v = (goal - self.q) / seconds
            self.q = self.q + v * self.dt
            return Command(q=self.q, v=v)

    return Reckless, f"{style} at {share:.2f}"


def drive(seed, emulate=False):
    """Run one random controller, and return the Outcome."""
    names = [name for name in ARMS if name != "iiwa14" or not emulate]
    random, name = np.random.default_rng(seed), names[seed % len(names)]
    arm = cluttered(name)
    controller, style = reckless(arm, random)
    links = [arm.robot.model.body(arm.robot.model.dof_bodyid[dof]).name for dof in arm.robot.dofs]
    settings = {
        "task.duration": SECONDS,
        "task.target": arm.tool_position(arm.home).tolist(),
        "world.mass_scale": {link: random.uniform(0.8, 1.2) for link in links},
        "world.friction": dict(
            zip(arm.joints, (random.uniform(0, 0.02, arm.n) * arm.limits.torque).tolist(), strict=True)
        ),
        "world.payload": random.uniform(0, 0.25) * arm.rated_payload * int(random.integers(2)),
        "world.delay": random.uniform(0, 0.01),
    }
    settings |= {"emulator.clock": "stepped"} if emulate else {}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "trial.mcap" if emulate else None
        trial = run("reach", arm=arm, controller=controller, set=settings, emulate=emulate, out=out)
        poses, forces = trial.signals.get("true_q", trial.q), trial.signals["contact_force"]
        acted = (trial.interventions.astype(int) & Intervention.GUARD > 0).mean()
    model = copy.copy(arm.robot.model)
    model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)
    model.opt.o_margin, query = 0.05 * arm.size, ContactQuery(arm.robot, model)
    least = min((contact.distance for q in poses[::2] for contact in query.at(q)), default=np.inf)
    least = min(least, 0.0) if forces.any() else least
    return Outcome(name, style, least, float(acted), trial.summary["reason"])


def measure(runs=RUNS):
    times, passes = [], Guard._passes

    def timed(*arguments):
        began = time.perf_counter()
        if verdict := passes(*arguments):
            times.append(time.perf_counter() - began)
        return verdict

    with mock.patch.object(Guard, "_passes", timed):
        found = [drive(seed) for seed in range(FIRST_SEED, FIRST_SEED + runs)]
    yield Row(f"Of {runs} random controllers, those that touch", str(sum(each.least <= 0 for each in found)))
    for seed, each in enumerate(found, FIRST_SEED):
        if each.least <= 0:
            yield Row(f"Seed {seed}", str(each))
    yield Row("Those that the guard held back", str(sum(each.acted > 0 for each in found)))
    yield Row("Those that ended in a safety stop", str(sum(bool(each.reason) for each in found)))
    yield Row("The nearest that any came", f"{1000 * min(each.least for each in found):.1f} mm")
    median, most = map(duration, np.percentile(times, [50, 95]))
    yield Row("The guard's check of a command that passes, median and 95%", f"{median}, {most}")


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        print(seed, drive(seed, len(sys.argv) > 3), flush=True)
