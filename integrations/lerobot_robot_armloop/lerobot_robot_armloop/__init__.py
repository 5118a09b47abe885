"""Gives LeRobot's commands `--robot.type=armloop`."""

from typing import Any

from .config import ArmloopRobotConfig

__all__ = ["ArmloopRobotConfig"]


def __getattr__(name: str) -> Any:
    """LeRobot imports this package for every command, and asks for `ArmloopRobot` only if it needs one."""
    if name != "ArmloopRobot":
        raise AttributeError(name)
    from .robot import ArmloopRobot

    return ArmloopRobot
