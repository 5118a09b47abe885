"""Rhoban's recordings of a Dynamixel XL330 that swings a weight, as a user would bring them: a model and CSV files."""

import json
from pathlib import Path

import numpy as np

from armloop.calibration.identification.prediction import RUN_IN, Predictor, Windows
from armloop.calibration.identification.recordings import from_log
from armloop.dynamics import load_arm
from armloop.dynamics.parameters import ModelParameters
from armloop.launch import identify

GAINS = 100, 200, 400, 800
# From the data sheet: 0.52 N m at stall and 103 turns a minute at 5 V. These recordings were made at 7.4 V.
STALL, BACK_EMF = 0.52 * 7.4 / 5, 0.52 / (103 * np.pi / 30)
STIFFNESS = STALL * 4096 / (2 * np.pi) / 256 / 885  # N m/rad for each unit of the P register
MODEL = f"""<mujoco model="xl330">
  <worldbody>
    <body name="rod" pos="0 0 0.3">
      <joint name="servo" axis="0 1 0" damping="{BACK_EMF}"/>
      <inertial mass="0.49" pos="0 0 -0.1" diaginertia="1e-9 1e-9 1e-9"/>
      <site name="weight" pos="0 0 -0.1"/>
    </body>
  </worldbody>
  <actuator><position joint="servo" kp="{400 * STIFFNESS}" forcerange="-{STALL} {STALL}"/></actuator>
</mujoco>"""


def write_logs(folder):
    """Write xl330.xml and a CSV file for each recording; return those by P gain."""
    Path("xl330.xml").write_text(MODEL)
    logs = {gain: [] for gain in GAINS}
    for path in sorted(folder.glob("*.json")):
        log, table = json.loads(path.read_text()), Path(path.stem + ".csv")
        rows = [
            [row["timestamp"], row["position"], row["goal_position"], row["torque_enable"], log["kp"] * STIFFNESS]
            for row in log["entries"]
        ]
        np.savetxt(table, rows, delimiter=",", header="time,position,goal,enabled,kp", comments="")
        logs[log["kp"]].append(table)
    return logs


def folds(folder):
    """Yield each gain's mean error (rad) over whole recordings: by the data sheet, and fitted on the others."""
    logs, arm = write_logs(folder), load_arm("xl330.xml")
    model = Predictor(ModelParameters(arm))
    for gain in GAINS:
        fit = identify([log for other in GAINS if other != gain for log in logs[other]], arm=arm)
        assert not fit.refusal
        unseen = [from_log(log, arm.robot) for log in logs[gain]]
        whole = Windows(model, unseen, [(index, RUN_IN) for index in range(len(unseen))], 6 - RUN_IN)
        yield [np.abs(whole.errors(z)[whole.counted]).mean() for z in (0 * fit.z, fit.z)]
