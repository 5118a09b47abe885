"""Control a mass that is pushed about, seeing only a noisy position: LQR on a Kalman filter's mean."""

import numpy as np
from _plot import finish, panels

from armloop.controllers import KalmanFilter, solve_lqg

A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
pushes, blur = np.array([0.01, 0.1]), 0.1
lqg = solve_lqg(KalmanFilter(A, B, C=[1, 0], W=np.diag(pushes**2), V=blur**2), Q=np.eye(2), R=0.1)
print(f"In the long run a step costs {lqg.expected_cost:.5f}")

random, x, record = np.random.default_rng(0), np.array([1.5, 0.0]), []
for _ in range(80):
    y = x[0] + random.normal(0, blur)
    u = lqg.control(y)
    x = A @ x + B @ u + random.normal(0, pushes)
    record.append([y, x[0], lqg.filter.mean[0], np.sqrt(lqg.filter.covariance[0, 0])])
measured, true, predicted, deviation = np.transpose(record)

ax, steps = panels(), np.arange(1, 81)
ax.fill_between(
    steps, predicted - 2 * deviation, predicted + 2 * deviation, alpha=0.3, label="predicted, ±2 deviations"
)
ax.plot(steps, true, "k", label="true")
ax.plot(steps - 1, measured, "C1.", label="measured")
ax.set(xlabel="step", ylabel="position")
ax.legend()
finish()
