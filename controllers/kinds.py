"""The controllers that launch files can name, and their options. Imports no numerical library."""

from typing import Literal

from pydantic import Field

from armloop.common.kinds import Kind
from armloop.common.log_spec import LogSpec
from armloop.common.schema import FilePath, Section
from armloop.controllers.compliance import Compliance

MAX_SAMPLES = 1_000_000  # so that a slip of the finger is refused before it fills the memory
MAX_THREADS = 256


class LqrOptions(Section):
    """What every controller that tracks a plan takes.

    Attributes:
        bandwidth: Of the host's feedback, rad/s. More is stiffer, and bears less delay. The default suits the rate.
            Drives and servos close their own loop, and except with `lqr` get the host's on top only if this is given.
    """

    bandwidth: float | None = Field(default=None, gt=0, le=1000)


class IlqrOptions(LqrOptions):
    """The options of `ilqr`; see `solve_ilqr`."""

    iterations: int = Field(default=50, ge=1, le=10_000)
    ddp: bool = False


class RecedingOptions(LqrOptions):
    """What every controller that replans takes.

    Attributes:
        horizon: How far to look ahead, s; the default is the task's. It is at least three periods and steps.
        period: Seconds between plans; the default is 0.02, or 0.1 when planning on MuJoCo. It is at least a tick.
    """

    horizon: float | None = Field(default=None, gt=0, le=60)
    period: float | None = Field(default=None, gt=0, le=10)


class MpcOptions(RecedingOptions):
    """The options of `mpc`. A fixed number of `iterations` for each plan makes runs replay exactly."""

    iterations: int = Field(default=2, ge=1, le=1000)
    ddp: bool = False


class MppiOptions(RecedingOptions):
    """The options of `mppi`; see `Mppi`.

    Attributes:
        samples: The default is 256, or 32 when planning on MuJoCo.
        noise: The largest offset to try on a joint, rad. It shrinks by itself as the plan nears its optimum.
        seed: The default is the launch's.
    """

    samples: int | None = Field(default=None, ge=2, le=MAX_SAMPLES)
    noise: float = Field(default=0.05, gt=0, le=10)
    effective: float = Field(default=0.1, gt=0, le=1)
    threads: int = Field(default=1, ge=1, le=MAX_THREADS)
    seed: int = Field(default=0, ge=0)


class DpOptions(Section):
    """The options of `dp`. More of each is more exact, and takes more time and memory.

    An even count is raised by one, so that rest and no control are on the grid.

    Attributes:
        positions, speeds: Nodes for each joint. The defaults are 201 and 201 for one joint; for two, 41 and 15,
            or 25 and 31 if they must swing.
        actions: Levels for each motor; the default is 21 for one joint, 5 for two, and 11 if one has no motor.
    """

    positions: int | None = Field(default=None, ge=5)
    speeds: int | None = Field(default=None, ge=5)
    actions: int | None = Field(default=None, ge=3, le=201)


class Pi2Options(LqrOptions):
    """The options of `pi2`; see `solve_pi2`.

    Attributes:
        updates: The default suits the task.
        noise: At the start, roughly in rad.
        timing, masses: For a throw: the error in the release (s) and in the links' masses (a share) to forgive.
        guess: For a throw: the poses of an earlier one, to start from. With `updates=0` it is only aimed again.
        demonstration: For `armloop train reach`: a trial or a log to fit a movement primitive to.
        log: How to read that log, if its headers do not say.
        seed: The default is the launch's.
    """

    form: Literal["pi2", "black-box", "cma", "cmaes"] = "cmaes"
    samples: int = Field(default=127, ge=4, le=100_000)
    updates: int | None = Field(default=None, ge=0, le=1_000_000)
    noise: float | None = Field(default=None, gt=0, le=10)
    timing: float = Field(default=0.01, ge=0, le=0.03)
    masses: float = Field(default=0.1, ge=0, le=0.5)
    guess: list[list[float]] | None = None
    demonstration: FilePath | None = None
    log: LogSpec = LogSpec()
    threads: int = Field(default=1, ge=1, le=MAX_THREADS)
    seed: int = Field(default=0, ge=0)


class BasisOptions(Section):
    """The options of `basis`: `policy` is a file from `armloop train`."""

    policy: FilePath | None = None


CONTROLLERS = {
    "lqr": Kind("armloop.controllers.lqr:LqrController", "Linear-quadratic tracking and holding", LqrOptions),
    "ilqr": Kind("armloop.controllers.ilqr:IlqrController", "Optimise the whole motion, then track it", IlqrOptions),
    "mpc": Kind("armloop.controllers.receding:MpcController", "iLQR, replanned while the arm moves", MpcOptions),
    "mppi": Kind(
        "armloop.controllers.receding:MppiController",
        "Replanning by sampling, with no derivatives of the cost",
        MppiOptions,
    ),
    "impedance": Kind(
        "armloop.controllers.impedance:ImpedanceController", "Follow with soft springs, and press", Compliance
    ),
    "dp": Kind("armloop.controllers.dp:DpController", "A table over all states of one or two joints", DpOptions),
    "pi2": Kind("armloop.controllers.pi2:Pi2Controller", "Learn a motion from rollouts, by PI²", Pi2Options),
    "basis": Kind(
        "armloop.controllers.policies.controller:BasisController", "Run a policy from `armloop train`", BasisOptions
    ),
    "agent": Kind(
        "armloop.controllers.agent:AgentController", "Do what a Gymnasium agent sends, and else hold", Section
    ),
}

TRAINERS = {
    "dp": Kind("armloop.controllers.dp:train_table", "A table over all states"),
    "throw pi2": Kind("armloop.controllers.throw.table:train_table", "A table from target to motion"),
    "reach pi2": Kind("armloop.launch.imitation:imitate", "A movement primitive, from a demonstration"),
    "reach ilqr": Kind("armloop.controllers.policies.distilling:distil", "State feedback, distilled"),
    "swingup ilqr": Kind("armloop.controllers.policies.distilling:distil", "State feedback, distilled"),
}
"""By "task controller", or by controller alone: `trainer(task, seed, **controller options)` yields TrainingProgress."""

POLICIES = {
    "grid": Kind("armloop.controllers.dp:StoredDpController", "A table over all states"),
    "throws": Kind("armloop.controllers.throw.table:TableThrower", "A table from target to motion"),
    "primitive": Kind("armloop.controllers.pi2:Imitator", "A movement primitive"),
    "feedback": Kind("armloop.controllers.policies.feedback:FeedbackController", "State feedback on a basis"),
}
"""What runs each kind of policy file; see `BasisController`."""
