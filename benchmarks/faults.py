"""A seeded campaign of faults through the stepped emulator, judged by its true values.

`python -m benchmarks.faults KIND FIRST COUNT` prints each run of one kind, from the seed FIRST on.
"""

import functools
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armloop.common.errors import ArmloopError
from armloop.dynamics.arm import load_arm
from armloop.launch.deploy import Deployment
from armloop.launch.running import request
from armloop.trials.trial import Trial

from .harness import Row

ARMS = "openarm", "so101", "openmanipulator"
FIRST_SEED = 1000  # thresholds were tuned on seeds below this
RUNS = {"harmless": 240, "payload": 60, "contact": 120, "jam": 90}  # about half an hour of one core
JOBS = [
    ("reach", "lqr"),
    ("reach", "ilqr"),
    ("reach", "mpc"),
    ("track", "lqr"),
    ("throw", "ilqr"),
    ("reach", "mppi"),
    ("excite", "lqr"),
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


def perform(arm, task="reach", controller="lqr", settings=None, keep=None):
    """Run once from `rest`, leave the arm to itself, and return the Outcome. `keep` is a path for the trial."""
    robot, settings = model(arm), {"emulator.clock": "stepped", **(settings or {})}
    asked = request(task, arm=arm, controller=controller, set=settings)
    with tempfile.TemporaryDirectory() as folder, Deployment(asked.launch) as deployment:
        trial = deployment.run(asked, keep or Path(folder) / "trial.mcap")
        whole, host = trial.whole, deployment.plant.host
        reports = []
        for seconds in (0.7, 4.3):  # the stop itself has lasted 0.3 s
            host.link.wait(host.link.now() + seconds)
            reports.append(host.order())
        jams = [fault for fault in asked.launch.emulator.faults if fault.kind == "block"]
        touched = list(whole.time[whole.signals["contact_force"][:, 0] > 0])
        for jam in jams:  # the emulator's clock runs on while the loop pauses, so `at` is not the trial's time
            angles = whole.signals["true_q"][:, robot.joints.index(jam.joint)]
            touched.append(whole.time[np.flatnonzero(angles != angles[-1])[-1]])
        stops = [event.time for event in whole.events if event.kind == "stop" and event.details["reason"]]
        limits = dict(zip(robot.joints, deployment.arm.limits.torque, strict=True))
        return Outcome(
            arm,
            f"{task}, {controller}",
            trial.summary["reason"],
            max(report["peak_speed"] for report in reports),
            max(report["peak_contact_force"] for report in reports),
            max(report["contact_force"] for report in reports),
            stops[0] - touched[0] if stops and touched else None,
            max((abs(each["torques"][jam.joint]) / limits[jam.joint] for jam in jams for each in reports), default=0),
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
def clear_run(arm):
    """Return the times, true poses and speeds of the default reach, with nothing in its way."""
    with tempfile.TemporaryDirectory() as folder:
        perform(arm, keep=(path := Path(folder) / "trial.mcap"))
        whole = Trial(path).whole
        return whole.time, whole.signals["true_q"], whole.v


def harmless(seed, **options):
    arm, (task, controller) = ARMS[seed % 3], JOBS[seed // 3 % len(JOBS)]
    return perform(arm, task, controller, mismatch(arm, np.random.default_rng(seed)), **options)


def payload(seed, **options):
    """OpenArm's default reach, with up to 4 kg."""
    mass, controller = np.random.default_rng(seed).uniform(0.5, 4.0), ("lqr", "ilqr", "mpc")[seed % 3]
    return perform("openarm", "reach", controller, {"world.payload": mass}, **options)


def contact(seed, **options):
    """A sphere that the controller does not know of, somewhere on the tool's way."""
    arm, random = ARMS[seed % 3], np.random.default_rng(seed)
    robot = model(arm)
    path, radius = robot.tool_position(clear_run(arm)[1]), 0.1 * robot.size
    point = random.choice(path[np.linalg.norm(path - path[0], axis=1) > 2.5 * radius])
    sphere = {"center": (point + random.uniform(-0.3, 0.3, 3) * radius).tolist(), "radius": radius}
    return perform(
        arm,
        settings=mismatch(arm, random) | {"world.obstacles": [sphere], "task.duration": random.uniform(1.0, 3.0)},
        **options,
    )


def jam(seed, **options):
    """A joint that jams at a moment when it turns at 0.25 rad/s or more in the clear run."""
    arm, random = ARMS[seed % 3], np.random.default_rng(seed)
    time, _, v = clear_run(arm)
    tick, joint = random.choice(np.argwhere(np.abs(v) > 0.25))
    fault = {"kind": "block", "joint": model(arm).joints[joint], "at": float(time[tick])}
    return perform(arm, settings=mismatch(arm, random) | {"emulator.faults": [fault]}, **options)


KINDS = {"harmless": harmless, "payload": payload, "contact": contact, "jam": jam}


def campaign(kind, first, count):
    """Yield each seed with its Outcome. A launch that is refused before anything moves is left out."""
    for seed in range(first, first + count):
        try:
            yield seed, KINDS[kind](seed)
        except ArmloopError as error:
            print(f"{kind} {seed}: {error}", file=sys.stderr)


def spread(values, unit, scale=1):
    median, most = scale * np.median(values), scale * np.max(values)
    return f"median {median:.3g}, at most {most:.3g} {unit}"


def measure(runs=RUNS):
    found = {kind: [each for _, each in campaign(kind, FIRST_SEED, count)] for kind, count in runs.items()}
    alarms = sum(bool(each.reason) for each in found["harmless"])
    yield Row("false alarms in harmless runs", f"{alarms} of {len(found['harmless'])}", target="1%")
    for least, most, target in ((0, 3, "1.5 rad/s, 2 mm"), (3, 4, "2 rad/s, 5 mm")):
        loaded = [each for each in found["payload"] if least < each.payload <= most]
        if not loaded:
            continue
        speed, error = max(each.peak_speed for each in loaded), max(each.error for each in loaded)
        yield Row(
            f"{len(loaded)} reaches with {least} to {most} kg",
            f"{speed:.2f} rad/s, {1000 * error:.1f} mm",
            target=target,
        )
    for arm in ARMS:
        hits = [each for each in found["contact"] if each.arm == arm and each.peak_force]
        jams = [each for each in found["jam"] if each.arm == arm]
        for name, faults in (("contacts", hits), ("jams", jams)):
            reactions = [each.reaction for each in faults if each.reaction is not None]
            stopped = f"{len(reactions)} of {len(faults)}; {spread(reactions, 'ms', 1000)}"
            yield Row(f"`{arm}`: {name} that stop it", stopped, target="all, 100 ms")
        target = "25 N in 90%" if arm == "openarm" else "8 N in 90%"
        forces = [each.peak_force for each in hits]
        yield Row(
            f"`{arm}`: peak force", f"{spread(forces, 'N')}; 90% within {np.quantile(forces, 0.9):.3g}", target=target
        )
        yield Row(f"`{arm}`: force left", spread([each.left for each in hits], "N"), target="3 N")
        yield Row(f"`{arm}`: torque left in a jam", spread([each.torque_left for each in jams], "%", 100), target="30%")


if __name__ == "__main__":
    for seed, outcome in campaign(sys.argv[1], *map(int, sys.argv[2:])):
        print(seed, outcome, flush=True)
