"""A decision process small enough to solve by hand: two states, two actions, discount 0.9."""

import numpy as np

from armloop.controllers import FiniteProblem

REWARD = np.array([[1.0, 0], [2, 3]])
CHANCE_OF_ONE = np.array([[0.1, 0.8], [0.9, 0.3]])
EVEN = np.full((2, 2), 0.5)
TARGET = np.array([[0.2, 0.8], [0.9, 0.1]])


def two_states():
    def step(*pair):
        return {0: 1 - CHANCE_OF_ONE[pair], 1: CHANCE_OF_ONE[pair]}

    return FiniteProblem([0, 1], [0, 1], step, lambda *pair: -REWARD[pair])
