"""Inverse kinematics, timing, and the wait for a move, on the iiwa.

ARMLOOP_MOTION_PYTHON names a Python with the peers of peers/motion.py. They get the same poses, limits and paths:
toppra the curve with every corner cut fully, even where that touches. It knows no jerk limit, and both it and Ruckig
use all of each speed limit. The peers' inverse kinematics starts from home, and returns the first solution.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import armloop
from armloop.dynamics.loading.fits import exported
from armloop.dynamics.robot import TOOL_SITE
from armloop.planning import Planner
from armloop.planning.curves import Curve

from .harness import Row, duration, run_peer, versus

POSES, MOVES, PATHS, TOLERANCE = 200, 40, 40, 1e-5
LIMITS = {f"joint{j}": {"acceleration": 10, "jerk": 500} for j in range(1, 8)}
POSTS = [{"center": [0.55 * np.cos(a), 0.55 * np.sin(a), 0.4], "size": [0.1, 0.1, 0.8]} for a in (0.9, -0.9, 2.4, -2.4)]


def least_time(job, *arguments):
    """Return the result, and the least of three times, as each peer gets, in s."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        result = job(*arguments)
        times.append(time.perf_counter() - began)
    return result, min(times)


def ask(peers, **request):
    return run_peer("ARMLOOP_MOTION_PYTHON", "motion.py", request | {"peers": peers}) or {}


def as_urdf(arm):
    """Return the kinematics of a serial arm whose joints all turn."""

    def joint(name, parent, frame, kind, more=""):
        xyz, rpy = (" ".join(map(str, each)) for each in (frame.origin, euler_angles(frame.rotation)))
        ends = f'<parent link="link{parent}"/><child link="{name}"/><origin xyz="{xyz}" rpy="{rpy}"/>'
        return f'<link name="{name}"/><joint name="to_{name}" type="{kind}">{ends}{more}</joint>'

    limit = '<axis xyz="0 0 1"/><limit lower="{}" upper="{}" effort="1" velocity="1"/>'
    links = [
        joint(f"link{j + 1}", j, link, "revolute", limit.format(arm.limits.low[j], arm.limits.high[j]))
        for j, link in enumerate(arm.tree.links)
    ]
    return (
        f'<robot name="arm"><link name="link0"/>{"".join(links)}{joint("tool", arm.n, arm.tree.tool, "fixed")}</robot>'
    )


def euler_angles(rotation):
    return Rotation.from_matrix(rotation).as_euler("xyz", suppress_warnings=True)


def inverse_kinematics():
    arm = armloop.load_arm("iiwa14")
    truth = np.random.default_rng(0).uniform(arm.limits.low, arm.limits.high, (POSES, arm.n))
    positions, rotations = arm.tool_position(truth), Rotation.from_matrix(arm.tool_rotation(truth))
    poses = list(zip(positions.tolist(), rotations.as_quat(scalar_first=True).tolist(), strict=True))
    files = {"mjcf": exported(arm.robot), "site": TOOL_SITE, "urdf": as_urdf(arm)}
    peers = ask(["mink", "TRAC-IK"], poses=poses, home=arm.home.tolist(), tolerance=TOLERANCE, **files)
    for what, near in (("", None), (", nearest to home", arm.home)):
        found, times = zip(*(least_time(arm.ik, *pose, near) for pose in poses), strict=True)
        found = np.array([np.full(arm.n, np.nan) if q is None else q for q in found])
        misses = np.abs(
            np.c_[
                arm.tool_position(found) - positions, (arm.tool_rotation(found) - rotations.as_matrix()).reshape(-1, 9)
            ]
        )
        work = f"`arm.ik`{what}: {(misses.max(axis=1) < TOLERANCE).sum()} of {POSES} poses solved, median"
        if not peers:
            yield Row(work, duration(np.median(times)))
        for name, rows in peers.items():
            solved, theirs = np.transpose(rows)
            yield versus(work, np.median(times), f"{name} ({solved.sum():.0f} solved)", np.median(theirs))


def compared(work, ours, name, peers):
    if name not in peers:
        return Row(work, duration(np.median(ours)))
    theirs = np.array(peers[name])[:, 0]
    ratios = f"{np.median(ours / theirs):.2f}× as long; at worst {np.max(ours / theirs):.2f}×"
    return Row(work, duration(np.median(ours)), f"{name}: {duration(np.median(theirs))}", ratios)


def timing():
    arm, random = armloop.load_arm("iiwa14", {"obstacles": POSTS}, limits=LIMITS), np.random.default_rng(0)
    planner, moves, paths = Planner(arm), [], []
    while len(moves) < MOVES or len(paths) < PATHS:
        path = planner.path(*random.uniform(*planner.envelope.inset(0.1), (2, arm.n)))
        if path is not None:
            (moves if len(path) == 2 else paths).append(path)
    moves, paths, envelope = moves[:MOVES], paths[:PATHS], planner.envelope
    curves = [Curve.rounded(path, envelope.unit, np.ones(len(path) - 2)) for path in paths]
    peers = ask(
        ["Ruckig", "toppra"],
        limits=[each.tolist() for each in (arm.limits.speed, envelope.acceleration, envelope.jerk)],
        moves=[path.tolist() for path in moves],
        curves=[[each.tolist() for each in (curve.places, curve.q, curve.slopes)] for curve in curves],
    )
    free = np.array([planner.trajectory(path, 1.0).duration for path in moves])
    yield compared("a free move at `speed=1` lasts", free, "Ruckig", peers)
    timed, times = zip(*(least_time(planner.trajectory, path, 1.0) for path in paths), strict=True)
    yield compared("a path between posts lasts", np.array([each.duration for each in timed]), "toppra", peers)
    peer = f"toppra: {duration(np.median(np.array(peers['toppra'])[:, 1]))}" if "toppra" in peers else ""
    ours = f"{duration(np.median(times))}; 95%: {duration(np.percentile(times, 95))}"
    yield Row("`Planner.trajectory` on those paths, with its sweeps", ours, peer)


def waiting(name, folder):
    """The median time from calling `move_to` until the move is in the loop's hands."""
    random, times = np.random.default_rng(0), {"": [], ", just after `set_obstacles`": []}
    with armloop.connect(name, out=folder / f"{name}.mcap") as robot:
        arm = robot.arm
        for _ in range(10):
            for when, spent in times.items():
                if when:
                    robot.set_obstacles([{"center": [-0.6, random.uniform(-0.1, 0.1), 0.3], "radius": 0.1}])
                goal = arm.tool_position(arm.home + random.uniform(-0.4, 0.4, arm.n))
                began = time.perf_counter()
                robot.move_to(goal, wait=False)
                robot.wait(robot.dt)
                spent.append(time.perf_counter() - began)
                robot.wait()
    for when, spent in times.items():
        ours = f"{duration(np.median(spent))}; the first: {duration(spent[0])}"
        yield Row(f"from `move_to` to the first command, {name}{when}", ours)


def measure():
    yield from inverse_kinematics()
    yield from timing()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("openarm", "iiwa14"):
            yield from waiting(name, Path(folder))
