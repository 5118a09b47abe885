"""Diffusions, and their control by path integrals."""
