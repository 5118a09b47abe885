"""mink, TRAC-IK, Ruckig and toppra on the problems of benchmarks/moves.py. A peer that is not installed is left out.

pip install mink pytracik ruckig toppra
"""

import contextlib
import json
import sys
import time

import numpy as np

RESTARTS, ITERATIONS = 50, 40


def timed(solve, problems):
    """Return each problem's answer and the least CPU time of three tries, which counts all of a peer's threads."""
    rows = []
    for problem in problems:
        times = []
        for _ in range(3):
            began = time.process_time()
            answer = solve(*problem)
            times.append(time.process_time() - began)
        rows.append([answer, min(times)])
    return rows


def with_mink(request):
    import mink
    import mujoco

    model = mujoco.MjModel.from_xml_string(request["mjcf"])
    configuration, limits = mink.Configuration(model), [mink.ConfigurationLimit(model)]
    task = mink.FrameTask(request["site"], "site", position_cost=1.0, orientation_cost=0.5, lm_damping=0.1)

    def solve(position, quaternion):
        task.set_target(mink.SE3(np.r_[quaternion, position]))
        configuration.update(np.array(request["home"]))
        for attempt in range(RESTARTS):
            for _ in range(ITERATIONS):
                if np.abs(task.compute_error(configuration)).max() < request["tolerance"]:
                    return True
                configuration.integrate_inplace(
                    mink.solve_ik(configuration, [task], 1.0, "daqp", 1e-9, limits=limits), 1
                )
            configuration.update(np.random.default_rng(attempt).uniform(*model.jnt_range.T))
        return False

    return timed(solve, request["poses"])


def with_trac_ik(request):
    import pytracik

    solver = pytracik.TRAC_IK("link0", "tool", request["urdf"], 0.05, request["tolerance"], pytracik.SolveType.Speed)
    home, rows = np.array(request["home"]), []
    for position, (w, x, y, z) in request["poses"]:  # its two threads race, so it gets the wall clock
        times = []
        for _ in range(3):
            began = time.perf_counter()
            solved = pytracik.ik(solver, home, *position, x, y, z, w)[0] >= 0
            times.append(time.perf_counter() - began)
        rows.append([bool(solved), min(times)])
    return rows


def with_ruckig(request):
    import ruckig

    def solve(start, goal):
        given, trajectory = ruckig.InputParameter(len(start)), ruckig.Trajectory(len(start))
        given.current_position, given.target_position = start, goal  # no waypoints: it would send them to a server
        given.max_velocity, given.max_acceleration, given.max_jerk = request["limits"]
        ruckig.Ruckig(len(start)).calculate(given, trajectory)
        return trajectory.duration

    return timed(solve, request["moves"])


def with_toppra(request):
    import toppra

    speed, acceleration, _ = np.array(request["limits"])
    limits = [
        toppra.constraint.JointVelocityConstraint(speed),
        toppra.constraint.JointAccelerationConstraint(acceleration),
    ]

    def solve(places, poses, slopes):
        path, grid = toppra.SimplePath(places, np.array(poses), np.array(slopes)), np.linspace(0, places[-1], 200)
        problem = toppra.algorithm.TOPPRA(limits, path, gridpoints=grid, parametrizer="ParametrizeConstAccel")
        return problem.compute_trajectory().duration

    return timed(solve, request["curves"])


if __name__ == "__main__":
    asked, answers = json.load(sys.stdin), {}
    peers = {"mink": with_mink, "TRAC-IK": with_trac_ik, "Ruckig": with_ruckig, "toppra": with_toppra}
    for name in asked["peers"]:
        with contextlib.suppress(ImportError):
            answers[name] = peers[name](asked)
    print("\n" + json.dumps(answers))
