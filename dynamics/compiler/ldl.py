"""Linear systems on CasADi symbols."""

from typing import Any

import casadi as ca


def solve(matrix: Any, right: Any) -> Any:
    """Solve a symmetric positive definite system by an unrolled LDL, from the last joint to the first."""
    rows, sides = ca.vertsplit(matrix), ca.vertsplit(right)
    for k in reversed(range(len(rows))):
        pivot = -1 / rows[k][k]  # CasADi would turn each product with `1 / x` into a division
        factors = rows[k] * pivot
        for i in range(k):
            rows[i], sides[i] = rows[i] + factors[i] * rows[k], sides[i] + factors[i] * sides[k]
        rows[k], sides[k] = factors, -(sides[k] * pivot)
    for k in range(1, len(rows)):
        for i in range(k):  # in this order, only the last term waits for the row before
            sides[k] += rows[k][i] * sides[i]
    return ca.vertcat(*sides)
