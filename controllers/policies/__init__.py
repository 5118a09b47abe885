"""Policies: made ahead of time by `armloop train`, kept in a file, and run by the `basis` controller."""
