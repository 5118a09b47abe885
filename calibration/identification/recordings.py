"""What identification needs of a trial or a log: readings, and what the devices were told. Nothing else."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.log_spec import LogSpec
from armloop.common.logs import CLOCKS, Log, filled
from armloop.dynamics.loading.joints import HINGE
from armloop.dynamics.loading.motors import require_radians
from armloop.dynamics.robot import Robot
from armloop.runtime.actuation import drive
from armloop.runtime.interface import Command
from armloop.trials.trial import Trial

_CONTACT = 0.3  # s after a collision in which the arm is taken not to be moving freely


@dataclass(frozen=True)
class Recording:
    """One stretch of motion, one row a tick. From each tick on, the devices ran `bias - kp q - kd v`.

    Attributes:
        time: s, rising, (ticks,).
        q, bias, kp, kd: (ticks, n).
        usable: Whether the reading is fresh and the arm was moving freely, (ticks,).
        powered: 1 while torque was on and 0 while it was off, (ticks,).
        carried: A known mass at the tool, such as a ball, kg, (ticks,).
        bus_delay: The delay that the bus accounted for, s; None if unknown.
    """

    time: Array
    q: Array
    bias: Array
    kp: Array
    kd: Array
    usable: Array
    powered: Array
    carried: Array
    bus_delay: float | None = None


def _recording(
    time: Array, q: Array, law: Command, usable: Array, powered: Array, bus_delay: float | None
) -> Recording:
    bias, kp, kd = (part * powered[:, None] for part in (law.torque + law.kp * law.q + law.kd * law.v, law.kp, law.kd))
    return Recording(time - time[0], q, bias, kp, kd, usable, powered, np.zeros(len(time)), bus_delay)


def from_trial(trial: Trial, robot: Robot) -> Recording:
    """Return the encoders' readings and the applied commands of a trial that `robot` made."""
    if len(trial.time) < 2:
        raise InputError(f"{trial.path} holds no motion. Record some with `armloop run excite`.")
    time = np.maximum.accumulate(trial.time + 1e-6 * trial.late_us)
    law = drive(robot.actuators, Command(*trial.applied.swapaxes(0, 1)), trial.q, trial.v)
    usable = np.abs(trial.age).sum(axis=1) == 0
    powered = trial.applied.any(axis=(1, 2))  # ticks with torque off hold zeros, and the arm may lie on something
    usable &= powered
    for event in trial.events:
        if event.kind == "collision":
            usable &= (time < event.time) | (time > event.time + _CONTACT)
    recording = _recording(time, trial.q, law, usable, powered.astype(float), trial.header.get("bus_delay"))
    if not all(np.isfinite(part).all() for part in (time, recording.q, recording.bias)):
        raise InputError(f"{trial.path} holds readings that are not finite numbers. Leave it out.")
    return recording


def from_log(path: str | Path, robot: Robot, spec: LogSpec | None = None) -> Recording:
    """Read a log with times and, for each joint, its position and its goal or torque.

    docs/identification.md lists the columns. What `armloop export` writes will do.
    """
    log = Log(path, spec)
    time = log.column("time", *CLOCKS)
    if time is None:
        raise InputError(f"{path} has no column `time`. Say which it is with --set log.columns.time=NAME.")
    if len(time) < 2 or (np.diff(time) < 0).any():
        raise InputError(f"{path}: `time` must rise from row to row. Give each run a file of its own.")
    if (period := np.median(np.diff(time))) > 0.1 or not period:
        raise InputError(
            f"{path}: rows are {period:g} s apart, and identification needs 0.1 s at most, and more than 0. "
            "If the unit is another, name it: `time [ms]`."
        )
    slides = robot.model.jnt_type[robot.model.dof_jntid[robot.dofs]] != HINGE
    positions = np.where(slides, "length", "angle").tolist()

    def by_joint(signal: str, quantity: str | None = None, needed: bool = False) -> Array | None:
        values = log.of_joints(signal, robot.joints, [quantity] * len(slides) if quantity else positions)
        if values is None and needed:
            prefix = "q" if signal == "position" else signal
            raise InputError(f"{path} has no column `{prefix}_{robot.joints[0]}`. Check --arm, or set `log.columns`.")
        return None if values is None else filled(time, values, str(path))

    actuators, servo = robot.actuators, robot.actuators.kind == "position"
    q, goal = by_joint("position", needed=True), by_joint("goal", needed=servo)
    assert q is not None
    # Beside a goal, a plain `torque` is a reading of the whole torque, and no feed-forward term.
    direct, torque = goal is None or actuators.kind == "torque", by_joint("feedforward", "torque")
    if direct and torque is None:
        torque = by_joint("torque", "torque", needed=True)
    speed, age = by_joint("goal_speed", "speed"), by_joint("age", "time")
    kp, kd = by_joint("kp", "gain"), by_joint("kd", "gain")
    require_radians(f"A position in {path}", *np.abs(q[:, np.isfinite(robot.limits.low)]).max(axis=0))
    zero = np.zeros_like(q)
    kp = zero if direct else zero + actuators.kp if kp is None else kp
    kd = zero if direct else zero + actuators.kd if kd is None else kd
    goal, speed, torque, age = (zero if part is None else part for part in (goal, speed, torque, age))
    enabled = log.column("share", "enabled", "torque_enable")
    powered = np.ones(len(time)) if enabled is None else (filled(time, enabled[:, None], str(path))[:, 0] != 0) * 1.0
    log.mention_unused()
    return _recording(time, q, Command(goal, speed, kp, kd, torque), np.abs(age).sum(axis=1) == 0, powered, None)
