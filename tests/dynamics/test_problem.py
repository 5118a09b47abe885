import math
import os
import subprocess
import sys

import numpy as np
import pytest

from armloop.common.errors import InputError
from armloop.controllers import solve_ilqr
from armloop.dynamics import Cost, LeastSquares, Problem, Rollouts, System
from armloop.dynamics.compiler import kernel


def integrator():
    return System(lambda x, u, dt, gain: x + dt * gain * u, nx=1, nu=1, dt=0.5, parameters={"gain": 2.0})


def test_costs_take_time_and_parameters_by_name():
    running = Cost(lambda x, u, t, aim: {"late": t, "off": (x - aim) ** 2})
    problem = Problem(integrator(), 3, running, LeastSquares(lambda x, aim: [x - aim]), {"aim": [[0], [1], [5]]})
    result = Rollouts(problem).run(problem.table(), [0.0], np.ones((1, 3, 1)), keep=["states", "spent"])
    assert result.states.ravel().tolist() == [0, 1, 2, 3]
    terms = {"late": 0.5 * (0 + 0.5 + 1), "off": 0.5 * 9, "final": 2.0}  # the last aim holds
    assert problem.cost_terms(result.states[0], np.ones((3, 1))) == pytest.approx(terms)
    assert result.costs[0] == pytest.approx(sum(terms.values()))
    assert result.spent[0] == pytest.approx([0, 0.25, 5.25])
    assert problem.window(2, 1).table()[:, [0, -1]].tolist() == [[1.0, 5.0], [1.5, 5.0]]


def test_changing_a_parameter_compiles_nothing(monkeypatch):
    problem = Problem(integrator(), 4, Cost(lambda x, u: 1e-9 * u**2), LeastSquares(lambda x, aim: x - aim), {"aim": 1})
    solve_ilqr(problem, [0])
    monkeypatch.setattr(kernel, "cached", lambda *_: pytest.fail("a kernel was built"))
    plan = solve_ilqr(problem.with_parameters(aim=3, gain=1), [0])
    np.testing.assert_allclose(plan.controls, 1.5, rtol=1e-5)


@pytest.mark.parametrize(
    "cost, message",
    [
        (lambda x, u: math.sin(x[0]), "casadi"),
        (lambda x, u: 1 if x[0] > 0 else 0, "casadi"),
        (lambda x, u, gian: x, "Did you mean 'gain'"),
    ],
)
def test_mistakes_in_a_cost_are_explained(cost, message):
    with pytest.raises(InputError, match=message):
        solve_ilqr(Problem(integrator(), 2, Cost(cost)), [0])


SCRIPT = """
import casadi as ca
from armloop.dynamics import Kernel
x = ca.SX.sym("x")
print(f"{Kernel(ca.Function('f', [x], [ca.sin(x) * x + 1]))([[2.0]])[0, 0]:.12f}")
"""


@pytest.mark.slow
def test_damaged_unwritable_and_contested_caches_and_an_old_cpu_give_right_results(tmp_path):
    def start(cache, **variables):
        environment = os.environ | {"ARMLOOP_CACHE": str(cache)} | variables
        return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True)

    def check(*processes):
        assert {process.communicate()[0] for process in processes} == {f"{2 * math.sin(2) + 1:.12f}\n"}

    cache = tmp_path / "cache"
    check(start(cache), start(cache))
    entries = list(cache.iterdir())
    assert len(entries) == 2  # the kernel, and Numba's loop
    for entry in entries:
        content = entry.read_bytes()
        entry.write_bytes(content[:-200] + bytes(200) if len(content) % 2 else content[: len(content) // 2])
    (tmp_path / "file").touch()
    check(
        start(cache), start(tmp_path / "file" / "cache"), start(cache, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    )


def test_parameters_reach_arguments_that_have_defaults_and_a_matrix_is_no_schedule():
    problem = Problem(integrator(), 0.3 / 0.1, final=Cost(lambda x, aim=0, other=2: other * aim), parameters={"aim": 5})
    assert problem.cost_terms(np.zeros((4, 1)), np.zeros((3, 1))) == {"final": 10}
    with pytest.raises(InputError, match="Flatten"):
        Problem(integrator(), 10, parameters={"Q": np.eye(2)})
