"""Park a mass with limits on force and speed. Clipping the LQR control keeps only the first."""

import numpy as np
from _plot import finish, panels

from armloop.controllers import LinearMPC, solve_lqr
from armloop.dynamics import Cost, Problem, System

A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
lqr = solve_lqr(A, B, np.eye(2), 0.1)
mass = System(lambda x, u: A @ x + B @ u, nx=2, nu=1, dt=1.0, low=-1, high=1)
running, final = Cost(lambda x, u: (x.T @ x + 0.1 * u**2) / 2), Cost(lambda x: x.T @ lqr.cost_to_go @ x / 2)
mpc = LinearMPC(Problem(mass, 10, running, final), low=[-np.inf, -0.55], high=[np.inf, 0.55])

ax = panels()
for label, control in [("MPC", mpc.control), ("clipped LQR", lambda x: np.clip(-lqr.gain @ x, -1, 1))]:
    states = [np.array([2.0, 0.0])]
    for _ in range(100):
        states.append(A @ states[-1] + B @ control(states[-1]))
    print(f"{label}: top speed {np.abs(states)[:, 1].max():.4f}")
    ax.plot(*np.transpose(states), ".-", label=label)
ax.axhline(-0.55, color="grey", linestyle=":", label="speed limit")
ax.set(xlabel="position", ylabel="speed")
ax.legend()
finish()
