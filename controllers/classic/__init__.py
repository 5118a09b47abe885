"""Textbook methods for small problems. No arm controller imports them."""
