"""The Riccati equation swept backward, and the co-states that it gives without a second sweep."""

import numpy as np
from _plot import finish, panels

from armloop.controllers import solve_lqr

A, B, Q, R, STEPS = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]]), np.eye(2), 0.1, 40
finite, endless = solve_lqr(A, B, Q, R, steps=STEPS, final=10 * Q), solve_lqr(A, B, Q, R)
states = [np.array([1.0, 0.0])]
for gain in finite.gain:
    states.append((A - B @ gain) @ states[-1])

costates = [10 * Q @ states[-1]]  # by the maximum principle
for x in states[-2::-1]:
    costates.insert(0, Q @ x + A.T @ costates[0])
slopes = np.matvec(finite.cost_to_go, states)
print(f"Cost {finite.cost(states[0]):.4f}; the co-states differ from S x by {np.abs(costates - slopes).max():.0e}")

left, right = panels(1, 2)
for (i, j), colour in zip([(0, 0), (0, 1), (1, 1)], ["C0", "C1", "C2"], strict=True):
    left.plot(finite.cost_to_go[:, i, j], colour, label=f"S[{i}, {j}]")
    left.axhline(endless.cost_to_go[i, j], color=colour, linestyle=":")
left.set(xlabel="step", title="Cost-to-go (dotted: no end)")
left.legend()
right.plot(slopes, label=["S x, position", "S x, speed"])
right.plot(costates, "k.", markersize=3)[0].set_label("co-states")
right.set(xlabel="step", title="Its slope along the path")
right.legend()
finish()
