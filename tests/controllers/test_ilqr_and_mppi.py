import casadi as ca
import numpy as np
import pytest
from scipy import optimize

from armloop.common.errors import InputError
from armloop.controllers import solve_ilqr, solve_mppi
from armloop.controllers.solvers.mppi import sample_weights, temperature_for
from armloop.dynamics import Cost, LeastSquares, Problem, System, load_arm


def pendulum(limit=np.inf):
    def step(x, u):
        return [x[0] + 0.05 * x[1], x[1] + 0.05 * (-9.81 * ca.sin(x[0]) - 0.1 * x[1] + u)]

    running = Cost(lambda x, u: 0.5 * ((x[0] - np.pi) ** 2 + 0.1 * x[1] ** 2 + 0.1 * u**2))
    final = Cost(lambda x: 50 * ((x[0] - np.pi) ** 2 + 0.1 * x[1] ** 2))
    return Problem(System(step, nx=2, nu=1, dt=0.05, low=-limit, high=limit), 40, running, final)


@pytest.mark.parametrize("ddp", [False, True])
def test_pendulum_optimum(ddp):
    assert solve_ilqr(pendulum(), [0, 0], iterations=0).cost == pytest.approx(503.349824, abs=1e-6)
    plan = solve_ilqr(pendulum(), [0, 0], np.zeros((40, 1)), ddp=ddp)
    assert plan.report["converged"] and plan.iterations <= 50
    assert plan.cost == pytest.approx(6.38609257, abs=1e-6)
    assert plan.controls[0, 0] == pytest.approx(10.2838, abs=1e-3)
    assert plan.states[-1] == pytest.approx([3.137238, 0.010586], abs=1e-5)


def test_ddp_converges_quadratically_near_the_optimum():
    problem = pendulum()
    best = solve_ilqr(problem, [0, 0], tolerance=1e-14)
    near = solve_ilqr(problem, [0, 0], tolerance=1e-4).controls
    gaps = [solve_ilqr(problem, [0, 0], near, iterations=1, ddp=ddp).cost - best.cost for ddp in (False, True)]
    assert gaps[1] < gaps[0] / 100


def test_control_limits_give_the_bounded_optimum():
    problem = pendulum(limit=6)
    plan = solve_ilqr(problem, [0, 0], tolerance=1e-12)
    assert np.abs(plan.controls).max() == 6
    assert not plan.gains[np.abs(plan.controls[:, 0]) == 6].any()

    def cost(controls):
        th = w = total = 0.0
        for u in controls:
            total += 0.025 * ((th - np.pi) ** 2 + 0.1 * w**2 + 0.1 * u**2)
            th, w = th + 0.05 * w, w + 0.05 * (-9.81 * np.sin(th) - 0.1 * w + u)
        return total + 50 * ((th - np.pi) ** 2 + 0.1 * w**2)

    polished = optimize.minimize(cost, plan.controls[:, 0], bounds=[(-6, 6)] * 40)
    assert plan.cost == pytest.approx(polished.fun, abs=1e-6)


def test_one_step_solves_a_linear_problem():
    A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
    system = System(lambda x, u: A @ x + B @ u, nx=2, nu=1, dt=1)
    problem = Problem(system, 20, LeastSquares(lambda x, u: [x, 0.1**0.5 * u]), LeastSquares(lambda x: [10**0.5 * x]))
    plan = solve_ilqr(problem, [1, 0], iterations=1)
    assert plan.cost == pytest.approx(6.71632684, abs=1e-6)
    assert plan.gains[0, 0] == pytest.approx([2.61683504, 3.45337243], abs=1e-6)
    assert solve_ilqr(problem.window(0, 300), [1, 0], iterations=1).cost == pytest.approx(13.31722444 / 2, abs=1e-6)


def test_iiwa_reach_optimum(shared):
    arm = load_arm(shared / "models/iiwa14/iiwa14.xml", tool="link7", actuators="torque")
    q0, target = np.array([0, 0.5, 0, -1.2, 0, 0.8, 0]), np.array([0.3, 0.4, 0.6])
    running = LeastSquares(
        lambda x, u: [10**0.5 * (arm.tool_position(x[:7]) - target), 0.1 * (x[:7] - q0), 0.1**0.5 * x[7:], 0.01 * u]
    )
    final = LeastSquares(lambda x: [1000**0.5 * (arm.tool_position(x[:7]) - target), 0.1 * (x[:7] - q0), x[7:]])
    plan = solve_ilqr(
        Problem(arm.system(dt=0.01), 100, running, final),
        np.r_[q0, np.zeros(7)],
        np.tile(arm.holding_torque(q0), (100, 1)),
    )
    assert plan.cost == pytest.approx(0.4228107, abs=1e-7)


def test_a_guess_that_diverges_is_refused():
    problem = Problem(System(lambda x, u: x * x + u, nx=1, nu=1, dt=1), 30, LeastSquares(lambda x, u: [x, u]))
    with pytest.raises(InputError, match="first guess diverges"):
        solve_ilqr(problem, [3.0])


def test_temperature_meets_the_effective_sample_size():
    assert temperature_for(np.arange(100.0), 10) == pytest.approx(4.983289, abs=1e-6)
    costs = np.r_[np.arange(100.0), 1e30, np.nan, np.inf, -np.inf]
    weights = sample_weights(costs, 10)
    assert not weights[100:].any()
    assert 1 / (weights**2).sum() == pytest.approx(10)
    assert sample_weights(np.ones(4), 2).tolist() == [0.25] * 4


def particle(running):
    return Problem(System(lambda x, u: x + 0.02 * u, nx=1, nu=1, dt=0.02), 50, Cost(running), Cost(lambda x: 2 * x**2))


def test_mppi_finds_the_closed_form_control_whatever_the_threads():
    problem = particle(lambda x, u: u**2 / 2)
    plan = solve_mppi(problem, [1.0], iterations=20, samples=1000)
    np.testing.assert_allclose(plan.controls, -0.8, atol=0.03)
    assert plan.cost == pytest.approx(0.4, abs=1e-3)
    np.testing.assert_array_equal(
        solve_mppi(problem, [1.0], iterations=20, samples=1000, threads=2).controls, plan.controls
    )


def test_samples_with_a_nan_cost_get_no_weight_and_are_counted():
    problem = particle(lambda x, u: u**2 / 2 + 1e-9 * ca.sqrt(2.2 - u))
    first = solve_mppi(problem, [1.0], iterations=1, samples=1000)
    assert 40 < first.report["undefined"] < 200 and first.report["diverged"] == 0
    assert solve_mppi(problem, [1.0], iterations=20).cost == pytest.approx(0.4, abs=1e-3)
    hopeless = solve_mppi(particle(lambda x, u: ca.sqrt(-1 - u**2)), [1.0], np.full(50, 0.5), iterations=2)
    assert hopeless.report["usable"] == 0 and (hopeless.controls == 0.5).all()
