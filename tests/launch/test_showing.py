import ctypes.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from armloop.common.errors import InputError
from armloop.launch import replay, run

can_draw = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    out = tmp_path_factory.mktemp("video") / "reach.mcap"
    return run("reach", arm="so101", controller="lqr", set={"task.duration": 1.0}, out=out)


def headless(trial, *options, launcher=(), **environment):
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    environment |= {name: value for name, value in os.environ.items() if name not in hidden}
    command = [*launcher, sys.executable, "-m", "armloop.cli", "replay", trial.path, "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    return done.returncode, json.loads(done.stdout)


def where(frame, colour):
    """Return the columns of the pixels whose hue is that of `colour`."""
    pixels = np.asarray(frame.convert("RGB"), float) + 1e-9
    likeness = pixels @ colour / np.linalg.norm(pixels, axis=2) / np.linalg.norm(colour)
    return np.nonzero(likeness > 0.995)[1]


@can_draw
@pytest.mark.slow
def test_a_gif_shows_the_arm_moving_to_the_target(trial):
    assert headless(trial, "--video", "a.GIF", "--speed", "8")[0] == 0
    frames = [frame.copy() for frame in ImageSequence.Iterator(Image.open("a.GIF"))]
    assert sum(frame.info["duration"] for frame in frames) == 4 * 40 + 1000  # equal frames are stored once
    assert len(where(frames[0], (0.2, 0.7, 0.35))) > 20
    assert (np.asarray(frames[0].convert("RGB")) != np.asarray(frames[-1].convert("RGB"))).mean() > 0.01


@can_draw
@pytest.mark.slow
def test_a_throw_is_filmed_with_its_ball():
    import av

    trial = run("throw")
    assert headless(trial, "--video", "throw.gif")[0] == 0
    assert Path("throw.gif").stat().st_size < 2e6
    assert headless(trial, "--simulate", "--video", "throw.mp4", "--speed", "4")[0] == 0
    with av.open("throw.mp4") as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]
    assert len(frames) == pytest.approx(25 * trial.time[-1] / 4, abs=2)
    orange = (0.95, 0.35, 0.1)
    assert where(frames[-1], orange).max() > where(frames[0], orange).max() + frames[0].width / 4


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a way to draw")
@pytest.mark.slow
def test_nothing_to_draw_with_is_one_message(trial):
    status, result = headless(trial, "--video", "a.mp4", MUJOCO_GL="glfw")
    assert status == 2 and "MUJOCO_GL=osmesa" in result["error"]
    assert not list(Path().glob("*mp4"))


def test_a_video_never_replaces_a_trial(trial):
    with pytest.raises(InputError, match=r"must end in \.mp4 or \.gif"):
        replay(trial, video=trial.path)
    with pytest.raises(InputError, match="--speed must be"):
        replay(trial, video="a.gif", speed=0)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
def test_the_viewer_plays_a_trial(trial):
    status, result = headless(trial, "--view", launcher=["xvfb-run", "-a"])
    assert status == 0 and result["identical"]
