"""A seeded campaign of faults through the stepped emulator, judged by its true values.

`python -m benchmarks.faults KIND FIRST COUNT` prints each run of one kind, from the seed FIRST on.
"""

import functools
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from armloop.common.errors import ArmloopError, Fault
from armloop.dynamics.arm import load_arm
from armloop.dynamics.scene_spec import Obstacle
from armloop.hw.emulator.spec import FaultSpec
from armloop.launch.deploy import Deployment
from armloop.launch.running import request
from armloop.planning.collision import CollisionChecker
from armloop.runtime.safety.stop import Stop
from armloop.tasks.reach import Reach
from armloop.trials.trial import Trial

from .harness import Row

ARMS = "openarm", "so101", "openmanipulator", "yam", "so100", "koch"
FIRST_SEED = 2000  # thresholds were tuned on seeds below this
RUNS = {"harmless": 240, "payload": 48, "contact": 156, "jam": 96}  # about half an hour of one core
TOOL_SPEED = 0.5  # m/s
JOBS = [
    ("reach", "lqr"),
    ("reach", "ilqr"),
    ("reach", "mpc"),
    ("track", "lqr"),
    ("throw", "ilqr"),
    ("reach", "mppi"),
    ("excite", "lqr"),
    ("via", "ilqr"),
    ("reach", "pi2"),
    ("swingup", "lqr"),
]

model = functools.cache(load_arm)


@dataclass(frozen=True)
class Outcome:
    """One run. Forces are in N, and `left` is the most at 1 s after the stop and at 5 s after the program's end.

    Attributes:
        reaction: Seconds from the first touch or the jam to the stop; None if either did not happen.
        torque_left: At a jammed joint, as a share of its limit.
        error: Of the tool at the end, m.
    """

    arm: str
    job: str
    reason: str | None
    peak_speed: float
    peak_force: float
    left: float
    reaction: float | None
    torque_left: float
    error: float
    payload: float
    weighed: float


def perform(arm, task="reach", controller="lqr", settings=None, keep=None, jam=None):
    """Run once, leave the arm to itself, and return the Outcome.

    Args:
        keep: A path for the trial.
        jam: A joint's index, and how far it goes (rad) before it is blocked.
    """
    robot, settings = model(arm), {"emulator.clock": "stepped", **(settings or {})}
    asked = request(task, arm=arm, controller=controller, set=settings)
    with tempfile.TemporaryDirectory() as folder, Deployment(asked.launch) as deployment:
        host = deployment.plant.host
        bench = host.link.emulator.bench
        jammed = [fault.joint for fault in asked.launch.emulator.faults if fault.kind == "block"]
        touched, start = [], bench.physics.q

        def watch(*_):  # at every step of the physics, since a light touch may come and go between two ticks
            physics = bench.physics
            if jam and not jammed and abs(physics.q - start)[jam[0]] > jam[1] and abs(physics.v[jam[0]]) > 0.2:
                jammed.append(robot.joints[jam[0]])
                bench.inject(FaultSpec(kind="block", joint=jammed[0]))
                touched.append(bench.time)
            elif physics.contact_force and not touched:
                touched.append(bench.time)

        stops, slow_down = [], Stop.__init__

        def note_stop(stop, *arguments, **options):
            stops.append(bench.time)
            slow_down(stop, *arguments, **options)

        if jam or asked.launch.world.obstacles:
            bench.physics.on_step = watch
        with mock.patch.object(Stop, "__init__", note_stop):
            trial = deployment.run(asked, keep or Path(folder) / "trial.mcap")
        whole, reports = trial.whole, []
        for seconds in (0.7, 4.3):  # the stop itself has lasted 0.3 s
            host.link.wait(host.link.now() + seconds)
            reports.append(host.order())
        limits = dict(zip(robot.joints, deployment.arm.limits.torque, strict=True))
        return Outcome(
            arm,
            f"{task}, {controller}",
            trial.summary["reason"],
            max(report["peak_speed"] for report in reports),
            max(report["peak_contact_force"] for report in reports),
            max(report["contact_force"] for report in reports),
            stops[-1] - touched[0] if touched and trial.summary["reason"] else None,
            max((abs(each["torques"][joint]) / limits[joint] for joint in jammed for each in reports), default=0),
            trial.summary["metrics"].get("error_m", np.nan),
            asked.launch.world.payload,
            float(whole.signals["payload"][-1, 0]),
        )


def mismatch(arm, random):
    """Return the settings of an arm that differs from its model in every harmless way at once."""
    robot = model(arm)
    bodies = robot.robot.model
    links = [bodies.body(bodies.dof_bodyid[dof]).name for dof in robot.robot.dofs]
    friction = random.uniform(0, 0.025, robot.n) * robot.limits.torque
    return {
        "world.mass_scale": {link: random.uniform(0.8, 1.2) for link in links},
        "world.friction": dict(zip(robot.joints, friction.tolist(), strict=True)),
        "world.payload": random.uniform(0, 0.25) * robot.rated_payload * int(random.integers(2)),
        "world.delay": random.uniform(0, 0.01),
        "emulator.lost": 0.01,
        "emulator.seed": int(random.integers(2**31)),
        "emulator.devices": {joint: {"strength": random.uniform(0.9, 1.1)} for joint in robot.joints},
    }


@functools.cache
def clear_run(arm, from_home):
    """Return the true poses of the default reach, with nothing in its way."""
    with tempfile.TemporaryDirectory() as folder:
        perform(arm, keep=(path := Path(folder) / "trial.mcap"))
        trial = Trial(path)
        return (trial if from_home else trial.whole).signals["true_q"]


def harmless(arm, seed, **options):
    task, controller = JOBS[seed // len(ARMS) % len(JOBS)]
    return perform(arm, task, controller, mismatch(arm, np.random.default_rng(seed)), **options)


def payload(_, seed, **options):
    """OpenArm's default reach, with up to 4 kg."""
    mass, controller = np.random.default_rng(seed).uniform(0.5, 4.0), ("lqr", "ilqr", "mpc")[seed % 3]
    return perform("openarm", "reach", controller, {"world.payload": mass}, **options)


def pace(arm, random):
    """Return settings for a reach from `rest`, or for a quicker one from `home`, whose tool passes up to 0.5 m/s."""
    robot, quick = model(arm), random.integers(2)
    if not quick:
        return {}
    start = dict(zip(robot.joints, robot.home.tolist(), strict=True))
    return {"emulator.start": start, "task.speed": random.uniform(0.4, 1.0) * speed_for(arm, TOOL_SPEED)}


@functools.cache
def speed_for(arm, tool_speed):
    """Return the greatest `task.speed` at which the tool of the default reach stays under `tool_speed`."""
    robot = model(arm)
    for share in np.geomspace(1, 0.02, 18):
        q, v = np.hsplit(Reach(robot, 0.01, speed=share).reference, 2)
        if np.linalg.norm(robot.tool_velocity(q, v), axis=1).max() <= tool_speed:
            break
    return share


def contact(arm, seed, **options):
    """A sphere that the controller does not know of, somewhere on the tool's way."""
    random = np.random.default_rng(seed)
    robot, settings = model(arm), pace(arm, random)
    poses, radius, checker = clear_run(arm, bool(settings)), 0.1 * robot.size, CollisionChecker(robot)
    path = robot.tool_position(poses)
    while True:
        point = random.choice(path[np.linalg.norm(path - path[0], axis=1) > 2.5 * radius])
        sphere = {"center": (point + random.uniform(-0.3, 0.3, 3) * radius).tolist(), "radius": radius}
        checker.set_obstacles([Obstacle(**sphere)])
        if not checker.is_near(poses[0], checker.bodies(["obstacle 1"])):  # no arm is found inside a sphere
            break
    return perform(arm, settings=mismatch(arm, random) | settings | {"world.obstacles": [sphere]}, **options)


def jam(arm, seed, **options):
    """A joint that jams somewhere on its way, at the first moment there that it turns at 0.2 rad/s or more."""
    random = np.random.default_rng(seed)
    settings = pace(arm, random)
    way = np.ptp(clear_run(arm, bool(settings)), axis=0)
    joint = random.choice(np.flatnonzero(way > 0.5 * way.max()))
    at = joint, random.uniform(0.05, 0.6) * way[joint]
    return perform(arm, settings=mismatch(arm, random) | settings, jam=at, **options)


KINDS = {"harmless": harmless, "payload": payload, "contact": contact, "jam": jam}


def campaign(kind, first, count):
    """Yield each seed with its Outcome. A launch that is refused is left out, unless that is a false alarm."""
    for seed in range(first, first + count):
        try:
            yield seed, KINDS[kind](ARMS[seed % len(ARMS)], seed)
        except ArmloopError as error:
            print(f"{kind} {seed}: {error}", file=sys.stderr)
            if kind == "harmless" and isinstance(error, Fault):
                yield seed, Outcome(ARMS[seed % len(ARMS)], "", str(error), 0, 0, 0, None, 0, np.nan, 0, 0)


def spread(values, unit, scale=1):
    median, most = scale * np.median(values), scale * np.max(values)
    return f"median {median:.3g}, at most {most:.3g} {unit}"


def measure(runs=RUNS):
    found = {kind: [each for _, each in campaign(kind, FIRST_SEED, count)] for kind, count in runs.items()}
    alarms = sum(bool(each.reason) for each in found["harmless"])
    yield Row("false alarms in harmless runs", f"{alarms} of {len(found['harmless'])}")
    for least, most in ((0, 3), (3, 4)):
        loaded = [each for each in found["payload"] if least < each.payload <= most]
        if not loaded:
            continue
        speed, error = max(each.peak_speed for each in loaded), max(each.error for each in loaded)
        yield Row(f"{len(loaded)} reaches with {least} to {most} kg", f"{speed:.2f} rad/s, {1000 * error:.1f} mm")
    for arm in ARMS:
        hits = [each for each in found["contact"] if each.arm == arm and each.peak_force]
        jams = [each for each in found["jam"] if each.arm == arm and each.torque_left]  # else it was never fast enough
        for name, faults in (("contacts", hits), ("jams", jams)):
            reactions = [each.reaction for each in faults if each.reaction is not None]
            stopped = f"{len(reactions)} of {len(faults)}; {spread(reactions, 'ms', 1000)}"
            yield Row(f"`{arm}`: {name} that stop it", stopped)
        forces = [each.peak_force for each in hits]
        yield Row(f"`{arm}`: peak force", f"{spread(forces, 'N')}; 90% within {np.quantile(forces, 0.9):.3g}")
        yield Row(f"`{arm}`: force left", spread([each.left for each in hits], "N"))
        yield Row(f"`{arm}`: torque left in a jam", spread([each.torque_left for each in jams], "%", 100))


if __name__ == "__main__":
    for seed, outcome in campaign(sys.argv[1], *map(int, sys.argv[2:])):
        print(seed, outcome, flush=True)
