"""Arms that start wherever they came to lie: each runs `reach` and `release` on the emulator, judged by true values.

`python -m benchmarks.resting ARM FIRST COUNT [FOLDER]` prints each run from the seed FIRST on. With a FOLDER of
LeRobot calibrations, the arm is each of those in turn, with stops as wide as its sweeps.
"""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from armloop.calibration.lerobot import from_lerobot
from armloop.common.errors import ArmloopError, InputError
from armloop.dynamics.arm import load_arm
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.resting import stops_of, with_stops
from armloop.dynamics.servo_motors import TICK
from armloop.dynamics.spec import arm_spec
from armloop.hw.emulator.spec import EmulatorSpec
from armloop.hw.emulator.wire import Emulator, SteppedLink
from armloop.hw.wiring import load_wired
from armloop.launch import release, run
from armloop.runtime.interface import Command
from armloop.sim.physics import Physics
from armloop.sim.spec import WorldSpec

from .harness import Row

FIRST_SEED = 1000  # the seeds below this were used in development
RUNS = {"so101": 6, "koch": 3}
WIDER = 0.1  # rad by which real stops may lie beyond the model's


@dataclass(frozen=True)
class Outcome:
    """One arm's day.

    Attributes:
        refusal: Why it did not get through, if so.
        error: Of the tool after `reach`, m.
        away: Of the tool from where it lay, once torque has been off for a second, m.
        force: The peak of the contact force on the way out and back, N.
    """

    refusal: str | None
    error: float = np.nan
    away: float = np.nan
    force: float = np.nan


def as_lerobot_left_it(path: Path) -> dict[str, dict]:
    """Return the emulator's `devices` for an SO arm whose stops, offsets and limits are those in a LeRobot file."""
    devices = {}
    for name, entry in json.loads(path.read_text()).items():
        low, high, offset = (entry[key] for key in ("range_min", "range_max", "homing_offset"))
        half, grips = min((high - low) / 2 * TICK, 3.0), name == "gripper"
        devices[name] = {
            "zero": ((high if grips else (low + high) / 2) + offset) * TICK,
            "stops": (0, 2 * half) if grips else (-half, half),
            "registers": {"homing_offset": offset, "min_position": low, "max_position": high},
        }
    return devices


def dropped(arm: str, stops: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return where an arm with these stops comes to lie when it is let go in a random pose."""
    robot = with_stops(load_wired(arm_spec(arm)), stops)
    poses = (random.uniform(*np.clip(stops, -3, 3).T) for _ in range(1000))
    physics = Physics(robot, WorldSpec(), next(q for q in poses if not PoseSampler(robot).collision(q)))
    physics.command(Command(*np.zeros((5, len(stops)))))
    physics.advance(20)
    return np.clip(physics.q, *stops.T)


def out_and_back(arm: str, start: np.ndarray, devices: dict[str, dict], lerobot: Path | None = None) -> Outcome:
    """Run `reach` from `start`, and then `release`, as two commands would."""
    robot, model = load_wired(arm_spec(arm)), load_arm(arm)
    spec = EmulatorSpec(start=dict(zip(robot.joints, start.tolist(), strict=True)), devices=devices)
    link = SteppedLink(Emulator(robot, spec=spec))
    bench = link.emulator.bench
    calibration = from_lerobot(lerobot, robot) if lerobot else bench.calibration()
    lay = model.tool_position(bench.physics.q)
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CONFIG_HOME=folder):
        try:
            out = Path(folder) / "trial.mcap"
            trial = run("reach", arm=arm, controller="lqr", port=link, calibration=calibration, out=out)
            if reason := trial.summary["reason"]:
                return Outcome(reason)
            error = np.linalg.norm(model.tool_position(bench.physics.q) - trial.metrics["target"])
            release(arm, link, calibration=calibration, prompt=lambda text: None)
        except ArmloopError as refusal:
            return Outcome(str(refusal))
    force = bench.take_peaks()[0]
    link.wait(link.now() + 1)
    return Outcome(None, float(error), float(np.linalg.norm(model.tool_position(bench.physics.q) - lay)), force)


def fallen(arm: str, seed: int, lerobot: Path | None = None) -> tuple[np.ndarray, Outcome]:
    """Return where an arm lay, and its day. It reads up to 1.5° off, so that its model may be in the table."""
    random, robot = np.random.default_rng(seed), load_wired(arm_spec(arm))
    if lerobot:
        devices = as_lerobot_left_it(lerobot)
    else:
        ends = np.clip(stops_of(robot) + random.uniform(0, WIDER, (len(robot.joints), 2)) * [-1, 1], -3.1, 3.6)
        devices = {name: {"stops": tuple(each)} for name, each in zip(robot.joints, ends.tolist(), strict=True)}
    stops = np.array([devices[name]["stops"] for name in robot.joints])
    start = np.clip(dropped(arm, stops, random) + random.uniform(-0.026, 0.026, len(stops)), *stops.T)
    return start, out_and_back(arm, start, devices, lerobot)


def sound_files(folder: Path, arm: str) -> Iterator[Path]:
    """Yield the LeRobot calibrations that can be imported."""
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(InputError):
            from_lerobot(path, load_wired(arm_spec(arm)))
            yield path


def measure() -> Iterator[Row]:
    for arm, count in RUNS.items():
        outcomes = [fallen(arm, FIRST_SEED + seed)[1] for seed in range(count)]
        good = [each for each in outcomes if not each.refusal]
        away = f", to within {1000 * max(each.away for each in good):.0f} mm" if good else ""
        yield Row(f"`{arm}`, dropped anywhere: led out and put back", f"{len(good)} of {count}{away}")


if __name__ == "__main__":
    name, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    files = [*sound_files(Path(sys.argv[4]), name)] if sys.argv[4:] else [None]
    for seed in range(first, first + count):
        start, outcome = fallen(name, seed, files[seed % len(files)])
        print(seed, np.degrees(start).round(1), outcome, flush=True)
