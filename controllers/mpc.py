"""The `mpc` controller."""

from functools import partial
from typing import Any

from armloop.common.schema import validate
from armloop.controllers.kinds import MpcOptions
from armloop.controllers.receding import Improve, RecedingController
from armloop.controllers.solvers.ilqr import solve_ilqr
from armloop.dynamics.arm import Arm
from armloop.tasks.task import Task

_TOLERANCE = 1e-4  # of the cost: a smaller gain is left to the next plan, which starts from this one


class MpcController(RecedingController):
    """iLQR, replanned with a warm start."""

    def __init__(self, arm: Arm, task: Task, dt: float, **options: Any) -> None:
        self._options = validate(MpcOptions, options, "controller")
        super().__init__(arm, task, dt, self._options)

    def improver(self) -> Improve:
        return partial(solve_ilqr, iterations=self._options.iterations, tolerance=_TOLERANCE, ddp=self._options.ddp)
