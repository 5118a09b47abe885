"""Throws from fingers, learning one on the default arm, and what `armloop train` makes.

Each throw is learned once, and then run in worlds that it was not checked against: the grasp is 3 mm off in a random
direction across the pads, their friction is 30% off and their speed 20%, either way. `python -m benchmarks.throwing`
is that campaign in full, with the Panda if a folder `shared` beside the checkout has it, and lists each throw.

PI² runs the same updates from the same guess, on one core, with two sources of rollouts. The peer takes the heavy
arm through `mujoco.rollout` at the same 10 ms step, with constraints off and only as far as the release. It gets its
feed-forward torque and its costs from our kernels. Both results are then scored by the compiled rollouts.

Learning a whole throw counts loading the arm and all rehearsals, with the kernels already on disk.
Misses are measured in MuJoCo on seeded targets that the table was not trained on, and the policy's cost on seeded
starts. A tick is the loop's own work.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import mujoco
import numpy as np
from mujoco import rollout

from armloop.common.errors import InputError
from armloop.controllers.kinds import Pi2Options
from armloop.controllers.solvers.pi2.primitives import accelerations_of
from armloop.controllers.throw.rehearsal import ThrowController
from armloop.controllers.throw.robust import MASSES
from armloop.controllers.throw.search import SHAPES, ThrowSearch
from armloop.dynamics import load_arm
from armloop.launch import run, train
from armloop.launch.assembly import assemble
from armloop.launch.running import request
from armloop.sim import WorldSpec, physics
from armloop.sim.world import true_robot
from armloop.tasks.throw.task import RELEASE, Throw

from .harness import Row, duration, versus

UPDATES = 200
PANDA = Path(__file__).parents[2] / "shared" / "models" / "panda"
RANGES = {"openarm": (0.9, 1.5), "so101": (0.5, 0.85)}  # m from the origin


def learned(arm, target, seed=0):
    """Return a function that runs one learned throw in a `world`, the task, and the CPU seconds that learning took."""
    began = time.process_time()
    parts = assemble(request("throw", arm=arm, seed=seed, set={"task.target": list(target)}))
    seconds = time.process_time() - began

    def throw(**world):
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "trial.mcap")
            trial = run("throw", task=parts.task, controller=parts.controller, set={"world": world}, out=out)
            return trial.metrics | {"interventions": trial.summary["interventions"]}

    return throw, parts.task, seconds


def random_world(task, random):
    angle, (friction, speed) = random.uniform(0, 2 * np.pi), 1 + random.choice([-1, 1], 2) * [0.3, 0.2]
    offset = 0.003 * np.array([np.cos(angle), np.sin(angle)]) @ task.grasp.across
    return {"grasp_offset": offset.tolist(), "grip_friction": float(friction), "grip_speed": float(speed)}


def finer(throw):
    """Return how far the landing moves, m, when MuJoCo's step is a tenth."""
    usual = throw()["landing"]
    with patch.object(physics, "MAX_STEP", physics.MAX_STEP / 10):
        return float(np.linalg.norm(np.subtract(throw()["landing"], usual)))


def scatter(arm, seeds, worlds=6, show=lambda line: None):
    """Yield the rows for throws to one random target for each seed."""
    nearest, farthest = RANGES[arm]
    misses, ratios, steps, seconds, strikes, interventions, refused = [], [], [], [], 0, 0, 0
    for seed in seeds:
        random = np.random.default_rng(seed)
        distance, angle = random.uniform(nearest, farthest), random.uniform(-0.35, 0.35)
        target = (distance * np.array([np.cos(angle), np.sin(angle)])).round(2).tolist()
        try:
            throw, task, took = learned(arm, target, seed)
        except InputError as error:
            refused += 1
            show(f"{arm} {seed} {target}: {error}")
            continue
        results = [throw(**random_world(task, random)) for _ in range(worlds)]
        own = np.array([np.inf if each["miss_m"] is None else each["miss_m"] for each in results])
        misses, seconds = [*misses, *own], [*seconds, took]
        ratios.append(results[0]["scatter_m"] / np.sqrt(np.mean(own**2)))
        strikes += sum(each["strikes"] > 0 for each in results)
        interventions += sum(each["interventions"] + each["collisions"] > 0 for each in results)
        steps += [finer(throw)] if len(steps) < 1 + len(seeds) // 3 else []
        found = f"scatter_m {1000 * results[0]['scatter_m']:.1f}, misses {(1000 * own).round(1).tolist()} mm"
        show(f"{arm} {seed} {target}: {took:.1f} s, {found}; struck so far {strikes}")
    work = f"{arm}: {len(misses)} throws from fingers, {nearest:g} to {farthest:g} m"
    figures = f"{1000 * np.sqrt(np.mean(np.square(misses))):.1f} mm, {1000 * max(misses):.1f} mm"
    yield Row(f"{work}; miss, RMS and worst", figures)
    yield Row(f"{work}; struck, interventions, refused", f"{strikes}, {interventions}, {refused}")
    yield Row(f"{work}; scatter_m over each one's RMS", f"{min(ratios):.2f} to {max(ratios):.2f}")
    yield Row(f"{arm}: a landing at a tenth of the step, worst of {len(steps)}", f"{1000 * max(steps):.2f} mm")
    yield Row(f"{arm}: load it and learn a throw, median CPU time", duration(float(np.median(seconds))))


def panda(file, seeds, show=lambda line: None):
    """Return the row for the Panda's throws to 1.5 m."""
    misses = []
    for seed in seeds:
        try:
            throw, _, took = learned(PANDA / file, [1.5, 0], seed)
        except InputError as error:
            show(f"{file} {seed}: {error}")
            continue
        result = throw()
        misses += [result["miss_m"]] if result["reached"] and not result["interventions"] else []
        show(f"{file} {seed}: {took:.1f} s, " + ", ".join(f"{key} {result[key]}" for key in ("miss_m", "scatter_m")))
    worst = f", within {1000 * max(misses):.1f} mm" if misses else ""
    return Row(f"{file}: throws to 1.5 m, of {len(seeds)} seeds", f"{len(misses)}{worst}")


class OnMujoco:
    """Stands in for the search's PrimitiveCost."""

    def __init__(self, task, masses):
        self.task, self.rest = task, ThrowSearch(task, Pi2Options(masses=0)).cost_of
        self.primitive, self.torque = self.rest.primitive, ThrowController(task.arm, task, task.dt).torque
        self.model = true_robot(task.arm.robot, WorldSpec(mass_scale=1 + masses, payload=task.ball.mass)).model
        self.model.opt.timestep = task.step
        self.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
        self.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        self.model.actuator_biasprm[:, 1:3] = -np.column_stack([task.arm.actuators.kp, task.arm.actuators.kd])
        self.data = mujoco.MjData(self.model)

    def __call__(self, samples, *_):
        task, gains, n, h = self.task, self.task.arm.actuators, self.task.arm.n, self.task.step
        shapes = SHAPES[: RELEASE + 1]
        q, a = task.start + shapes @ samples.mT, accelerations_of(shapes, h) @ samples.mT
        v = np.diff(q, axis=1, prepend=q[:, :1]) / h
        controls = self.torque(q[:, :-1], v[:, :-1], a, h, task.ball.mass) + gains.kp * q[:, :-1] + gains.kd * v[:, 1:]
        ends = rollout.rollout(self.model, self.data, np.r_[0, task.start, np.zeros(n)], controls)[0][:, -1, 1:]
        heavy, planned = (task.landing(x - w * h / 2, w) for x, w in (np.hsplit(ends, 2), (q[:, -1], v[:, -1])))
        return self.rest(samples) + MASSES * np.linalg.norm(heavy - planned, axis=1, keepdims=True) / task.arm.size


def _against_mujoco():
    task, options = Throw(load_arm(), 0.004), Pi2Options()
    ours, theirs = ThrowSearch(task, options), ThrowSearch(task, options)
    theirs.cost_of, guess = OnMujoco(task, options.masses), ours.guesses(1, 0)[0]
    found = {}

    def learn(search):
        began = time.process_time()
        weights = search.improve(guess, UPDATES, 0.03, 0).weights
        found[search] = ours.cost_of(weights[None]).item()
        return time.process_time() - began

    theirs.improve(guess, 1, 0.03, 0)
    times = [(learn(ours), learn(theirs)) for _ in range(2)]
    work = f"PI², {UPDATES * (options.samples + 1):,} throws, to a cost of {found[ours]:.4f} (peer {found[theirs]:.4f})"
    return versus(work, min(t[0] for t in times), "the same on mujoco.rollout", min(t[1] for t in times))


def measure():
    yield _against_mujoco()
    yield from scatter("openarm", range(2), worlds=4)
    with tempfile.TemporaryDirectory() as folder:
        names, random = (Path(folder, f"{count}.mcap") for count in range(1000)), np.random.default_rng(7)
        table = train("throw", out=Path(folder, "table.npz"))
        yield Row("Train the table of throws", duration(table.seconds))
        misses = [
            run("throw", policy=table.policy, set={"task.target": target}, out=next(names)).metrics["miss_m"]
            for target in random.uniform([0.9, -0.4], [1.5, 0.4], (10, 2))
        ]
        figures = f"{1000 * np.median(misses):.2f} mm, {1000 * max(misses):.2f} mm"
        yield Row("The table's miss in MuJoCo: median, worst", figures)

        policy, ratios, ticks = train("reach", out=Path(folder, "reach.npz")).policy, [], []
        for start in load_arm().home + random.uniform(-0.3, 0.3, (5, 7)):
            settings = {"task.start": start, "rate": 1000}
            ours, teacher = (run("reach", policy=file, set=settings, out=next(names)) for file in (policy, None))
            ratios.append(ours.metrics["cost"] / teacher.metrics["cost"])
            ticks.append(ours.summary["tick_us"]["p50"])
        yield Row("Distilled reach: worst cost over iLQR's", f"{max(ratios):.3f}")
        yield Row("Distilled reach: a tick at 1 kHz", duration(min(ticks) * 1e-6))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", default=[*RANGES, *["panda.yaml", "panda.xml"] * PANDA.exists()])
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    chosen = range(given.first_seed, given.first_seed + given.count)

    def say(line):
        print(line, flush=True)

    for name in given.arms:
        for row in scatter(name, chosen, show=say) if name in RANGES else [panda(name, chosen, say)]:
            say(f"{row.work}: {row.ours}")
