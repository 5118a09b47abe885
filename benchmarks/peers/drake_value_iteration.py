"""Drake's FittedValueIteration on its own pendulum. Reads the grid as JSON, and prints the best time and the values."""

import json
import logging
import sys
import time

import numpy as np
from pydrake.examples import PendulumPlant
from pydrake.systems.analysis import Simulator
from pydrake.systems.controllers import DynamicProgrammingOptions, FittedValueIteration, PeriodicBoundaryCondition

logging.getLogger("drake").setLevel(logging.WARNING)
request = json.load(sys.stdin)
plant = PendulumPlant()
simulator = Simulator(plant)
options = DynamicProgrammingOptions()
options.periodic_boundary_conditions = [PeriodicBoundaryCondition(0, 0.0, 2 * np.pi)]
options.discount_factor, options.convergence_tol = request["discount"], request["tolerance"]
torque = plant.get_input_port()


def cost(context):
    state = context.get_continuous_state_vector()
    return 2 * ((state[0] - np.pi) ** 2 + state[1] ** 2) + torque.Eval(context)[0] ** 2


grids, times = [set(nodes) for nodes in request["axes"]], []
for _ in range(request["rounds"]):
    start = time.perf_counter()
    _, values = FittedValueIteration(simulator, cost, grids, [set(request["torques"])], request["dt"], options)
    times.append(time.perf_counter() - start)
# Drake's first axis changes fastest.
print(json.dumps({"seconds": min(times), "values": values.reshape(len(grids[1]), -1).T.tolist()}))
