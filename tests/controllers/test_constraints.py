"""Constraints: iLQR holds them, no solver ignores them, and every task has those of its arm and scene."""

import casadi as ca
import mujoco
import numpy as np
import pytest
from scipy.optimize import minimize

from armloop.common.errors import InputError
from armloop.controllers import Axis, LinearMPC, solve_grid, solve_ilqr, solve_lqr, solve_mppi
from armloop.controllers.ilqr import IlqrController
from armloop.dynamics import Cost, LeastSquares, Problem, System, load_arm
from armloop.launch import run
from armloop.runtime import Command, State
from armloop.tasks import Reach, Task

STEPS, DT = 30, 0.1
CART = System(lambda x, u, dt: [x[0] + dt * x[1], x[1] + dt * u], nx=2, nu=1, dt=DT)


def parking(scale=1.0, speed=0.4):
    """A bound on the state, and one on its product with the control."""
    return Problem(
        CART,
        STEPS,
        LeastSquares(lambda x, u, scale: [scale * (x[0] - 1), 0.2 * scale * u]),
        LeastSquares(lambda x, scale: 5 * scale * (x[0] - 1)),
        {"scale": scale, "speed": speed},
        constraints=lambda x, u, speed: [x[1] - speed, u * (1 + x[1]) - 1.2],
    )


@pytest.mark.parametrize("scale", [1e-2, 1.0, 1e3])
def test_ilqr_finds_scipys_constrained_optimum_whatever_the_scale_of_the_cost(scale):
    def states(u):
        v = np.r_[0, np.cumsum(DT * u)]
        return np.r_[0, np.cumsum(DT * v[:-1])], v

    def cost(u):
        error = states(u)[0] - 1
        return (DT * (error[:-1] @ error[:-1] + 0.04 * u @ u) + 25 * error[-1] ** 2) / 2

    def room(u):
        return np.r_[0.4 - states(u)[1], 1.2 - u * (1 + states(u)[1][:-1])]

    best = minimize(cost, np.zeros(STEPS), constraints={"type": "ineq", "fun": room}, tol=1e-12)
    plan = solve_ilqr(parking(scale), [0, 0])
    assert plan.report["converged"] and plan.violation <= 1e-4
    assert plan.violation == pytest.approx(max(0, -room(plan.controls[:, 0]).min()), abs=1e-12)
    assert plan.cost / scale**2 == pytest.approx(best.fun, rel=1e-3)
    np.testing.assert_allclose(plan.controls[:, 0], best.x, atol=5e-3)
    assert solve_ilqr(parking(scale), [0, 0], plan).iterations < plan.iterations


def test_a_plan_says_when_it_cannot_hold_its_constraints():
    weak = System(lambda x, u, dt: [x[0] + dt * x[1], x[1] + dt * u], nx=2, nu=1, dt=DT, low=-1, high=1)
    late = Problem(weak, 10, Cost(lambda x, u: u**2), constraints=lambda x, u, t: (t > 0.95) * (1 - x[0]))
    plan = solve_ilqr(late, [0, 0])
    assert not plan.report["converged"] and plan.violation == pytest.approx(1 - 0.45, abs=1e-3)
    plan = solve_ilqr(parking(), [0, 0.7])  # nothing can mend the start, and all the rest is held
    assert plan.violation == pytest.approx(0.3) and plan.states[1:, 1].max() < 0.4 + 1e-4


def test_no_solver_ignores_constraints():
    problem = parking()
    with pytest.raises(InputError, match="cannot hold"):
        solve_grid(problem, [Axis(-1, 2, 11), Axis(-1, 1, 11)], [[-1], [1]])
    with pytest.raises(InputError, match="cannot hold"):
        LinearMPC(problem)
    plan = solve_mppi(problem, [0, 0], iterations=100, samples=256)
    assert plan.states[-1, 0] > 0.8 and plan.states[:, 1].max() - 0.4 <= plan.violation + 1e-6 < 0.01
    assert plan.cost == pytest.approx(sum(problem.cost_terms(plan.states, plan.controls).values()), rel=1e-3)


@pytest.mark.parametrize(
    "solve, options",
    [(solve_ilqr, each) for each in ({"iterations": -1}, {"iterations": 2.5}, {"tolerance": -1}, {"rounds": 0})]
    + [(solve_mppi, each) for each in ({"noise": -1}, {"noise": 0}, {"iterations": 0}, {"threads": 0}, {"seed": -1})],
)
def test_options_that_make_no_sense_are_refused(solve, options):
    with pytest.raises(InputError, match=next(iter(options))):
        solve(parking(), [0, 0], **options)


def test_weights_and_periods_that_make_no_sense_are_refused():
    with pytest.raises(InputError, match="Q has a negative weight"):
        solve_lqr(1, 1, -0.1, 1, steps=2)
    with pytest.raises(InputError, match="`final` weighs"):
        solve_lqr(1, 1, 1, 1, final=5)
    for key, value in (("bandwidth", 400), ("period", 9)):
        with pytest.raises(InputError, match=f"controller.{key} is"):
            run(task=Lift, arm="pendulum", controller="mpc", set={"rate": 100, f"controller.{key}": value})


class Lift(Task):
    """Knows nothing of obstacles or limits."""

    def make_problem(self):
        arm, n, height = self.arm, self.arm.n, self.arm.tool_position(self.arm.home)[2] + 0.25

        def running(x, u):
            q, v = x[:n], x[n:]
            return [100 * (arm.tool_position(q)[2] - height), q - arm.home, v, 0.1 * (u - arm.holding_torque(q))]

        return Problem(self.system, self.steps, LeastSquares(running))


@pytest.mark.slow
def test_a_plan_backs_off_from_a_ball_beside_its_start():
    ball = {"center": [0.3205, 0, 0.251], "radius": 0.02}  # under a centimetre from the gripper, and in its way
    trial = run(task=Lift, arm="so101", set={"scene.obstacles": [ball]})
    heights = load_arm("so101").tool_position(trial.q[[0, -1]])[:, 2]
    assert not trial.metrics["collisions"] and heights[1] - heights[0] > 0.2


def shelf_over(arm):
    centre = arm.tool_position(arm.home) + np.array([0.05, 0, 0.16])
    return {"obstacles": [{"center": centre.tolist(), "size": [0.2, 0.4, 0.01]}]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openarm", "so101"])
def test_a_users_task_is_planned_round_the_scene_and_within_the_limits(name):
    arm = load_arm(name, scene=shelf_over(load_arm(name)))
    still, data = np.zeros(arm.n), mujoco.MjData(arm.robot.model)
    plan = IlqrController(arm, Lift(arm, 0.004), 0.004).plan(State(0.0, arm.home, still, still, still, Command()))
    assert np.diff(arm.tool_position(plan.q[[0, -1]])[:, 2]) == pytest.approx(0.25, abs=0.005)
    speed, (least, most) = np.abs(plan.v / arm.limits.speed).max(), arm.robot.torque_range(plan.v[:-1])
    excess = (np.maximum(plan.torques - most, least - plan.torques) / arm.limits.torque).max()
    assert speed < 0.9 and excess <= 1e-4
    assert excess > -1e-3 if arm.actuators.curve else speed > 0.8  # so the limits did bind
    assert (plan.q > arm.limits.low).all() and (plan.q < arm.limits.high).all()
    for q in plan.q:
        arm.robot.place(data, q, still)
        mujoco.mj_forward(arm.robot.model, data)
        assert not data.ncon


@pytest.mark.slow
@pytest.mark.parametrize("controller", ["mpc", "mppi"])
def test_a_users_task_is_replanned_clear_of_the_scene(controller):
    arm = load_arm("openarm")
    trial = run({"scene": shelf_over(arm)}, task=Lift, controller=controller, set={"world.mass_scale": 1.05})
    assert not trial.metrics["collisions"] and trial.summary["interventions"] < 0.05 * trial.summary["ticks"]
    assert np.diff(arm.tool_position(trial.q[[0, -1]])[:, 2]) > 0.03


def slowed_reach():
    task = Reach(load_arm("so101"), 0.01)
    fastest = 0.7 * np.abs(task.reference[:, 5:]).max()
    return task.add_constraint(lambda x, u, most: {"speed": ca.fabs(x[5:]) - most}, most=fastest), fastest


@pytest.mark.slow
@pytest.mark.parametrize("controller", ["ilqr", "mpc"])
def test_a_constraint_is_added_to_a_built_in_task_in_a_line(controller):
    task, fastest = slowed_reach()
    trial = run(task=task.add_cost(lambda x, u: {"calm": 0.1 * x[5:]}), controller=controller)
    assert trial.metrics["reached"] and trial.metrics["cost_terms"]["calm"] > 0
    assert np.abs(trial.v).max() < 1.05 * fastest and trial.metrics["violations"]["speed"] < 0.05 * fastest
    assert all(event.details["violation"] <= 1e-4 for event in trial.events if event.kind == "plan")


def test_lqr_refuses_a_reference_that_breaks_a_constraint():
    with pytest.raises(InputError, match="'speed' would be passed"):
        run(task=slowed_reach()[0], controller="lqr")


@pytest.mark.slow
def test_a_speed_limit_is_held_on_servos_that_saturate():
    arm = load_arm("so101")
    running = LeastSquares(lambda x, u: [10 * (x[:5] - arm.home - 0.5), 0.1 * x[5:], 0.01 * u])
    problem = Problem(arm.system(0.01), 80, running, constraints=lambda x, u: [x[5:] - 0.5, -0.5 - x[5:]])
    plan = solve_ilqr(problem, np.r_[arm.home, np.zeros(5)], np.tile(arm.home, (80, 1)))
    assert np.abs(plan.states[:, 5:]).max() < 0.5 + 1e-4 and (plan.states[-1, :5] - arm.home > 0.1).all()
    at_full_speed = sum(0.01 / 2 * 500 * (0.5 - 0.005 * k) ** 2 for k in range(80))  # no plan can cost less
    assert plan.report["converged"] and at_full_speed < plan.cost < 1.01 * at_full_speed
    np.testing.assert_allclose(arm.rollout(plan.states[0], plan.controls[None], 0.01)[0], plan.states, atol=1e-9)
