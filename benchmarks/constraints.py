"""A reach with hard constraints, beside fatrop on one core.

It is the reach of benchmarks/solvers.py on the iiwa, with speeds held to 70% of their limits and the tool kept out of
a ball of radius 0.12 m in its way. Both sides start from holding still. fatrop gets the same equations as CasADi
functions, with multiple shooting and the speeds as bounds. CasADi interprets those, which is most of fatrop's time,
so a second row leaves their evaluation out: no compiler could make fatrop faster than that. Times are CPU times.
"""

import functools
import time
import timeit

import casadi as ca
import numpy as np

from armloop.controllers import solve_ilqr

from .harness import Row, duration, versus
from .solvers import Reach

STEPS, RADIUS = 100, 0.12


def fatrop(reach, problem, speed, outside):
    """Return a function that solves the problem, and gives its cost, its time and the evaluations' part of that."""
    n, table, system = reach.arm.n, problem.table(), problem.system
    running, final = problem.running, problem.final
    variables, guess, most, gaps, equal, cost = [], [], [], [], [], 0
    states = [ca.SX.sym("x", 2 * n) for _ in range(STEPS + 1)]
    for k, x in enumerate(states):
        u = ca.SX.sym("u", n * (k < STEPS))
        variables += [x, u]
        guess += [reach.x0, reach.holding[: u.numel()]]
        most += [np.full(n, np.inf), speed, np.full(u.numel(), np.inf)]
        cost += ca.sumsqr((running(x, u, table[k]) if k < STEPS else final(x, 0, table[k]))[0]) / 2
        rows = [(states[k + 1] - system.function(x, u, system.dt), True)] if k < STEPS else []
        for row, equality in [*rows, (outside(x), False) if k else (x - reach.x0, True)]:
            gaps.append(row)
            equal += [equality] * row.numel()
    nlp = {"x": ca.vertcat(*variables), "f": cost, "g": ca.vertcat(*gaps)}
    options = {"structure_detection": "auto", "equality": equal, "print_time": False}
    solver = ca.nlpsol("reach", "fatrop", nlp, options | {"fatrop": {"print_level": 0, "tol": 1e-6}})
    most, least = np.concatenate(most), np.where(equal, 0.0, -np.inf)

    def solve():
        start = time.process_time()
        cost = float(solver(x0=np.concatenate(guess), lbx=-most, ubx=most, lbg=least, ubg=0)["f"])
        seconds = time.process_time() - start
        return cost, seconds, sum(value for name, value in solver.stats().items() if name.startswith("t_proc_nlp"))

    return solve


def measure():
    reach = Reach("iiwa14", [0, 0.5, 0, -1.2, 0, 0.8, 0], [0.3, 0.4, 0.6])
    arm, free, speed = reach.arm, reach.problem(STEPS), 0.7 * reach.arm.limits.speed
    centre = (arm.tool_position(reach.q0) + reach.target) / 2 + [0.03, 0.03, -0.02]

    def outside(x):
        return RADIUS - ca.norm_2(arm.tool_position(x[: arm.n]) - centre)

    problem = free.extended(constraints=lambda x, u: [ca.fabs(x[arm.n :]) - speed, outside(x)])
    ours = functools.partial(solve_ilqr, problem, reach.x0, np.tile(reach.holding, (STEPS, 1)))
    plan, theirs = ours(), fatrop(reach, free, speed, outside)
    costs, totals, evaluations = np.transpose([theirs() for _ in range(5)])
    np.testing.assert_allclose(plan.cost, costs, rtol=1e-4)
    assert plan.violation <= 1e-4
    seconds, bare = min(timeit.repeat(ours, timer=time.process_time, repeat=5, number=1)), min(totals - evaluations)
    work = f"`solve_ilqr` with constraints, iiwa14, to cost {plan.cost:.5g}, held to {plan.violation:.0e}"
    yield versus(work, seconds, "fatrop", min(totals))
    yield Row(
        "the same", duration(seconds), f"fatrop, were its functions free: {duration(bare)}", f"{bare / seconds:.1f}×"
    )
