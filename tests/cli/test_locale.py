import os
import subprocess
import sys
from pathlib import Path

import pytest

ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}


@pytest.mark.slow
def test_an_ascii_locale_gets_its_units_spelled_out():
    Path("path.csv").write_text("time,pivot [°],Größe\n0,0,1\n2,10,1\n", encoding="cp1252")
    outputs = []
    for command in (
        "run track --arm pendulum --controller lqr --set task.waypoints=path.csv --out a.mcap",
        "compare .",
    ):
        line = [sys.executable, "-m", "armloop.cli", *command.split()]
        outputs.append(subprocess.run(line, capture_output=True, encoding="ascii", env=os.environ | ASCII, check=True))
    assert " us of work" in outputs[0].stdout and "not used: Gr??e" in outputs[0].stderr
