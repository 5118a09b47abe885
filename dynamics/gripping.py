"""A gripper as a motor by itself, for MuJoCo's model has it welded. Angles are at the motor."""

import math

from armloop.dynamics.motor import Motor
from armloop.dynamics.robot import cross_backlash
from armloop.dynamics.servo_motors import ServoMotor

SLIP = 0.01  # rad by which a gripper opens before what it holds comes free
_JAW = 0.2  # the inertia that the jaw adds, as a share of the rotor's
_LEAST_FRICTION = 0.01  # N m
_STEP, _LONGEST = 1e-3, 0.2  # s


def turn_gripper(motor: Motor, speed: float, torque: float, damping: float, step: float) -> float:
    """Return the speed after `step` seconds under a torque that falls by `damping` for each rad/s more."""
    inertia = (1 + _JAW) * motor.armature + step * (damping + motor.viscous)
    speed += step * (torque - motor.viscous * speed) / inertia
    return math.copysign(max(abs(speed) - step * max(motor.friction, _LEAST_FRICTION) / inertia, 0.0), speed)


def opening_time(motor: Motor) -> float:
    """Return the seconds from a closed gripper getting its goal to it letting go. A drive's few count as none."""
    if not isinstance(motor, ServoMotor):
        return 0.0
    time, angle, speed, slack = 0.0, 0.0, 0.0, -motor.backlash / 2
    while angle < SLIP and time < _LONGEST:
        time += _STEP
        push = min(motor.stiffness * (motor.goal_speed * time - angle - slack), motor.torque)
        slack, torque = cross_backlash(slack, motor.backlash, push - motor.damping * speed, motor.damping, _STEP)
        speed = turn_gripper(motor, speed, torque, motor.damping, _STEP)
        angle += _STEP * speed
    return round(time, 6)
