"""No job writes over a file of another kind, and each writes over its own."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from emulated import Stepped
from made_up_trials import made_up

from armloop.common.errors import InputError
from armloop.common.files import require_writable, written_whole
from armloop.common.outputs import PAGE, VIDEOS
from armloop.controllers.policies.file import load_policy
from armloop.dynamics.identified import load_identified
from armloop.hw.joints import load_calibration
from armloop.launch import adapt, calibrate, compare, export, identify, replay, scan, train
from armloop.sim.video import _write_gif, _write_mp4

TESTS = Path(__file__).parents[1]
SAMPLES = {
    "trial": TESTS / "trials/format-1.mcap",
    "fit": TESTS / "calibration/format-1.yaml",
    "calibration": TESTS / "calibration/joints-format-1.yaml",
    "policy": min((TESTS / "launch/policies-format-1").glob("*.npz")),
}
TEXTS = {
    "launch": "arm: so101\ntask: reach\n",
    "waypoints": "time [s],q_shoulder [rad]\n0,1\n",
    "robot": "<mujoco><worldbody/></mujoco>",
    "home page": "<!doctype html><title>Mine</title>",
}
WRITERS = {  # the kind that each writes, a name that it takes, and the call
    "calibrate": ("calibration", "out.yaml", lambda out: calibrate("so101", "never opened", out=out)),
    "calibration.save": ("calibration", "out.yaml", lambda out: load_calibration(SAMPLES["calibration"]).save(out)),
    "identify": ("fit", "out.yaml", lambda out: identify(SAMPLES["trial"], out=out)),
    "fit.save": ("fit", "out.yaml", lambda out: load_identified(SAMPLES["fit"]).save(out)),
    "train": ("policy", "out.npz", lambda out: train("throw", out=out)),
    "policy.save": ("policy", "out.npz", lambda out: load_policy(SAMPLES["policy"]).save(out)),
    "compare": ("page", "out.html", lambda out: compare(made_up(f"{os.urandom(4).hex()}.mcap"), html=out)),
    "export": ("ticks", "out.csv", lambda out: export(SAMPLES["trial"], out)),
    "mjcf": ("model", "out.xml", lambda out: identify(SAMPLES["trial"], mjcf=out)),
    "video": ("video", "out.mp4", lambda out: replay(SAMPLES["trial"], video=out)),
    "scan": (None, "out.yaml", lambda out: scan("never opened", out=out)),
    "adapt": (None, "out.yaml", lambda out: adapt(out=out)),
}


@pytest.mark.parametrize("job", [pytest.param(j, marks=pytest.mark.slow) if j == "video" else j for j in WRITERS])
def test_a_file_of_another_kind_is_left_alone(job):
    own, name, write = WRITERS[job]
    others = {kind: path.read_bytes() for kind, path in SAMPLES.items() if kind != own}
    for content in [*others.values(), *map(str.encode, TEXTS.values())]:
        Path(name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name} exists"):
            write(name)
        assert Path(name).read_bytes() == content
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("job", ["calibration.save", "fit.save", "policy.save", "compare", "export"])
def test_an_empty_file_and_an_earlier_output_are_replaced(job):
    _, name, write = WRITERS[job]
    Path(name).touch()
    for _ in range(2):
        before = Path(name).stat().st_ino
        write(name)
        assert Path(name).stat().st_ino != before


@pytest.mark.parametrize(("suffix", "write"), [(".gif", _write_gif), (".mp4", _write_mp4)])
def test_an_earlier_video_is_recognised(suffix, write):
    write(Path("video"), [np.zeros((32, 32, 3), np.uint8)] * 2, (32, 32))
    require_writable("video", VIDEOS[suffix])
    with pytest.raises(InputError, match="is not"):
        require_writable("video", VIDEOS[".gif" if suffix == ".mp4" else ".mp4"])


def test_the_copy_of_an_old_calibration_replaces_nothing_else():
    shutil.copy(SAMPLES["calibration"], "arm.yaml")
    Path("arm.yaml.old").write_text(TEXTS["launch"])
    with pytest.raises(InputError, match=r"arm\.yaml\.old exists"):
        calibrate("so101", Stepped("so101").link, out="arm.yaml", guide=pytest.fail)
    assert Path("arm.yaml.old").read_text() == TEXTS["launch"]


def test_a_pipe_and_a_file_that_appears_meanwhile_are_left_alone():
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="pipe"):
        export(SAMPLES["trial"], "pipe")
    with pytest.raises(InputError, match="is not a page"), written_whole("page.html", PAGE):
        Path("page.html").write_text("mine")
    assert Path("page.html").read_text() == "mine"
