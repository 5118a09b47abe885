"""Mountain car and the pendulum, with the dynamics of Gymnasium's MountainCar-v0 and Pendulum-v1."""

import casadi as ca
import numpy as np

from armloop.controllers import Axis, solve_grid
from armloop.dynamics import Cost, Problem, System

TIME = Cost(lambda x, u: 1)
SQUARES = Cost(lambda x, u: ca.sumsqr(x) + ca.sumsqr(u))


def clip(value, low, high):
    return ca.fmin(ca.fmax(value, low), high)


def mountain_car(steps=None):
    def step(x, push):
        speed = clip(x[1] + 0.001 * push - 0.0025 * ca.cos(3 * x[0]), -0.07, 0.07)
        place = clip(x[0] + speed, -1.2, 0.6)
        return [place, ca.if_else(place <= -1.2, ca.fmax(speed, 0), speed)]

    return Problem(System(step, 2, 1, 1.0), steps, TIME)


def on_top(x):
    return ca.logic_and(x[0] >= 0.5, x[1] >= 0)


def mountain_car_table(nodes, discount=1):
    axes = [Axis(-1.2, 0.6, nodes), Axis(-0.07, 0.07, nodes)]
    return solve_grid(mountain_car(), axes, [-1, 0, 1], discount, goal=on_top, failure=500)


def drive(place, speed, push):
    """The car's dynamics, written apart from the problem's: the next place and speed, and whether it is on top."""
    speed = np.clip(speed + 0.001 * push - 0.0025 * np.cos(3 * place), -0.07, 0.07)
    place = np.clip(place + speed, -1.2, 0.6)
    return place, np.where(place == -1.2, np.maximum(speed, 0), speed), (place >= 0.5) & (speed >= 0)


def steps_to_the_top(policy, count=201):
    """From evenly spaced starts."""
    place, speed, steps = np.linspace(-0.6, -0.4, count), np.zeros(count), np.zeros(count)
    driving = np.ones(count, dtype=bool)
    for _ in range(200):
        steps += driving
        place, speed, done = drive(place, speed, policy(np.c_[place, speed])[:, 0])
        driving &= ~done
    return steps


def pendulum(steps=None):
    """Upright at 0. Costs are for a step, and not for a second."""

    def step(x, torque):
        speed = clip(x[1] + 0.05 * (15 * ca.sin(x[0]) + 3 * torque), -8, 8)
        angle = x[0] + 0.05 * speed
        return [angle - 2 * np.pi * ca.floor(angle / (2 * np.pi) + 0.5), speed]

    cost = Cost(lambda x, u: x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * u**2)
    return Problem(System(step, 2, 1, 1.0, low=-2, high=2), steps, cost)


def swing(policy, start):
    """Return the cost of 200 steps, and the last state."""
    (angle, speed), total = start, 0
    for _ in range(200):
        torque = policy(np.array([angle, speed]))[0]
        total += angle**2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
        angle = (angle + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi
    return total, (angle, speed)
