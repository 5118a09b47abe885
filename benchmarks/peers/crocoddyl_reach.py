"""Crocoddyl's FDDP on the reach of benchmarks/solvers.py, with its own C++ models throughout. JSON in and out."""

import json
import sys
import time

import crocoddyl
import numpy as np
import pinocchio

request = json.load(sys.stdin)
model, joints = pinocchio.Model(), {-1: 0}
for index, link in enumerate(request["links"]):
    placement = pinocchio.SE3(np.array(link["rotation"]), np.array(link["origin"]))
    joints[index] = model.addJoint(joints[link["parent"]], pinocchio.JointModelRZ(), placement, f"joint{index}")
    inertia = pinocchio.Inertia(link["mass"], np.array(link["centre"]), np.array(link["inertia"]))
    model.appendBodyToJoint(joints[index], inertia, pinocchio.SE3.Identity())
tool = pinocchio.SE3(np.eye(3), np.array(request["tool"]))
frame = model.addFrame(pinocchio.Frame("tool", joints[request["tool_link"]], 0, tool, pinocchio.FrameType.OP_FRAME))
state, n = crocoddyl.StateMultibody(model), model.nv
x0 = np.r_[request["q0"], np.zeros(n)]


def action(reach, speed, effort, dt):
    costs = crocoddyl.CostModelSum(state)
    miss = crocoddyl.ResidualModelFrameTranslation(state, frame, np.array(request["target"]))
    costs.addCost("reach", crocoddyl.CostModelResidual(state, miss), reach)
    weights = crocoddyl.ActivationModelWeightedQuad(np.repeat([0.01, speed], n))
    costs.addCost("state", crocoddyl.CostModelResidual(state, weights, crocoddyl.ResidualModelState(state, x0)), 1.0)
    if effort:
        costs.addCost("effort", crocoddyl.CostModelResidual(state, crocoddyl.ResidualModelControl(state)), effort)
    dynamics = crocoddyl.DifferentialActionModelFreeFwdDynamics(state, crocoddyl.ActuationModelFull(state), costs)
    if any(request["armature"]):
        dynamics.armature = np.array(request["armature"])
    return crocoddyl.IntegratedActionModelEuler(dynamics, dt)


problem = crocoddyl.ShootingProblem(x0, [action(10, 0.1, 1e-4, 0.01)] * request["steps"], action(1000, 1, 0, 0))
problem.nthreads = 1
solver, best = crocoddyl.SolverFDDP(problem), np.inf
states, controls = [x0] * (request["steps"] + 1), [np.array(request["holding"])] * request["steps"]
for _ in range(request["rounds"]):
    start = time.process_time()
    solver.solve(states, controls, 200, True)
    best = min(best, time.process_time() - start)
print(json.dumps({"seconds": best, "cost": solver.cost, "iterations": solver.iter, "version": crocoddyl.__version__}))
