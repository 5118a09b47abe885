"""A window on a running simulation. It shows a copy, so nothing done in it changes the run."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.loading.meshes import visual_model
from armloop.dynamics.objects import or_far_away, pose_indices
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import TOOL_SITE, Robot

FRAME_PERIOD = 1 / 60  # s
MAX_MARKERS = 300
MARKER_COLOR = np.array([0.1, 0.75, 0.3, 0.7], dtype=np.float32)


def stage(robot: Robot, camera: mujoco.MjvCamera) -> mujoco.MjModel:
    """Return a lit model of `robot` with its visuals, and aim `camera` at the arm."""
    sampler, source = PoseSampler(robot), robot.source.copy()
    reach = sampler.extent()[0]
    sampler.place(robot.home)
    first = sampler.data.xanchor[robot.model.dof_jntid[robot.dofs[0]]]
    camera.lookat[:] = (first + sampler.data.site(TOOL_SITE).xpos) / 2
    camera.distance, camera.azimuth, camera.elevation = 2.2 * reach, 125, -18
    source.stat.extent, source.stat.center = 2 * reach, camera.lookat
    sky = source.add_texture(type=mujoco.mjtTexture.mjTEXTURE_SKYBOX, builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT)
    sky.name, sky.rgb1, sky.rgb2, sky.width, sky.height = "sky", (0.55, 0.68, 0.85), (1, 1, 1), 64, 384
    source.visual.headlight.ambient, source.visual.headlight.diffuse = (0.35,) * 3, (0.4,) * 3
    source.visual.map.shadowclip = 2.5
    if not source.lights:
        kind = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
        source.worldbody.add_light(
            type=kind, pos=np.add(first, (0, 0, 2 * reach)), dir=(-0.2, 0.3, -1), diffuse=(0.4,) * 3
        )
    return visual_model(source, robot.visuals)


def arrange(robot: Robot, data: mujoco.MjData, q: Array, grip: float, objects: Mapping[str, Array]) -> None:
    """Pose an `articulated` robot, its fingers and loose objects. One whose pose is unknown goes out of sight."""
    robot.place(data, q)
    if robot.gripper:
        robot.gripper.place(data, float(np.nan_to_num(grip).clip(0, 1)))
    data.qpos[pose_indices(robot.model, objects)] = np.reshape(list(map(or_far_away, objects.values())), (-1, 7))


def add_markers(scene: mujoco.MjvScene, markers: Iterable[ArrayLike], radius: float) -> None:
    """Draw a ball at each point, (3,), or at points along each path, (k, 3); m, world frame."""
    points = np.concatenate([np.empty((0, 3)), *(np.reshape(marker, (-1, 3)) for marker in markers)])
    size = np.full(3, radius if len(points) < 10 else radius / 3)
    for point in points[:: len(points) // MAX_MARKERS + 1]:
        geom = scene.geoms[scene.ngeom]
        mujoco.mjv_initGeom(geom, mujoco.mjtGeom.mjGEOM_SPHERE, size, point, np.eye(3).ravel(), MARKER_COLOR)
        scene.ngeom += 1


def _require_display() -> None:
    """Refuse to open a window where MuJoCo would end the process or hang."""
    import glfw
    import mujoco.viewer

    if sys.platform == "darwin":
        if getattr(mujoco.viewer, "_MJPYTHON", None) is None:
            raise InputError("On macOS the viewer needs MuJoCo's launcher. Run: mjpython $(which armloop) ...")
        return
    with warnings.catch_warnings(action="ignore"):
        probe = None
        if glfw.init():
            glfw.window_hint(glfw.VISIBLE, False)
            probe = glfw.create_window(1, 1, "", None, None)
            glfw.default_window_hints()
    if not probe:
        raise InputError("The viewer needs a display with OpenGL, and there is none. Leave out --view.")
    glfw.destroy_window(probe)


@contextmanager
def window(robot: Robot, qpos: Callable[[], Array], markers: Iterable[ArrayLike] = ()) -> Iterator[None]:
    """Show `robot` and the points or paths `markers`. A thread asks `qpos` for MuJoCo's positions for each frame.

    Closing the window leaves the block going.
    """
    _require_display()
    import mujoco.viewer

    camera = mujoco.MjvCamera()
    model = stage(robot, camera)
    data = mujoco.MjData(model)
    robot.place(data, robot.home)
    done, threads = threading.Event(), set(threading.enumerate())
    handle = mujoco.viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False)

    def draw() -> None:
        while not done.wait(FRAME_PERIOD) and handle.is_running():
            data.qpos[:] = qpos()
            handle.sync(state_only=True)

    renderers, drawer = set(threading.enumerate()) - threads, threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        with handle.lock():
            for key in ("lookat", "distance", "azimuth", "elevation"):
                setattr(handle.cam, key, getattr(camera, key))
            add_markers(handle.user_scn, markers, 0.01 * model.stat.extent)
        yield
    finally:
        done.set()
        drawer.join()
        handle.close()
        for thread in renderers:  # Python crashes if it exits while the window is still closing
            thread.join(timeout=5)
