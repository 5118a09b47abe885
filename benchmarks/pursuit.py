"""`mpc` after a target at up to 0.3 m/s, while a ball 10 cm across flies through where the arm would be.

A script streams the target by `follow` at 50 Hz, and the ball by `set_obstacles` at 25 Hz. The world's links are 10%
heavier than the model's, and the hand carries 0.5 kg. The ball crosses the elbow, so that the tool can keep to its
target; or it crosses the target itself, so that the tool must give way. Without the ball, the arm would touch it.
The Panda needs the folder `shared` beside the checkout. `python -m benchmarks.pursuit 10` runs ten seeds.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import mujoco
import numpy as np

import armloop
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning.collision import CollisionChecker
from armloop.runtime.tick import Intervention

from .harness import Row

PANDA = Path(__file__).resolve().parents[2] / "shared/models/panda/panda.yaml"
# Poses in which the elbow has room to swing; the Panda's is its maker's usual one.
STARTS = {"openarm": [0.1, -1.0, 0, 1.8, 0, 0, 0], "panda": [0, -0.785, 0, -2.356, 0, 1.571, 0.785]}
WORLD = {"world.mass_scale": 1.1, "world.payload": 0.5}
SPEED, RADIUS, BALL = 0.3, 0.1, 0.05  # m/s of the target and of the ball; m of the target's circle and of the ball
SECONDS, CROSSING, STEP = 5.0, 2.5, 0.02


def circle(start, random):
    """Return the target at each step: from `start`, round a circle in some plane, gathering speed for 1 s."""
    ramp = np.minimum(np.arange(round(SECONDS / STEP)) * STEP, 1.0)
    angles = np.cumsum(ramp**2 * (3 - 2 * ramp)) * STEP * SPEED / RADIUS
    turn = random.uniform(0, 2 * np.pi)
    first, second = np.array([[0, np.cos(turn), np.sin(turn)], [0, -np.sin(turn), np.cos(turn)]])
    return start + RADIUS * (np.outer(np.sin(angles), first) + np.outer(1 - np.cos(angles), second) / 2)


def crossing(arm, q, part, random):
    """Return where the ball is at the crossing, and its velocity, for an arm that would then be at `q`."""
    model, data = arm.robot.model, mujoco.MjData(arm.robot.model)
    arm.robot.place(data, q)
    mujoco.mj_kinematics(model, data)
    anchors = model.dof_jntid[arm.robot.dofs[[1, 3, 5]]]
    shoulder, elbow, wrist = data.xanchor[anchors]
    line = (wrist - shoulder) / np.linalg.norm(wrist - shoulder)
    outward = elbow - shoulder - (elbow - shoulder) @ line * line
    outward /= np.linalg.norm(outward)
    # The ball comes by on the side that leaves the elbow room to swing away.
    swing = np.linalg.svd(arm.jacobian(q))[2][-1]
    swings = [way for way in (swing, -swing) if ((q + way > arm.limits.low) & (q + way < arm.limits.high)).all()]
    arm.robot.place(data, q + 0.1 * random.choice(swings))
    mujoco.mj_kinematics(model, data)
    sideways = np.cross(line, outward)
    sideways *= np.sign(sideways @ (elbow - data.xanchor[anchors[1]]))
    if part == "tool":
        return arm.tool_position(q), SPEED * sideways
    return elbow + 0.03 * outward + random.uniform(0.03, 0.045) * sideways, -SPEED * line


def pursue(name, part, seed, out, controller="mpc", **connection):
    """Return the trial, the tool's distance from the target at each step, and whether the ball was in the arm's way."""
    random = np.random.default_rng(seed)
    with armloop.connect(name, set=WORLD, out=out, **connection) as robot:
        arm, errors, poses = robot.arm, [], [np.array(STARTS[Path(name).stem])]
        robot.move_joints(poses[0])
        targets = circle(arm.tool_position(poses[0]), random)
        for target in targets:
            poses.append(arm.ik(target, near=poses[-1]))
        pose = poses[round(CROSSING / STEP)]
        middle, velocity = crossing(arm, pose, part, random)
        robot.run("reach", controller=controller, set={"task.goal": poses[0], "task.duration": 7}, wait=False)
        for step, target in enumerate(targets):
            errors.append(np.linalg.norm(arm.tool_position(robot.state.q) - target))
            robot.follow(position=target)
            if step % 2 == 0:
                center = middle + velocity * (step * STEP - CROSSING)
                robot.set_obstacles([{"center": center.tolist(), "radius": BALL, "velocity": velocity.tolist()}])
            robot.wait(STEP)
    checker = CollisionChecker(arm)
    checker.set_obstacles([Obstacle(center=middle.tolist(), radius=BALL)])
    return robot.trial, np.array(errors), bool(checker.collision(pose))


def measure(seeds=range(2)):
    for name in ["openarm", *[PANDA] * PANDA.exists()]:
        for part in ("elbow", "tool"):
            worst, touched, guarded = [], 0, 0
            for seed in seeds:
                with tempfile.TemporaryDirectory() as folder:
                    out = Path(folder, "trial.mcap")
                    with contextlib.suppress(armloop.Fault):  # a hit stops the arm, and the trial shows it
                        _, errors, in_the_way = pursue(name, part, seed, out)
                        assert in_the_way
                        worst.append(errors.max())
                    trial = armloop.load_trial(out)
                    touched += bool(trial.signals["contact_force"].any())
                    guarded += bool((trial.interventions.astype(int) & Intervention.GUARD).any())
            runs = f"of {len(seeds)} runs {touched} touched, {guarded} braked, {len(seeds) - len(worst)} stopped"
            ours = f"worst error {1000 * max(worst, default=np.nan):.1f} mm; {runs}"
            yield Row(f"{Path(name).stem}, a ball at the {part}", ours)


if __name__ == "__main__":
    for row in measure(range(400, 400 + int(sys.argv[1]))):
        print(row.work, row.ours, sep=": ", flush=True)
