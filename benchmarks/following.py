"""`follow`: its error beside LeRobot's own follower, random streams with bad goals, and the seams of a slow policy.

`python -m benchmarks.following STREAMS FIRST_SEED [ARM]` runs only the random streams.
"""

import logging
import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import armloop
from armloop.dynamics.servo_motors import TICK
from armloop.hw.joints import load_calibration
from armloop.launch import emulate

from .harness import Row, run_peer

RATE, STREAMS = 30, 10
AMPLITUDES = np.array([0.5, -0.3, 0.35, -0.4, 0.45])  # rad; with these signs the gripper stays off the table
STILL, SINE, RESTING = 2.0, 9.0, 2.0  # s of each part of the comparison
PLAIN = str(Path(__file__).parents[1] / "integrations/lerobot_robot_armloop/lerobot_robot_armloop/plain.py")
STEPPED = {"emulator.clock": "stepped"}
WORLD = {"world.mass_scale": 1.1, "world.friction": 0.02}


def sine(arm, times):
    """Each joint swings about home with a period of 3 s, after a wait and before another."""
    phase = 2 * np.pi / 3 * np.clip(np.asarray(times) - STILL, 0, SINE)
    return arm.home + np.sin(phase)[..., None] * AMPLITUDES


def tool_errors(arm, readings):
    """Return the tool's root-mean-square distance from its goal (m) in motion, and in the last half second."""
    times, q = readings[:, 0], readings[:, 1:]
    squared = np.sum((arm.tool_position(q) - arm.tool_position(sine(arm, times))) ** 2, axis=1)
    return [
        np.sqrt(squared[part].mean()) for part in ((times > STILL) & (times < STILL + SINE), times > times[-1] - 0.5)
    ]


def beside_lerobot(folder):
    """Both read the encoders and then send a goal, 30 times a second on the wall clock, through the emulator's port."""
    arm, duration = armloop.load_arm("so101"), STILL + SINE + RESTING
    goals, readings = sine(arm, np.arange(duration * RATE) / RATE), []
    start = {"emulator.start": dict(zip(arm.joints, arm.home.tolist(), strict=True))}
    with (
        emulate("so101", set=start) as rig,
        armloop.connect("so101", rig.port, calibration=rig.calibration, out=folder / "sine.mcap") as robot,
    ):
        robot.move_joints({"shoulder_pan": 0.2})  # a first move is slow, until it has shown the calibration to be sound
        robot.move_joints(arm.home)
        began = time.monotonic()
        while (now := time.monotonic() - began) < duration:
            row = int(now * RATE)
            readings.append([now, *robot.state.q])
            robot.follow(goals[row])
            time.sleep(max((row + 1) / RATE - time.monotonic() + began, 0))
    assert armloop.replay(robot.trial).identical
    ours, theirs = tool_errors(arm, np.array(readings)), None
    with emulate("so101", set=start) as rig:
        joints = load_calibration(rig.calibration).joints
        zero, sign = np.array([(joints[name].zero, joints[name].sign) for name in arm.joints]).T
        request = {"port": rig.port, "rate": RATE, "goals": ((zero + sign * goals) / TICK).tolist()}
        request["offsets"] = {name: joint.settings["homing_offset"] for name, joint in joints.items()}
        if counts := run_peer("ARMLOOP_LEROBOT_PYTHON", "lerobot_follower.py", request):
            times, q = np.array(counts)[:, 0], sign * (np.array(counts)[:, 1:] * TICK - zero)
            theirs = tool_errors(arm, np.column_stack([times, q]))
            plain = runpy.run_path(PLAIN)["PlainArm"](arm, arm.home, 0.0)
            modelled = np.array([plain.follow(goals[int(now * RATE)], now) for now in times])
            apart = np.linalg.norm(arm.tool_position(modelled) - arm.tool_position(q), axis=1)[times > STILL]
            yield Row(
                "the plug-in's model of LeRobot's arm, from that arm", f"{1000 * np.sqrt(np.mean(apart**2)):.1f} mm"
            )
    for index, when in enumerate(["in motion", "at rest"]):
        peer = (
            (f"LeRobot: {1000 * theirs[index]:.1f} mm", f"{theirs[index] / ours[index]:.1f}×") if theirs else ("", "")
        )
        yield Row(f"the tool's error {when}, SO-101, 30 Hz goals", f"{1000 * ours[index]:.1f} mm", *peer)


def in_the_table(arm, random):
    """Return a pose that puts the tool up to 10 cm below the table's top."""
    for _ in range(10_000):
        pose = random.uniform(np.maximum(arm.limits.low, -np.pi), np.minimum(arm.limits.high, np.pi))
        if -0.1 < arm.tool_position(pose)[2] < 0:
            return pose
    raise SystemExit(f"{arm.name} hardly reaches the table. Choose another arm.")


def random_stream(robot, random, seconds=8.0):
    """Stream goals that go wrong in a new way every second. Return how many bad ones went unnamed, of how many."""
    arm, end, unnamed, bad = robot.arm, robot.state.time + seconds, 0, 0
    low, high = np.maximum(arm.limits.low, -np.pi), np.minimum(arm.limits.high, np.pi)
    period, center = 1 / random.choice([5, 15, 30, 30, 60, 200]), arm.home
    while robot.state.time < end:
        kind = random.choice(["smooth", "jump", "noise", "gap", "nan", "degrees", "table", "table", "lowering"])
        began, length, noise = robot.state.time, random.uniform(0.3, 1.8), random.uniform(0, 0.1) * (kind == "noise")
        amplitude, omega = random.uniform(-0.5, 0.5, arm.n), random.uniform(1, 6)
        start, center = center, random.uniform(low, high) if kind == "jump" else center
        center = in_the_table(arm, random) if kind in ("table", "lowering") else center
        while (spent := robot.state.time - began) < length:
            goal = np.clip(center + amplitude * np.sin(omega * spent) + noise * random.normal(size=arm.n), low, high)
            goal = {
                "nan": np.where(np.arange(arm.n) == random.integers(arm.n), np.nan, goal),
                "degrees": np.degrees(goal),
                "table": center,
                "lowering": start + (center - start) * spent / length,
            }.get(kind, goal)
            if kind != "gap":
                try:
                    remark = robot.follow(goal, grip=random.uniform() if arm.gripper and kind == "jump" else None)
                except armloop.InputError as error:
                    remark = str(error)
                word = {"nan": "NaN", "degrees": "degrees", "table": "touches"}.get(kind)
                bad, unnamed = bad + bool(word), unnamed + bool(word and word not in (remark or ""))
            robot.wait(max(period * random.uniform(0.4, 1.6), robot.dt))
    robot.wait(1.5)
    return unnamed, bad


def random_streams(folder, count, first=0, name="so101"):
    """On the stepped emulator if the arm has a bus, in a world unlike the model. Every fourth is replayed."""
    arm, totals = armloop.load_arm(name), np.zeros(7, int)
    start = {"emulator.start": dict(zip(arm.joints, arm.home.tolist(), strict=True))}
    how = {"emulate": True, "set": WORLD | STEPPED | start} if arm.robot.spec.bus else {"set": WORLD}
    logging.getLogger("armloop").setLevel(logging.ERROR)
    for seed in range(first, first + count):
        unnamed = bad = 0
        with armloop.connect(name, out=folder / f"{seed}.mcap", **how) as robot:
            try:
                unnamed, bad = random_stream(robot, np.random.default_rng(seed))
            except armloop.Fault as fault:
                print(f"seed {seed}: {fault}", file=sys.stderr)
        trial = robot.trial
        q, touched = trial.signals.get("true_q", trial.q), bool(trial.signals["contact_force"].any())
        speeds = np.abs(q[5:] - q[:-5]) / (5 * robot.dt)
        passed = bool(((q < arm.limits.low) | (q > arm.limits.high)).any() or (speeds > arm.limits.speed).any())
        differs = seed % 4 == 0 and not armloop.replay(trial).identical
        found = [touched, passed, trial.outcome != "completed", differs, unnamed]
        if any(found):
            print(f"seed {seed}: {found}", file=sys.stderr)
        totals += [*found, bad, trial.summary["interventions"] > 0]
        Path(trial.path).unlink()
    for what, total in zip(
        ["a contact", "a limit passed", "a safety stop", "a replay that differs"], totals, strict=False
    ):
        yield Row(f"of {count} random streams on {name}, those with {what}", str(total))
    yield Row("those in which the safety layer had to step in", str(totals[6]))
    yield Row(f"of their {totals[5]:,} bad goals, those not named", str(totals[4]))


def chunked_policy(robot, random, disagreement, seconds=12.0):
    """Follow a policy that takes 50 to 200 ms for half a second of goals. Return the times at which chunks arrived.

    Pan and lift go round an ellipse, so the arm has no cause to slow down. Each chunk is off by a `disagreement` (rad).
    """
    began, seams = robot.state.time, []
    while (seen := robot.state.time) < began + seconds:
        phase = 2 * np.pi / 3 * (seen - began + np.arange(16) / RATE)
        chunk = np.tile(robot.arm.home + disagreement * random.normal(size=robot.arm.n), (16, 1))
        chunk[:, :2] += 0.3 * np.column_stack([np.sin(phase), np.cos(phase) - 1])
        robot.wait(random.uniform(0.05, 0.2))
        robot.follow(chunk, dt=1 / RATE, start=seen)
        seams.append(robot.state.time)
    return np.array(seams)


def seams(folder):
    for disagreement in (0.0, 0.02):
        out, settings = folder / f"chunks {disagreement}.mcap", STEPPED | WORLD
        with armloop.connect("so101", emulate=True, set=settings, out=out) as robot:
            robot.move_joints(robot.arm.home)
            times = chunked_policy(robot, np.random.default_rng(7), disagreement)
        trial, times, meant = robot.trial, times[times > times[0] + 1], 0.3 * 2 * np.pi / 3
        q, during = trial.signals["true_q"][:, :2], (trial.time[3:] > times[0]) & (trial.time[3:] < times[-1])
        speeds = (np.linalg.norm(q[3:] - q[:-3], axis=1) / (3 * robot.dt))[during] / meant
        after = np.searchsorted(trial.time[3:][during], times[1:-2])
        jumps = np.abs(speeds[after[:, None] + np.arange(1, 6)] - speeds[after, None])
        what = f"at {len(times)} seams, chunks that disagree by {disagreement:g} rad"
        yield Row(f"speed as a share of the policy's, {what}", f"{speeds.min():.2f} to {speeds.max():.2f}")
        anywhere = f"anywhere: {np.abs(speeds[5:] - speeds[:-5]).max():.2f}"
        yield Row("its greatest change in the 50 ms after one", f"{jumps.max():.2f}", anywhere)


def measure():
    with tempfile.TemporaryDirectory() as name:
        yield from beside_lerobot(Path(name))
        yield from seams(Path(name))
        yield from random_streams(Path(name), STREAMS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for row in random_streams(Path(name), int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]):
            print(f"{row.work}: {row.ours}")
