"""`swingup` with no settings on dm_control's pendulum, cart-pole and acrobot, judged in plain MuJoCo.

`ARMLOOP_DM_CONTROL` names the folder of those files, `dm_control/suite`. With `ARMLOOP_FULL`, each also runs in worlds
that differ from its model.
"""

import os
import tempfile
from pathlib import Path

import mujoco
import numpy as np

from armloop import run

from .harness import Row

CONTROLLERS = {"pendulum": ("ilqr", "mpc", "mppi", "dp"), "cartpole": ("ilqr", "mpc", "mppi", "dp")}
CONTROLLERS["acrobot"] = "ilqr", "mpc"
WORLDS = {
    "3% heavier": {"mass_scale": 1.03},
    "more damping": {"damping": 0.005},
    "delay and noise": {"delay": 0.006, "position_noise": 2e-4, "speed_noise": 0.005},
}


def is_swung_up(path, trial):
    """The mass starts lowest, and through the last half second is within 0.2% of as high as the file draws it."""
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)

    def height(q):
        data.qpos[:] = q
        mujoco.mj_forward(model, data)
        return data.subtree_com[1, 2]

    hanging = model.qpos0.copy()
    hanging[np.argmax(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE)] += np.pi
    top, bottom = height(model.qpos0), height(hanging)
    lowest = min(map(height, trial.q[trial.time > trial.time[-1] - 0.5]))
    return max(height(trial.q[0]) - bottom, top - lowest) < 0.002 * (top - bottom)


def measure():
    if "ARMLOOP_DM_CONTROL" not in os.environ:
        return
    worlds = {"as modelled": {}} | (WORLDS if os.environ.get("ARMLOOP_FULL") else {})
    with tempfile.TemporaryDirectory() as folder:
        for name, controllers in CONTROLLERS.items():
            path = Path(os.environ["ARMLOOP_DM_CONTROL"], f"{name}.xml")
            for controller in controllers:
                failed = []
                for label, world in worlds.items():
                    out = Path(folder, f"{name} {controller} {label}.mcap")
                    trial = run("swingup", arm=path, controller=controller, set={"world": world}, out=out)
                    failed += [label] * (not is_swung_up(path, trial))
                result = f"up in {len(worlds) - len(failed)} of {len(worlds)} worlds"
                yield Row(f"{name}, `{controller}`", result + "".join(f"; not {label}" for label in failed))
