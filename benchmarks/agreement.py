"""The plain simulation against the emulated bus: random launches, possible and impossible, on each servo arm.

A launch is possible if it runs to its end and reaches its goal. Where both find it so, the tool's true paths are
compared tick by tick. `python -m benchmarks.agreement --count 50` is the whole campaign, and lists each launch.
"""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import armloop

from .harness import Row

ARMS = "so101", "so100", "koch", "openmanipulator"
KINDS = "reach", "via", "track", "throw"
COUNT, FIRST_SEED = 4, 1000
CLOSE = 0.005  # m, root mean square


class Outcome(NamedTuple):
    """Why a launch is impossible, or else the tool's path (ticks, 3)."""

    refusal: str | None
    path: np.ndarray | None = None


def random_task(arm, seed):
    """Return a `task` mapping. Goals and times are drawn so that some are beyond the arm."""
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]

    def point(spread):
        q = np.clip(arm.home + random.uniform(-spread, spread, arm.n), arm.limits.low, arm.limits.high)
        return (arm.tool_position(q) * random.choice([1, 1, 1, 1.4])).round(3).tolist()

    def seconds(least, most):
        return round(float(np.exp(random.uniform(np.log(least), np.log(most)))), 2)

    if kind == "reach":
        return {"kind": kind, "target": point(1.0), "duration": seconds(0.3, 3.0)}
    if kind == "via":
        times = np.cumsum([seconds(0.25, 2.0), seconds(0.25, 2.0)]).round(2).tolist()
        return {"kind": kind, "points": [point(0.6), point(0.6)], "times": times}
    if kind == "track":
        return {"kind": kind, "size": round(random.uniform(0.05, 0.3) * arm.size, 3), "period": seconds(0.5, 4.0)}
    distance, angle = random.uniform(0.7, 3.0) * arm.size, random.uniform(-1, 1)
    return {"kind": kind, "target": (distance * np.array([np.cos(angle), np.sin(angle)])).round(2).tolist()}


def outcome(name, arm, task, emulate):
    """Run a task on the bundled arm `name`, in MuJoCo or on the stepped emulator."""
    launch = {"arm": name, "task": task} | ({"emulator": {"clock": "stepped"}} if emulate else {})
    with tempfile.TemporaryDirectory() as folder:
        try:
            trial = armloop.run(launch, emulate=emulate, out=Path(folder) / "trial.mcap")
        except (armloop.InputError, armloop.Fault) as error:
            return Outcome(str(error))
        if not trial.metrics["reached"]:
            found = {key: value for key, value in trial.metrics.items() if key.endswith("_m") or key == "collisions"}
            return Outcome(f"{trial.outcome}, not reached: {found}")
        return Outcome(None, arm.tool_position(trial.signals["true_q"]))


def compare(name, seed):
    """Return a random task, its two outcomes, and the distance between their paths (m, or None)."""
    arm = armloop.load_arm(name)
    task = random_task(arm, seed)
    simulated, emulated = (outcome(name, arm, task, emulate) for emulate in (False, True))
    if simulated.refusal or emulated.refusal:
        return task, simulated, emulated, None
    ticks = min(len(simulated.path), len(emulated.path))
    gaps = np.linalg.norm(simulated.path[:ticks] - emulated.path[:ticks], axis=1)
    return task, simulated, emulated, float(np.sqrt(np.mean(gaps**2)))


def measure(arms=ARMS, seeds=range(FIRST_SEED, FIRST_SEED + COUNT), show=lambda line: None):
    logging.disable(logging.WARNING)
    for name in arms:
        agreed, distances = 0, []
        for seed in seeds:
            task, simulated, emulated, distance = compare(name, seed)
            same = (simulated.refusal is None) == (emulated.refusal is None)
            agreed += same
            distances += [] if distance is None else [distance]
            verdict = f"{1000 * distance:.1f} mm" if distance is not None else "impossible" if same else "DISAGREE"
            reasons = "" if same else f": MuJoCo: {simulated.refusal}; emulator: {emulated.refusal}"
            show(f"{name} {seed} {task}: {verdict}{reasons}")
        work = f"{name}: {len(seeds)} random launches, MuJoCo against the emulator"
        yield Row(f"{work}; the same verdict", f"{agreed}, of which {len(distances)} possible")
        if distances:
            within = sum(distance <= CLOSE for distance in distances)
            spread = f"median {1000 * np.median(distances):.1f} mm, worst {1000 * max(distances):.1f} mm"
            yield Row(f"{work}; tool paths apart, RMS", f"{spread}; {within} within {1000 * CLOSE:g} mm")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", default=ARMS)
    parser.add_argument("--count", type=int, default=COUNT)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--stride", type=int, default=1, help="4 keeps to the kind of task that the first seed has")
    given = parser.parse_args()
    chosen = range(given.first_seed, given.first_seed + given.stride * given.count, given.stride)
    for row in measure(given.arms, chosen, lambda line: print(line, flush=True)):
        print(f"{row.work}: {row.ours}")
