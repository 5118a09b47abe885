"""The controllers that find a throw before the run: `pi2` and `ilqr`."""

import time
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.common.progress import log, progress
from armloop.common.schema import validate
from armloop.controllers.following import bandwidth, feed_forward
from armloop.controllers.ilqr import solve_ilqr
from armloop.controllers.kinds import IlqrOptions, Pi2Options
from armloop.controllers.pi2.primitives import states_of
from armloop.controllers.plan import Plan
from armloop.controllers.throwing.rehearsal import Rehearsal
from armloop.controllers.throwing.search import Search, poses_of
from armloop.controllers.tracking import steadied
from armloop.dynamics.arm import Arm
from armloop.runtime.interface import Command, State
from armloop.tasks.throw import STEPS, Throw

UPDATES = 300

_STARTS, _TRYOUT = 4, 40  # first guesses, and the updates that each gets before the best goes on
_ATTEMPTS = 3
_FIRST_NOISE, _LATER_NOISE = 0.03, 0.01


def learn(search: Search, rehearsal: Rehearsal, updates: int, seed: int, guess: Array | None = None) -> Array:
    """Return a motion that has passed its rehearsal, or refuse the throw. Each further attempt is longer."""
    task, landings = search.task, []
    for attempt in range(_ATTEMPTS):
        own, count = seed * _ATTEMPTS + attempt, (updates or UPDATES * bool(attempt)) * (1 + attempt)
        with progress("Learning the throw" + ", again" * bool(attempt), count) as show:
            if guess is None or attempt:
                guesses = search.guesses(_STARTS * (1 + attempt), own)
                tried = [search.improve(weights, _TRYOUT, _FIRST_NOISE, own) for weights in guesses]
                best = min(
                    tried, key=lambda each: each.cost + bool(task.collision(poses_of(task, each.weights)))
                )
                guess = poses_of(task, best.weights)
            learned = search.improve(
                search.weights(guess),
                count,
                _LATER_NOISE,
                own,
                on_update=lambda done, cost: show(done, f"cost {cost:.3g}"),
            )
        poses = poses_of(task, learned.weights) if count else guess
        aimed = rehearsal.aim(task, poses)
        if not (trouble := rehearsal.trouble(task, aimed)):
            return aimed
        miss, acted = rehearsal.run(task, poses)
        if count and not acted and not task.collision(poses):
            if np.linalg.norm(miss) <= task.tolerance / 2:
                return poses
            landings.append(miss)
            if np.linalg.norm(miss) > task.arm.size:  # another attempt would not make up so much
                break
    raise _refusal(task, landings, str(trouble))


def _refusal(task: Throw, misses: list[Array], trouble: str) -> InputError:
    x, y, _ = task.target
    if not misses:
        return InputError(
            f"No safe throw to ({x:g}, {y:g}) was found: {trouble}. "
            "Move the target, or try another --seed or task.start."
        )
    landing = task.values["goal"] + min(misses, key=lambda miss: float(np.linalg.norm(miss)))
    asked, reach = (np.linalg.norm(point[:2] - task.base) for point in (task.target, landing))
    low = f", {landing[2]:.2f} m up" * bool(landing[2] < task.values["goal"][2] - 0.01)
    return InputError(
        f"The target ({x:g}, {y:g}) is out of range: it is {asked:.2f} m from the arm, whose range that way is about "
        f"{reach:.2f} m. The best throw gets to ({landing[0]:.2f}, {landing[1]:.2f}){low}. Choose a nearer target."
    )


class Pi2Thrower:
    """Learns a throw by PI², and performs it.

    Args:
        guess: A motion to start from, such as an earlier throw's. With `updates=0` it is only aimed again.

    Attributes:
        motion: The poses that `reset` found, (STEPS + 1, n).
    """

    def __init__(self, arm: Arm, task: Throw, dt: float, guess: Array | None = None, **options: Any) -> None:
        self._task, self._options = task, validate(Pi2Options, options, "controller")
        self._guess = None if guess is None else checked("guess", guess, STEPS + 1, arm.n)

    def reset(self, state: State) -> None:
        if not hasattr(
            self, "motion"
        ):  # a run on a bus resets twice, and the throw does not depend on the state
            began, rehearsal = time.monotonic(), Rehearsal(self._task, self._options.bandwidth)
            self.motion, self._performer = self._find(rehearsal), rehearsal.performer
            log.info("Found a throw in %.1f s.", time.monotonic() - began)
        self._performer.prepare(self.motion, state)

    def _find(self, rehearsal: Rehearsal) -> Array:
        options = self._options
        updates = UPDATES if options.updates is None else options.updates
        return learn(Search(self._task, options), rehearsal, updates, options.seed, self._guess)

    def act(self, state: State) -> Command:
        return self._performer.act(state)


class IlqrThrower(Pi2Thrower):
    """Optimises the task's problem by iLQR from a few first guesses, and performs the first throw that will do."""

    def __init__(self, arm: Arm, task: Throw, dt: float, **options: Any) -> None:
        self._solving = validate(IlqrOptions, {"iterations": 200} | options, "controller")
        super().__init__(arm, task, dt, bandwidth=self._solving.bandwidth)

    def _find(self, rehearsal: Rehearsal) -> Array:
        task, search, n = self._task, Search(self._task, self._options), self._task.arm.n
        with progress("Planning the throw"):
            for weights in search.guesses(2 * _STARTS, 0):
                states = states_of(poses_of(task, weights), task.step)
                guess = Plan(states, feed_forward(task.arm, states, task.step), np.empty(0))
                plan = solve_ilqr(
                    task.problem, states[0], steadied(task.problem, guess, bandwidth(task.step)),
                    iterations=self._solving.iterations, tolerance=1e-5, ddp=self._solving.ddp,
                )  # fmt: skip
                poses = rehearsal.aim(task, plan.states[:, :n])
                if not (trouble := rehearsal.trouble(task, poses)):
                    return poses
        super()._find(rehearsal)  # refuses a target out of range, and knows the range
        raise InputError(
            f"iLQR found no throw to this target: {trouble}. PI² finds one: use --controller pi2."
        )
