"""A table from target to motion, so that a new target needs no optimisation."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.controllers.kinds import LqrOptions
from armloop.controllers.pi2 import learning_options
from armloop.controllers.policies.file import RETRAIN, Policy, TrainingProgress, identity
from armloop.controllers.solvers.bases import Polynomial, basis_from
from armloop.controllers.solvers.fitting import Fit, fit_basis
from armloop.controllers.throw.rehearsal import Rehearsal, ThrowController
from armloop.controllers.throw.search import SHAPES, ThrowSearch, poses_of
from armloop.controllers.throw.throwers import UPDATES, learn
from armloop.dynamics.arm import Arm
from armloop.tasks.throw.task import Throw

_SPREAD = np.array([0.3, 0.4])  # the default in x and y, as shares of the distance to the target; chosen by trial
# The throws grow outward. For each stage: its share of the spread, the degree that smooths what PI² has learned, and
# the degree of its table.
_STAGES = ((0.1, 2, 3), (0.5, 2, 5), (0.75, 3, 6), (1.0, 4, 7))
_GROWING = 0.5  # the share of the training's time that passes before the widest table is begun
_NOISE = 0.004  # on the weights: small, so that a throw stays like its neighbour; chosen by trial
_CHECKS = 36  # random targets on which a table is rehearsed, beside its edges and centre


class _Ring(NamedTuple):
    """The `smooth` throws within `reach` of the target (m, (2,)), and the `degree` of the table that they are for."""

    smooth: Fit
    reach: Array
    degree: int


def _lattice(count: int) -> Array:
    """Return points over the square from -1 to 1, closer together near its edges, where polynomials stray."""
    return np.array(list(itertools.product(np.cos(np.linspace(0, np.pi, count)), repeat=2)))


def _conditions(task: Throw) -> dict[str, Any]:
    """Return what a table's throws depend on, by the option that sets it."""
    return {
        "task.ball.mass": task.ball.mass,
        "task.ball.radius": task.ball.radius,
        "task.drag": task.ball.drag,
        "task.drag_scale": task.drag_scale,
        "task.bin": task.bin and {"height": round(float(task.target[2]), 6), "diameter": 2 * task.bin.radius},
        "scene.floor": task.floor,
        "task.start": task.start.round(6).tolist(),
    }


def train_table(task: Throw, launch_seed: int, /, **options: Any) -> Iterator[TrainingProgress]:
    """Learn the throws to the targets within `task.options.spread` of the task's.

    Neighbouring throws must resemble each other, or what lies between them is no throw at all. So each starts from
    its nearest neighbour, a polynomial smooths them, and only then are they aimed.
    """
    given = learning_options({"seed": launch_seed} | options)
    task = task.toward(task.target, aim=(0.0, 0.0))  # a run adds its own aim to what it looks up
    search, centre = ThrowSearch(task, given), task.target[:2]
    rehearsal = Rehearsal(ThrowController(task.arm, task, task.dt, given.bandwidth), rough=True)  # a run aims again
    tracking = given.model_dump(include={"bandwidth"})  # the throws are aimed for this feedback, so a run needs it
    usual = np.ceil(20 * _SPREAD * max(np.linalg.norm(centre - task.base), task.arm.size)) / 20
    spread = np.array(task.options.spread or usual)
    updates = UPDATES if given.updates is None else given.updates
    places, learned = [centre], [search.weights(learn(search, rehearsal, updates, given.seed, given.guess).poses)]
    yield from (TrainingProgress(0.0, cost, "cost of the first throw") for cost in search.curve)
    random = np.random.default_rng(given.seed)

    def finished(done: float, table: Fit, reach: Array, miss: float) -> TrainingProgress:
        low, high = centre - reach, centre + reach
        policy = Policy(
            "throws", "Throw", identity(task.arm),
            f"targets with x from {low[0]:.3g} to {high[0]:.3g} m and y from {low[1]:.3g} to {high[1]:.3g} m",
            {"basis": table.basis.describe(), "step": task.step, "conditions": _conditions(task), **tracking},
            {"weights": table.weights, "low": low, "high": high},
        )  # fmt: skip
        return TrainingProgress(done, 1000 * miss, "worst miss on the model, mm", policy)

    stages: list[_Ring] = []
    count = sum(4 * smoothing for _, smoothing, _ in _STAGES)
    for share, smoothing, degree in _STAGES:
        reach = share * spread
        for place in (centre + reach * point for point in _lattice(smoothing + 1) if np.abs(point).max() > 0.99):
            nearest = learned[np.linalg.norm(np.array(places) - place, axis=1).argmin()]
            learned.append(search.toward(place).improve(nearest, updates // 2, _NOISE, given.seed).weights)
            places.append(place)
            yield TrainingProgress(done := _GROWING * (len(places) - 1) / count)
        smooth = fit_basis(Polynomial(smoothing, centre, reach), places, np.reshape(learned, (len(places), -1)))
        stages.append(_Ring(smooth, reach, degree))
        # The first table is made at once, so that Ctrl-C has something to keep.
        if len(stages) == 1 and not isinstance(first := _tabulate(search, rehearsal, stages[0], random), str):
            yield finished(done, *first)

    problem = None
    for stage in reversed(stages[1:]):  # aiming takes most of the time, and only the widest table that holds is wanted
        if not isinstance(made := _tabulate(search, rehearsal, stage, random), str):
            yield finished(1.0, *made)
            break
        problem = made
    else:
        if isinstance(first, str):
            raise InputError(f"{first} Choose another task.target, or a smaller task.spread.")
    if problem:
        log.warning("%s The table stops short of there.", problem)


def _tabulate(
    search: ThrowSearch, rehearsal: Rehearsal, stage: _Ring, random: np.random.Generator
) -> tuple[Fit, Array, float] | str:
    """Aim a stage's throws. Return their table, its reach and its worst miss (m); or where and why a throw fails."""
    task, centre, (smooth, reach, degree) = search.task, search.task.target[:2], stage

    def aimed(place: Array) -> Array:
        return rehearsal.aim(task.toward(place), _motion(task, smooth, place), rounds=30)

    def worst_miss(points: Array, motion: Callable[[Array], Array]) -> float | str:
        worst = 0.0
        for place in centre + reach * points:
            violation, outcome = rehearsal.violation(task.toward(place), motion(place))
            if violation:
                return f"At ({place[0]:.2f}, {place[1]:.2f}), {violation}."
            worst = max(worst, outcome.distance)
        return worst

    if isinstance(miss := worst_miss(_lattice(2), aimed), str):  # the corners fail first, and are soon tried
        return miss
    nodes = centre + reach * _lattice(degree + 2)
    table = fit_basis(Polynomial(degree, centre, reach), nodes, [search.weights(aimed(each)).ravel() for each in nodes])
    miss = worst_miss(np.vstack([_lattice(3), random.uniform(-1, 1, (_CHECKS, 2))]), partial(_motion, task, table))
    return miss if isinstance(miss, str) else (table, reach, miss)


def _motion(task: Throw, table: Fit, place: Array) -> Array:
    return poses_of(task, table.at(place).reshape(task.arm.n, SHAPES.shape[1]))


class TableThrower(ThrowController):
    """Looks a throw up, aims and rehearses it on this arm in this scene, and performs it."""

    def __init__(self, arm: Arm, task: Throw, dt: float, policy: Policy) -> None:
        tracking = validate(LqrOptions, {"bandwidth": policy.details.get("bandwidth")}, "The policy")
        super().__init__(arm, task, dt, tracking.bandwidth)
        place, arrays, self.step = task.values["goal"][:2], policy.arrays, float(policy.details["step"])
        if (place < checked("low", arrays["low"], 2) - 1e-9).any() or (place > arrays["high"] + 1e-9).any():
            raise InputError(
                f"The target ({place[0]:g}, {place[1]:g}) is outside this policy's range, which is {policy.range}. "
                "Train with another task.target or task.spread, or leave out --policy."
            )
        for key, value in _conditions(task).items():
            if (trained := policy.details["conditions"][key]) != value:
                raise InputError(
                    f"This policy was made with {key} {trained}, and this run has {value}. Set that, or train again."
                )
        if not abs(self.step / task.step - 1) < 0.03:
            raise InputError("This policy was made with another task.wind_up. Set that, or train again.")
        rehearsal = Rehearsal(self)
        poses = _motion(task, Fit(basis_from(policy.details["basis"]), arrays["weights"]), place)
        if isinstance(found := rehearsal.check(task, rehearsal.aim(task, poses)), str):
            raise InputError(f"In the planned motion {found}. {RETRAIN}")
        self.take(found)
