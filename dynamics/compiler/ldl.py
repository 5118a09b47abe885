"""Linear systems on CasADi symbols."""

from typing import Any

import casadi as ca


def solve(matrix: Any, right: Any) -> Any:
    """Solve a symmetric positive definite system by an unrolled LDL, from the last joint to the first."""
    rows, sides = ca.vertsplit(matrix), ca.vertsplit(right)
    for k in reversed(range(len(rows))):
        pivot = 0.5 / (0.5 * rows[k][k])  # CasADi would turn each product with `1 / x` into a division
        for i in range(k):
            factor = rows[k][i] * pivot
            rows[i], sides[i] = rows[i] - factor * rows[k], sides[i] - factor * sides[k]
        rows[k], sides[k] = rows[k] * pivot, sides[k] * pivot
    for k in range(1, len(rows)):
        sides[k] -= rows[k][:k] @ ca.vertcat(*sides[:k])
    return ca.vertcat(*sides)
