"""The table of docs/choosing.md, from one sweep: what each controller costs in worlds that it was not told of."""

import tempfile

from armloop.launch import sweep

from .harness import Row

CONTROLLERS = "lqr", "ilqr", "mpc", "mppi"
VARY = {
    "task": ["reach", "pursue"],
    "arm.limits.joint4.torque": [27, 13.5],
    "world": [{}, {"payload": 3}, {"push": {"force": [0, 2, -2], "at": 1.5}}],
    "controller": CONTROLLERS,
}
CASES = {  # the task, the elbow's torque limit, and what the world has
    "As modelled": ("reach", 27, ""),
    "3 kg in the hand": ("reach", 27, "payload"),
    "A push of 2.8 N": ("reach", 27, "push"),
    "3 kg, and half the elbow's torque": ("reach", 13.5, "payload"),
    "A moving target": ("pursue", 27, ""),
    "A moving target, and 3 kg": ("pursue", 27, "payload"),
}


def measure():
    with tempfile.TemporaryDirectory() as folder:
        cells = {}
        for trial in sweep("reach", vary=VARY, set={"arm.payload": 4}, out=folder, workers=1).trials:
            launch, metrics = trial.launch, trial.metrics
            world = "".join(key for key in ("payload", "push") if launch["world"].get(key))
            key = launch["task"]["kind"], launch["arm"]["limits"]["joint4"]["torque"], world
            cell = f"{metrics['cost']:.3g}" if trial.summary["outcome"] == "completed" else "stopped"
            cells[*key, launch["controller"]["kind"]] = cell
    for name, key in CASES.items():
        yield Row(name, ", ".join(f"{kind} {cells.get((*key, kind), 'refused')}" for kind in CONTROLLERS))
