"""A trial's motion in a window or a video."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.progress import progress
from armloop.dynamics.gripping import articulated
from armloop.dynamics.objects import loose_bodies, pose_indices
from armloop.dynamics.robot import Robot
from armloop.launch.replays import restoring
from armloop.launch.replays.resimulation import Resimulation
from armloop.sim import video as filming
from armloop.sim import viewer
from armloop.tasks.task import Task
from armloop.tasks.throw.ball import BALL

_LINGER = 1.0  # s that the window shows the last pose


def show(
    restored: restoring.Restored,
    simulate: restoring.RestoreRun | None,
    view: bool,
    video: str | Path | None,
    speed: float,
) -> None:
    """Show the logged motion, or with `simulate` the simulated one, `speed` times as fast as it was."""
    trial, task, robot = restored.trial, restored.task(), restored.robot
    has_ball = trial.header["signals"].get("ball") == 3
    robot = articulated(_with_objects(robot, task, has_ball))
    objects = [name for name in loose_bodies(robot.model) if trial.header["signals"].get(name) == 7]

    def poses(period: float) -> Array:
        if simulate is None:
            return _poses(robot, restoring.blocks(trial), period * speed, has_ball, objects)
        blocks = (simulated for _, simulated in Resimulation(restored, task, simulate).blocks())
        return _poses(robot, blocks, period * speed, has_ball, objects)

    if video is not None:
        filming.check_video(video, trial.most_ticks * restored.dt * filming.RATE / speed)
        frames = poses(1 / filming.RATE)
        paths = frames[:, pose_indices(robot.model, [BALL] * has_ball + objects)[:, :3]]
        with progress("Drawing", len(frames)) as update:
            filming.write_video(video, robot, frames, task.markers, paths, update)
    if view:
        frames, began = poses(viewer.FRAME_PERIOD), math.inf

        def qpos() -> Array:
            return frames[int(np.clip((time.monotonic() - began) / viewer.FRAME_PERIOD, 0, len(frames) - 1))]

        with viewer.window(robot, qpos, [task.markers]):
            began = time.monotonic()
            time.sleep(len(frames) * viewer.FRAME_PERIOD + _LINGER)


def _with_objects(robot: Robot, task: Task, has_ball: bool) -> Robot:
    """Return the arm with a throw's bin, and with a free ball if the trial says where that went."""
    source = robot.source.copy()
    if task.held_object:
        task.held_object.add_to(source)
        if not has_ball:
            source.delete(source.body(BALL))
    elif has_ball:
        body = source.worldbody.add_body(name=BALL)
        body.add_freejoint(name=BALL)
        body.add_geom(size=(0.025, 0, 0), rgba=filming.TRAIL_COLOR, group=0)
    return replace(robot, source=source, model=source.compile())


def _poses(robot: Robot, blocks: Iterable[Array], period: float, has_ball: bool, objects: list[str]) -> Array:
    """Return MuJoCo's `qpos` at the first tick of every `period` seconds, and at the last tick."""
    data, chunks, count, last = mujoco.MjData(robot.model), [], 0, np.empty(0)

    def pose(tick: Array) -> Array:
        grip = float(tick["gripper"][0] if "gripper" in (tick.dtype.names or ()) else tick["applied_grip"])
        viewer.arrange(robot, data, np.nan_to_num(tick["q"]), grip, {name: tick[name] for name in objects})
        if has_ball:
            data.joint(BALL).qpos[:3] = np.nan_to_num(tick["ball"][:3])
        return data.qpos.copy()

    for block in blocks:
        if len(block):
            due = period * np.arange(count, int(block["time"][-1] / period) + 1)
            chunks += [pose(tick) for tick in block[np.searchsorted(block["time"], due - 1e-9)]]
            count, last = count + len(due), pose(block[-1])
    return np.array([*chunks, last])
