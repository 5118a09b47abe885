"""What an arm of 32 joints costs at its first `armloop run reach`, with the estimator on.

The cache is empty but for what a run on the pendulum has left, which is all that does not depend on the arm.
Compiling is the CPU time of the first run less that of the second, so it includes tracing.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .harness import Row, duration

JOINTS = 32
_LINK = """<body pos="0 0 0.04"><joint axis="{}" range="-1 1" armature="0.05" damping="0.1" name="j{}"/>
<geom type="capsule" fromto="0 0 0.012 0 0 0.028" size="0.01" mass="0.1"/>"""


def chain(count):
    links = "".join(_LINK.format(("0 0 1", "0 1 0", "1 0 0")[i % 3], i) for i in range(count))
    motors = "".join(f'<motor joint="j{i}" ctrlrange="-60 60"/>' for i in range(count))
    tree = f'{links}<site name="tool" pos="0 0 0.04"/>{"</body>" * count}'
    return f'<mujoco><compiler angle="radian"/><worldbody>{tree}</worldbody><actuator>{motors}</actuator></mujoco>'


def reach(arm, folder):
    """Return the CPU time (s) and the peak memory (MB) of a run that succeeds."""
    command = [sys.executable, "-m", "armloop.cli", "run", "reach", "--arm", arm, "--set", "estimator.enabled=true"]
    environment = os.environ | {"ARMLOOP_CACHE": str(Path(folder, "cache"))}
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chain.xml").write_text(chain(JOINTS))
        reach("pendulum", folder)
        (first, memory), (second, _) = reach("chain.xml", folder), reach("chain.xml", folder)
    yield Row(f"tracing and compiling for {JOINTS} joints", duration(first - second))
    yield Row("the most memory in that run", f"{memory:.0f} MB")
