import ast
import re
import runpy
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
GALLERY = re.findall(r"\(\.\./examples/(\w+)\.py\)", (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8"))
PRINTS = {
    "bicycle": "3.0631",
    "chess_match": "0.536625",
    "grid_path": "10 moves",
    "linear_mpc": "MPC: top speed 0.5500",
    "lqg": "0.07725",
    "mountain_car": "102 steps",
    "stochastic_throw": "-3.22",
    "storage": "cost 1.15",
    "zermelo": "5.40 s",
}


def test_every_plot_is_in_the_gallery_and_uses_only_public_names():
    scripts = [path for path in (ROOT / "examples").glob("[a-z]*.py") if "_plot" in path.read_text(encoding="utf-8")]
    assert {path.stem for path in scripts} <= set(GALLERY)
    for name in GALLERY:
        assert (ROOT / "docs" / "images" / "gallery" / f"{name}.png").exists()
        tree = ast.parse((ROOT / "examples" / f"{name}.py").read_bytes())
        modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        assert all(module.count(".") == 1 for module in modules if module.startswith("armloop"))


@pytest.mark.slow
@pytest.mark.parametrize("name", GALLERY)
def test_example(name, monkeypatch, capsys):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", [name, "plot.png"])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    with Image.open("plot.png") as plot:
        assert plot.convert("L").entropy() > 0.5
    assert name not in PRINTS or PRINTS[name] in capsys.readouterr().out
