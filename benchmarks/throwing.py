"""Learning a throw on the default arm, and what `armloop train` makes.

PI² runs the same updates from the same guess, on one core, with two sources of rollouts. The peer takes the heavy
arm through `mujoco.rollout` at the same 10 ms step, with constraints off and only as far as the release. It gets its
feed-forward torque and its costs from our kernels. Both results are then scored by the compiled rollouts.

Learning a whole throw counts `reset`, with the kernels already on disk. Misses are measured in MuJoCo on seeded
targets that the table was not trained on, and the policy's cost on seeded starts. A tick is the loop's own work.
"""

import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np
from mujoco import rollout

from armloop.controllers.kinds import Pi2Options
from armloop.controllers.solvers.pi2.primitives import accelerations_of
from armloop.controllers.throw.rehearsal import ThrowController
from armloop.controllers.throw.search import MASSES, SHAPES, ThrowSearch
from armloop.dynamics import load_arm
from armloop.launch import run, train
from armloop.launch.assembly import assemble
from armloop.launch.running import request
from armloop.runtime.interface import resting_state
from armloop.sim import WorldSpec
from armloop.sim.world import true_robot
from armloop.tasks.throw.task import RELEASE, Throw

from .harness import Row, duration, fastest, versus

UPDATES = 200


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
    times = [(learn(ours), learn(ours), learn(theirs)) for _ in range(2)]
    work = f"PI², {UPDATES * (options.samples + 1):,} throws, to a cost of {found[ours]:.4f} (peer {found[theirs]:.4f})"
    return versus(work, np.min(np.array(times)[:, :2]), "the same on mujoco.rollout", min(t[2] for t in times), 40)


def measure():
    yield _against_mujoco()

    def learn():
        parts = assemble(request("throw"))
        parts.controller.reset(resting_state(parts.arm, parts.task.start))

    yield Row("Load the arm and learn a throw", duration(fastest(learn, rounds=2)[0]), target="about 2 s")
    with tempfile.TemporaryDirectory() as folder:
        names, random = (Path(folder, f"{count}.mcap") for count in range(1000)), np.random.default_rng(7)
        table = train("throw", out=Path(folder, "table.npz"))
        yield Row("Train the table of throws", duration(table.seconds), target="120 s")
        misses = [
            run("throw", policy=table.policy, set={"task.target": target}, out=next(names)).metrics["miss_m"]
            for target in random.uniform([0.9, -0.4], [1.5, 0.4], (10, 2))
        ]
        figures = f"{1000 * np.median(misses):.2f} mm, {1000 * max(misses):.2f} mm"
        yield Row("The table's miss in MuJoCo: median, worst", figures, target="5 mm, 15 mm")

        policy, ratios, ticks = train("reach", out=Path(folder, "reach.npz")).policy, [], []
        for start in load_arm().home + random.uniform(-0.3, 0.3, (5, 7)):
            settings = {"task.start": start, "rate": 1000}
            ours, teacher = (run("reach", policy=file, set=settings, out=next(names)) for file in (policy, None))
            ratios.append(ours.metrics["cost"] / teacher.metrics["cost"])
            ticks.append(ours.summary["tick_us"]["p50"])
        yield Row("Distilled reach: worst cost over iLQR's", f"{max(ratios):.3f}", target="1.1")
        yield Row("Distilled reach: a tick at 1 kHz", duration(min(ticks) * 1e-6), target="50 µs")
