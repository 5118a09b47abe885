"""Picking a 3 cm cube from a random place and yaw, and putting it down at another, with errors in the pose given.

The true cube is 3 mm and 5° from where the arm is told, and the arm's links are 10% heavier than its model's. A case
counts if the cube ends within 1 cm of its goal and the arm has touched nothing else, by the simulation's own account.
`ARMLOOP_CASES` is the number of cases for each arm, and `ARMLOOP_SEED` the first seed. Robot files in a folder
`shared` beside the checkout are used if they are there.
"""

import os
import tempfile
from pathlib import Path

import numpy as np

import armloop

from .harness import Row

CASES, SEED = int(os.environ.get("ARMLOOP_CASES", "2")), int(os.environ.get("ARMLOOP_SEED", "0"))
EDGE, SHIFT, TURN, TOLERANCE = 0.03, 0.003, np.radians(5), 0.01
SHARED = Path(__file__).parents[2] / "shared" / "models"
TABLE = {"center": [0.35, 0, 0.15], "size": [0.4, 0.7, 0.3]}
ARMS = {  # the file, the obstacles, the table's height, and the distances from the base at which the cube lies
    "openarm": ("openarm", [TABLE], 0.3, (0.25, 0.36)),
    "so101": ("so101", [], 0.0, (0.17, 0.27)),
    "the maker's SO-101": (SHARED / "so101" / "so101_new_calib.xml", [], 0.0, (0.17, 0.27)),
    "Panda": (SHARED / "panda" / "panda.yaml", [], 0.0, (0.35, 0.65)),
}


def case(name, seed):
    """Return the settings of a launch, and where the cube is to go."""
    _, obstacles, height, distances = ARMS[name]
    random = np.random.default_rng(seed)
    start, goal = (
        random.uniform(*distances) * np.array([np.cos(bearing), np.sin(bearing)])
        for bearing in random.uniform(-0.7, 0.7, 2)
    )
    yaw, way = random.uniform(-np.pi, np.pi, 2)
    cube = {
        "center": [*start.tolist(), height + EDGE / 2],
        "size": [EDGE] * 3,
        "orientation": [0, 0, yaw],
        "mass": 0.02,
    }
    true = {"offset": [SHIFT * np.cos(way), SHIFT * np.sin(way), 0], "turn": TURN * random.choice([-1, 1])}
    settings = {"scene.obstacles": obstacles, "scene.objects.cube": cube, "world.objects.cube": true}
    return settings | {"world.mass_scale": 1.1, "emulator.clock": "stepped"}, goal.tolist()


def attempt(name, seed, out, emulate=False, script=False):
    """Return how far the cube ends from its goal (m), or infinity after any other contact; and the seconds taken."""
    (settings, goal), arm = case(name, seed), ARMS[name][0]
    if script:
        with armloop.connect(arm, emulate=emulate, set=settings, out=out) as robot:
            robot.pick("cube")
            robot.place(goal)
        trial = robot.trial
    else:
        trial = armloop.run("pick", arm=arm, emulate=emulate, set=settings | {"task.to": goal}, out=out)
    error = float(np.linalg.norm(trial.signals["cube"][-1, :3] - [*goal, ARMS[name][2] + EDGE / 2]))
    is_clean = trial.summary["outcome"] == "completed" and not trial.signals["contact_force"].any()
    return error if is_clean else np.inf, float(trial.time[-1])


def campaign(name, **how):
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(SEED, SEED + CASES):
            try:
                results.append(attempt(name, seed, Path(folder) / f"{seed}.mcap", **how))
            except (armloop.InputError, armloop.Fault):
                results.append((np.inf, np.nan))
    errors, seconds = np.transpose(results)
    good = errors[errors <= TOLERANCE]
    return f"{len(good)} of {CASES}; {1000 * good.max(initial=0):.1f} mm at worst, {np.nanmedian(seconds):.1f} s each"


def measure():
    for name, (arm, *_) in ARMS.items():
        if isinstance(arm, Path) and not arm.exists():
            continue
        for emulate in (False, True) if isinstance(arm, str) else (False,):
            for script in (False, True):
                work = f"{name}{', emulator' * emulate}: {'`robot.pick` and `place`' if script else 'the task `pick`'}"
                yield Row(work, campaign(name, emulate=emulate, script=script))
