"""Far reaches with 0.5 to 1.3 times the rated payload, undeclared, in the worlds of `faults`. Many cannot be held.

`python -m benchmarks.loads FIRST COUNT` prints each run, from the seed FIRST on.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from armloop.common.errors import InputError
from armloop.trials.trial import Trial

from .faults import ARMS, mismatch, model, perform
from .harness import Row

FIRST_SEED, RUNS = 4000, 144  # tuned on seeds below this
CONTROLLERS = "lqr", "ilqr", "mpc", "mppi"
TAKING_HOLD = 0.5  # s in which a soft arm sags as its torque comes on, before it knows of the load


def far_target(arm, random):
    """Return a point ahead of the arm, at 70 to 95% of its reach."""
    points = arm.tool_position(random.uniform(arm.limits.low, arm.limits.high, (2000, arm.n)))
    out = np.hypot(*points[:, :2].T)
    return points[(out > 0.7 * out.max()) & (out < 0.95 * out.max()) & (points[:, 2] > 0.1) & (points[:, 0] > 0)][0]


def reach(seed):
    """Return the Outcome, and the most force on the arm (N) as it took hold, and from then until 5 s after the run."""
    random, name = np.random.default_rng(seed), ARMS[seed % len(ARMS)]
    arm, controller = model(name), CONTROLLERS[seed // len(ARMS) % len(CONTROLLERS)]
    load = {"world.payload": random.uniform(0.5, 1.3) * arm.rated_payload}
    settings = mismatch(name, random) | load | {"task.target": far_target(arm, random).tolist()}
    with tempfile.TemporaryDirectory() as folder:
        outcome = perform(name, "reach", controller, settings, keep=(path := Path(folder) / "trial.mcap"))
        trial = Trial(path).whole
        force, early = trial.signals["contact_force"][:, 0], trial.time < TAKING_HOLD
        return outcome, force[early].max(), max(force[~early].max(initial=0.0), outcome.left)


def campaign(first, count):
    for seed in range(first, first + count):
        try:
            yield seed, *reach(seed)
        except InputError as error:
            print(f"{seed}: {error}", file=sys.stderr)


def measure():
    _, outcomes, early, late = zip(*campaign(FIRST_SEED, RUNS), strict=True)
    yield Row("runs that stopped", f"{sum(bool(each.reason) for each in outcomes)} of {len(outcomes)}")
    yield Row("greatest speed", f"{max(each.peak_speed for each in outcomes):.2f} rad/s")
    for when, forces in (("as torque came on", early), ("later", late)):
        yield Row(f"touches {when}", f"{np.count_nonzero(forces)}, at most {max(forces):.3g} N")


if __name__ == "__main__":
    for seed, outcome, early, late in campaign(*map(int, sys.argv[1:])):
        share = outcome.payload / model(outcome.arm).rated_payload
        figures = f"{share:.2f} of the rating, {outcome.peak_speed:.1f} rad/s, {early:.1f} N, later {late:.1f} N"
        print(seed, outcome.arm, outcome.job, figures, outcome.reason, flush=True)
