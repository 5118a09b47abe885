"""Solvers that work on a `Problem` or on matrices, and know no arm."""
