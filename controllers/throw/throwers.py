"""The controllers that find a throw before the run: `pi2` and `ilqr`."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.progress import log, progress
from armloop.common.schema import validate
from armloop.controllers.ilqr import optimise
from armloop.controllers.kinds import IlqrOptions
from armloop.controllers.pi2 import learning_options
from armloop.controllers.throw.collisions import collision
from armloop.controllers.throw.rehearsal import Rehearsal, Rehearsed, ThrowController
from armloop.controllers.throw.search import ThrowSearch, poses_of
from armloop.dynamics.arm import Arm
from armloop.planning.trajectory import Trajectory, feed_forward
from armloop.tasks.throw.task import STEPS, Throw

# All chosen by trial.
UPDATES = 300  # of PI², unless `updates` is given
_STARTS, _TRYOUT = 7, 30  # first guesses, and the updates that each gets before the best goes on
_ATTEMPTS = 3  # searches before a target is refused
_STEADY = 0.013  # of its length: a throw that scatters less, or less than half the tolerance, is good enough
_BEYOND = 2.0  # times as far as a target that was missed: where the next search takes its first guesses from
_RETREATS = (0.9, 0.75, 0.5)  # of the distance that a throw beyond the limits went: where the range is looked for
_FIRST_NOISE, _LATER_NOISE = 0.03, 0.01  # on the weights, roughly rad: wide to leave a guess, then narrow to refine
_MENDABLE, _LAST_NOISE = 0.15, 0.003  # arm lengths of miss that more learning may remove, and the noise for that
_JOINING = (1 + np.cos(np.pi * np.minimum(np.arange(STEPS + 1) / 80, 1))) / 2  # how another start fades, by knot


def learn(search: ThrowSearch, rehearsal: Rehearsal, updates: int, seed: int, earlier: ArrayLike | None) -> Rehearsed:
    """Return a throw that has passed its rehearsal, or refuse it. Each further attempt is longer.

    The first begins with the poses of an `earlier` throw, if given. It joins them during the wind-up.
    """
    task, safe_misses, passed = search.task, list[Array](), list[Rehearsed]()
    guess = None if earlier is None else checked("guess", earlier, STEPS + 1, task.arm.n)
    guess = None if guess is None else guess + np.outer(_JOINING, task.start - guess[0])
    steady = max(task.tolerance / 2, _STEADY * float(np.linalg.norm(task.target[:2] - task.base)))
    for attempt in range(_ATTEMPTS):
        own, count = seed * _ATTEMPTS + attempt, (updates or UPDATES) * (1 + attempt) if attempt else updates
        with progress("Learning the throw, again" if attempt else "Learning the throw", count) as show:
            # The swing that goes farthest can be slowed down, but one that fell short can rarely be stretched.
            first = search.toward(task.base + _BEYOND * (task.target[:2] - task.base)) if safe_misses else search
            poses = _first_motion(first, _STARTS * (1 + attempt), own) if guess is None or attempt else guess
            if count:
                learned = search.improve(
                    search.weights(poses), count, _LATER_NOISE, own,
                    on_update=lambda done, cost: show(done, f"cost {cost:.3g}"),
                )  # fmt: skip
                poses = poses_of(task, learned.weights)
        found = rehearsal.check(task, rehearsal.aim(task, poses))
        if isinstance(found, str):
            violation, outcome = found, rehearsal.run(task, poses)
            if not count or outcome.acted or collision(task, poses) or not np.isfinite(outcome.distance):
                continue
            if outcome.distance < _MENDABLE * task.arm.size:  # aiming knows no limits, so PI² takes up the miss
                beside = search.toward(task.target[:2] - outcome.miss[:2])
                poses = poses_of(task, beside.improve(search.weights(poses), count // 2, _LAST_NOISE, own).weights)
                found = rehearsal.check(task, rehearsal.aim(task, poses))
            if isinstance(found, str) and isinstance(found := rehearsal.check(task, poses, 0.5), str):
                safe_misses.append(outcome.miss)
                if outcome.distance > task.arm.size and not passed:  # another attempt would not make up so much
                    break
                continue
        passed.append(found)
        if not found.struck and found.forecast.scatter <= steady:
            break
    if passed:
        return min(passed, key=lambda each: (each.struck, each.forecast.scatter))
    goal = task.values["goal"]
    if safe_misses:
        raise _out_of_range(task, goal + min(safe_misses, key=lambda miss: float(np.linalg.norm(miss))))
    if 0.1 * task.arm.size < outcome.distance < np.inf:
        for landing in _nearer_landings(search, rehearsal, goal + outcome.miss, seed):
            raise _out_of_range(task, landing)
    raise InputError(
        f"No safe throw to ({task.target[0]:g}, {task.target[1]:g}) was found: {violation}. "
        "Move the target, or try another --seed or task.start, or a lighter task.ball."
    )


def _first_motion(search: ThrowSearch, starts: int, seed: int) -> Array:
    """Return the best of `starts` guesses, after a little learning."""
    task = search.task
    tried = [search.improve(weights, _TRYOUT, _FIRST_NOISE, seed) for weights in search.guesses(starts, seed)]
    best = min(tried, key=lambda each: each.cost + bool(collision(task, poses_of(task, each.weights))))
    return poses_of(task, best.weights)


def _nearer_landings(search: ThrowSearch, rehearsal: Rehearsal, unsafe: Array, seed: int) -> Iterator[Array]:
    """Yield where safe throws land. Straining for a distant target passes the limits, and so tells no range."""
    base = search.task.base
    for share in _RETREATS:
        with progress("Finding the arm's range"):
            nearer = search.toward(base + share * (unsafe[:2] - base))
            task, first = nearer.task, nearer.weights(_first_motion(nearer, _STARTS, seed))
            poses = poses_of(task, nearer.improve(first, UPDATES, _LATER_NOISE, seed).weights)
            outcome = rehearsal.run(task, poses)
        if not outcome.acted and np.isfinite(outcome.distance) and not collision(task, poses):
            yield task.values["goal"] + outcome.miss


def _out_of_range(task: Throw, landing: Array) -> InputError:
    asked, reach = (np.linalg.norm(point[:2] - task.base) for point in (task.target, landing))
    x, y, z = landing.round(2) + 0.0
    if landing[2] < task.values["goal"][2] - 0.01:
        why = f"the best throw rises to {z:.2f} m, over ({x:.2f}, {y:.2f}). Choose a lower or nearer one"
    elif asked - reach > np.linalg.norm(task.target[:2] - landing[:2]) / 2:
        why = (
            f"it is {asked:.2f} m from the arm, whose range that way is about {reach:.2f} m. "
            f"The best throw gets to ({x:.2f}, {y:.2f}). Choose a nearer target"
        )
    else:
        why = f"the best throw gets to ({x:.2f}, {y:.2f}). Choose a target nearer to that"
    return InputError(f"The target ({task.target[0]:g}, {task.target[1]:g}) is out of range: {why}.")


class Pi2Thrower(ThrowController):
    """Learns a throw by PI² as it is built, and performs it.

    Args:
        guess: A motion to start from, such as an earlier throw's. With `updates=0` it is only aimed again.
    """

    def __init__(self, arm: Arm, task: Throw, dt: float, guess: ArrayLike | None = None, **options: Any) -> None:
        self._options, self._guess = learning_options(options), guess
        super().__init__(arm, task, dt, self._options.bandwidth)
        began = time.monotonic()
        found = self._find(Rehearsal(self))
        log.info("Found a throw in %.1f s.", time.monotonic() - began)
        self.take(found)

    def _find(self, rehearsal: Rehearsal) -> Rehearsed:
        options = self._options
        updates = UPDATES if options.updates is None else options.updates
        return learn(ThrowSearch(self.task, options), rehearsal, updates, options.seed, self._guess)


class IlqrThrower(Pi2Thrower):
    """Optimises the task's problem by iLQR from a few first guesses, and performs the first throw that will do."""

    def __init__(self, arm: Arm, task: Throw, dt: float, **options: Any) -> None:
        self._solving = validate(IlqrOptions, {"iterations": 200} | options, "controller")
        super().__init__(arm, task, dt, bandwidth=self._solving.bandwidth)

    def _find(self, rehearsal: Rehearsal) -> Rehearsed:
        task, search, n = self.task, ThrowSearch(self.task, self._options), self.task.arm.n
        with progress("Planning the throw"):
            for weights in search.guesses(_STARTS + 1, 0):
                states = Trajectory.through(poses_of(task, weights), task.step).states
                torques = feed_forward(task.arm, states, task.step)
                problem = task.problem.with_parameters(**task.near(states[:, :n]))
                plan = optimise(problem, states[0], states, torques, self._solving)
                found = rehearsal.check(task, rehearsal.aim(task, plan.states[:, :n]))
                if not (isinstance(found, str) or found.struck):
                    return found
        violation = found if isinstance(found, str) else "a finger would strike the ball"
        super()._find(rehearsal)  # refuses a target out of range, and knows the range
        raise InputError(f"iLQR found no throw to this target: {violation}. PI² finds one: use --controller pi2.")
