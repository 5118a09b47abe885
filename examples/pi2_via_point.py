"""PI² teaches a planar arm of ten links to pass its tip through a point on the way to its goal."""

import casadi as ca
import numpy as np
from _plot import finish, panels

from armloop.controllers import Dmp, double_integrator, solve_pi2
from armloop.dynamics import Cost, Problem

LINKS, DT, POINT = 10, 0.01, np.array([0.5, 0.5])
goal = np.r_[0.5, np.ones(LINKS - 1)] * np.pi / LINKS
burden = np.arange(LINKS, 0, -1) / np.arange(LINKS + 1).sum()  # joints near the base are dearer to move


def running(x, u, due):
    angles = ca.cumsum(x[:LINKS] + DT * (x[LINKS:] + DT * u))
    tip = ca.vertcat(ca.sum1(ca.cos(angles)), ca.sum1(ca.sin(angles))) / LINKS
    return 0.1 * ca.dot(burden, u**2) + due * 1e8 / DT * ca.sumsqr(tip - POINT)


problem = Problem(double_integrator(LINKS, DT), 50, Cost(running), parameters={"due": np.eye(50)[:, [29]]})
dmp, phase = Dmp(0.5, DT), np.linspace(0, 1, 51)
first = dmp.imitate(0.5 * phase, np.outer(10 * phase**3 - 15 * phase**4 + 6 * phase**5, goal))

paths, curves = panels(1, 2)
for form in ["black-box", "cma", "pi2"]:
    learned = solve_pi2(
        problem, np.zeros(2 * LINKS), dmp.toward(goal), first, form=form, noise=10, decay=0.997, updates=300,
        penalty=DT * burden,
    )  # fmt: skip
    print(f"{form}: cost {learned.curve[0]:.3g} to {learned.cost:.3g}")
    curves.semilogy(15 * np.arange(301), learned.curve, label=form)
for label, weights in [("before", first), ("after", learned.weights)]:
    angles = np.cumsum(dmp.poses(weights, np.zeros(LINKS), goal), axis=1)
    joints = np.cumsum(np.exp(1j * angles), axis=1) / LINKS
    paths.plot(joints[:, -1].real, joints[:, -1].imag, label=label)
paths.plot(np.r_[0, joints[30].real], np.r_[0, joints[30].imag], ".-", color="grey", label="the arm at 0.3 s")
paths.plot(*POINT, "k*", markersize=10)
paths.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
curves.set(xlabel="rollouts", ylabel="cost")
paths.legend(fontsize="small")
curves.legend()
finish()
