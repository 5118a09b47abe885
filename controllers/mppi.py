"""The `mppi` controller."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.schema import validate
from armloop.controllers.kinds import MppiOptions
from armloop.controllers.receding import Improve, RecedingController
from armloop.controllers.solvers.mppi import Mppi
from armloop.controllers.solvers.plan import Plan
from armloop.dynamics.arm import Arm
from armloop.dynamics.problem import Problem
from armloop.tasks.task import Task

_BUMP_SPACING = 0.15  # s: about the time in which the feedback follows an offset; chosen by trial
_FEWEST_BUMPS, _MOST_BUMPS = 5, 30  # fewer cannot shape a motion, and more need more samples; chosen by trial
_SAMPLES, _SAMPLES_ON_MUJOCO = 256, 32  # what one core rolls out within a period


class MppiController(RecedingController):
    """MPPI, whose noise is smooth offsets of the joints' positions, which feedback turns into torque."""

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._options = validate(MppiOptions, options, "controller")
        super().__init__(arm, task, dt, self._options)

    def improver(self) -> Improve:
        options, task, system, n = self._options, self.task, self.task.problem.system, self.arm.n
        bumps = int(np.clip(round((options.horizon or task.horizon) / _BUMP_SPACING), _FEWEST_BUMPS, _MOST_BUMPS))
        samples = options.samples or (_SAMPLES if system.function else _SAMPLES_ON_MUJOCO)
        sampler = Mppi(task.problem, samples, bumps, options.effective, options.seed, options.threads)
        noise = options.noise * task.envelope.unit

        def improve(window: Problem, x0: Array, warm: Plan) -> Plan:
            spread = warm.gains[:, :, :n] if system.inputs == "torque" else np.eye(system.nu, n) @ np.eye(n, system.nu)
            return sampler.update(window, x0, warm, spread * np.resize(noise, system.nu))

        return improve
