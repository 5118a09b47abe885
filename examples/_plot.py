"""`python examples/NAME.py` shows its plot, and `python examples/NAME.py FILE.png` saves it."""

import sys

import matplotlib.pyplot as plt


def panels(rows=1, columns=1):
    """Return the axes of a new figure."""
    size = min(5.0 + 2.5 * (columns - 1), 10), 1.0 + 2.4 * rows
    return plt.subplots(rows, columns, figsize=size, layout="constrained")[1]


def finish():
    if len(sys.argv) > 1:
        plt.savefig(sys.argv[1], dpi=80)
    else:
        plt.show()
