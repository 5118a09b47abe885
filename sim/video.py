"""A motion as a GIF or MP4 file, drawn without a window."""

import ctypes.util
import importlib
import itertools
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.files import require_writable, written_whole
from armloop.common.outputs import VIDEOS
from armloop.dynamics.robot import TOOL_SITE, Robot
from armloop.sim.viewer import add_markers, stage

RATE = 25
"""Frames a second."""
SIZES = {".gif": (640, 432), ".mp4": (1056, 720)}
MOST_FRAMES = {".gif": 60 * RATE, ".mp4": 7500 * RATE}  # a GIF is put together in memory

TRAIL_COLOR = np.array([0.95, 0.45, 0.1, 1.0], dtype=np.float32)
_TRAIL_FRAMES = 4 * RATE
_MOVES, _OUT_OF_SIGHT = 0.01, 100.0  # m that an object goes to leave a trail, and from the origin to count as gone
_LOOKS = 400  # poses that the camera is fitted to


def check_video(path: str | Path, frames: float = 0) -> None:
    """Refuse a file of another kind, or one that would be too long."""
    suffix = Path(path).suffix.lower()
    if suffix not in SIZES:
        raise InputError(f"A video's name must end in .mp4 or .gif, and {path} does not.")
    if frames > MOST_FRAMES[suffix]:
        raise InputError(
            f"{path} would last {frames / RATE:,.0f} s, and the limit for {suffix} is "
            f"{MOST_FRAMES[suffix] / RATE:,.0f} s. Raise --speed{', or write .mp4' * (suffix == '.gif')}."
        )
    require_writable(path, VIDEOS[suffix])


def write_video(
    path: str | Path,
    robot: Robot,
    poses: Array,
    markers: Array,
    objects: Array | None = None,
    show: Callable[[int], None] = lambda done: None,
) -> None:
    """Draw one frame for each row of `poses`, MuJoCo's `qpos`, with a camera that has all the motion in view.

    Args:
        markers: Points (count, 3) to mark, m.
        objects: Their positions, (frames, count, 3) in m. Those that move leave trails; without any, the tool does.
        show: Told how many frames are done.
    """
    check_video(path, len(poses))
    suffix, objects = Path(path).suffix.lower(), np.empty((len(poses), 0, 3)) if objects is None else objects
    with (
        _frames(robot, poses, markers, objects, SIZES[suffix], show) as frames,
        written_whole(path, VIDEOS[suffix]) as scratch,
    ):
        (_write_gif if suffix == ".gif" else _write_mp4)(scratch, frames, SIZES[suffix])


@contextmanager
def _frames(
    robot: Robot, poses: Array, markers: Array, objects: Array, size: tuple[int, int], show: Callable[[int], None]
) -> Iterator[Iterator[Array]]:
    camera = mujoco.MjvCamera()
    model = stage(robot, camera)
    data, option, scene = mujoco.MjData(model), mujoco.MjvOption(), mujoco.MjvScene(model, model.ngeom + 1000)
    option.sitegroup[:] = 0
    model.vis.global_.offwidth, model.vis.global_.offheight = size
    model.vis.quality.numslices, model.vis.quality.numstacks, model.vis.quality.numquads = 20, 10, 1

    objects = np.where(np.abs(objects).max(axis=2, keepdims=True) < _OUT_OF_SIGHT, objects, np.nan)
    ways = np.nan_to_num(objects - objects[0]).reshape(-1, 3)
    farthest = ways[np.linalg.norm(ways, axis=1).argmax()] if len(ways) else np.zeros(3)
    moving = np.linalg.norm(np.nan_to_num(objects - objects[0]), axis=2).max(axis=0) > _MOVES

    def place(index: int) -> Array:
        data.qpos[:] = poses[index]
        mujoco.mj_kinematics(model, data)
        return np.array(objects[index, moving] if moving.any() else [data.site(TOOL_SITE).xpos])

    seen, joints = [markers, objects[0]], model.dof_jntid[robot.dofs]
    for index in range(0, len(poses), len(poses) // _LOOKS + 1):
        seen += [place(index), data.xanchor[joints], data.site(TOOL_SITE).xpos.copy()]
    if np.linalg.norm(farthest) > camera.distance / 4:  # a flight is seen from its side, and a little ahead
        camera.azimuth = np.degrees(np.arctan2(farthest[1], farthest[0])) + 105
    _aim(camera, np.vstack(seen), np.radians(model.vis.global_.fovy), size[0] / size[1])

    def draw(context: mujoco.MjrContext) -> Iterator[Array]:
        viewport, trail = (
            mujoco.MjrRect(0, 0, *size),
            deque[Array](maxlen=_TRAIL_FRAMES // max(1, min(int(moving.sum()), 4))),
        )
        for index in range(len(poses)):
            trail.append(place(index))
            mujoco.mj_comPos(model, data)
            mujoco.mj_camlight(model, data)
            mujoco.mjv_updateScene(model, data, option, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
            for geom in scene.geoms[: scene.ngeom]:
                if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:  # or it speckles itself with its own shadow
                    geom.category = mujoco.mjtCatBit.mjCAT_DECOR
            add_markers(scene, [markers], 0.011 * camera.distance)
            for points in np.swapaxes(trail, 0, 1):
                _add_trail(scene, points, 0.0012 * camera.distance)
            mujoco.mjr_render(viewport, scene, context)
            pixels = np.empty((size[1], size[0], 3), np.uint8)
            mujoco.mjr_readPixels(pixels, None, viewport, context)
            yield np.ascontiguousarray(pixels[::-1])
            show(index + 1)

    with _offscreen(model, size) as context:
        yield draw(context)


def _aim(camera: mujoco.MjvCamera, points: Array, fovy: float, aspect: float) -> None:
    """Bring the camera as near as shows all of `points`."""
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return
    turn, tilt = np.radians([camera.azimuth, camera.elevation])
    forward = np.array([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)])
    right = np.array([np.sin(turn), -np.cos(turn), 0.0])
    axes = np.array([right, np.cross(right, forward), forward])
    local = points @ axes.T
    center = (local.min(axis=0) + local.max(axis=0)) / 2
    local, margin = local - center, 0.07 * camera.distance
    needed = ((np.abs(local[:, :2]) + margin) / (aspect, 1)).max(axis=1) / np.tan(fovy / 2) - local[:, 2]
    camera.lookat[:], camera.distance = center @ axes, 1.08 * needed.max()


def _add_trail(scene: mujoco.MjvScene, points: Array, radius: float) -> None:
    capsule = mujoco.mjtGeom.mjGEOM_CAPSULE
    for start, end in itertools.pairwise(points):
        if np.linalg.norm(end - start) > 1e-5 and scene.ngeom < scene.maxgeom:
            geom = scene.geoms[scene.ngeom]
            mujoco.mjv_initGeom(geom, capsule, np.zeros(3), start, np.eye(3).ravel(), TRAIL_COLOR)
            mujoco.mjv_connector(geom, capsule, radius, start, end)
            geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # casts no shadow
            scene.ngeom += 1


@contextmanager
def _offscreen(model: mujoco.MjModel, size: tuple[int, int]) -> Iterator[mujoco.MjrContext]:
    """Yield a context to draw in. MuJoCo's default needs a display, so without one take a headless library."""
    headless = sys.platform == "linux" and not any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")))
    with ExitStack() as undo:
        try:
            with warnings.catch_warnings(action="ignore"):
                library = "osmesa" if headless and ctypes.util.find_library("OSMesa") else "egl"
                surface = (importlib.import_module(f"mujoco.{library}") if headless else mujoco).GLContext(*size)
                undo.callback(surface.free)
                surface.make_current()
                context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:  # each OpenGL library fails in its own way
            raise InputError(
                f"Nothing here can draw a video ({str(error).partition('.')[0].strip():.150}). On Linux, install "
                "OSMesa (the package libosmesa6) and set MUJOCO_GL=osmesa; or, with a GPU, set MUJOCO_GL=egl."
            ) from None
        undo.callback(context.free)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        yield context


def _write_gif(path: Path, frames: Iterable[Array], size: tuple[int, int]) -> None:
    """With one palette and no dither, what stands still has the same pixels in every frame, and is stored once."""
    from PIL import Image

    images = map(Image.fromarray, frames)
    first = next(images)
    sample = first.copy()
    sample.paste(tuple(int(255 * part) for part in TRAIL_COLOR[:3]), (0, 0, 24, 24))  # not drawn yet
    palette = sample.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=100)
    reduced = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in itertools.chain([first], images)]
    durations = [1000 // RATE] * (len(reduced) - 1) + [1000]  # a pause before it starts again
    reduced[0].save(path, "GIF", save_all=True, append_images=reduced[1:], duration=durations, loop=0)


def _write_mp4(path: Path, frames: Iterable[Array], size: tuple[int, int]) -> None:
    import av

    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("h264", RATE, {"crf": "21", "preset": "veryfast"})
        (stream.width, stream.height), stream.pix_fmt = size, "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
