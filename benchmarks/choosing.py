"""The table of docs/choosing.md, from one sweep: what each controller costs in worlds that it was not told of."""

import tempfile

from armloop.launch import sweep

from .harness import Row

CONTROLLERS = "lqr", "ilqr", "mpc", "mppi"
VARY = {
    "task": [{"kind": "reach", "target": [0.25, -0.45, 0.6]}, {"kind": "pursue"}],
    "arm.limits.joint2.torque": [40, 20],
    "world": [{}, {"payload": 3}, {"push": {"force": [0, 2, -2], "at": 1.5}}],
    "controller": CONTROLLERS,
}
CASES = {  # the task, the shoulder's torque limit, and what the world has
    "As modelled": ("reach", 40, ""),
    "3 kg in the hand": ("reach", 40, "payload"),
    "A push of 2.8 N": ("reach", 40, "push"),
    "3 kg, and half the shoulder's torque": ("reach", 20, "payload"),
    "A moving target": ("pursue", 40, ""),
    "A moving target, and 3 kg": ("pursue", 40, "payload"),
}


def measure():
    with tempfile.TemporaryDirectory() as folder:
        cells = {}
        for trial in sweep("reach", vary=VARY, out=folder, workers=1).trials:
            launch, metrics = trial.launch, trial.metrics
            world = "".join(key for key in ("payload", "push") if launch["world"].get(key))
            key = launch["task"]["kind"], launch["arm"]["limits"]["joint2"]["torque"], world
            cell = f"{metrics['cost']:.3g}" if trial.summary["outcome"] == "completed" else "stopped"
            cells[*key, launch["controller"]["kind"]] = cell
    for name, key in CASES.items():
        yield Row(name, ", ".join(f"{kind} {cells.get((*key, kind), 'refused')}" for kind in CONTROLLERS))
