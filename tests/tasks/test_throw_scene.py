"""A throw's costs take any number of obstacles as parameters."""

import pytest

from armloop import run
from armloop.dynamics.compiler import kernel


@pytest.mark.slow
def test_a_throw_among_seven_new_obstacles_compiles_nothing_and_clears_them(monkeypatch):
    codes, build = [], kernel.Kernel.__init__

    def note(self, *arguments, **options):
        build(self, *arguments, **options)
        codes.append(self._code)

    monkeypatch.setattr(kernel.Kernel, "__init__", note)
    run("throw", set={"task.target": [1.3, 0]})
    known = set(codes)
    posts = [{"center": [x, y, 0.15], "size": [0.05, 0.05, 0.3]} for x in (-0.3, 0.1, 0.5) for y in (-0.45, 0.5)]
    wall = {"center": [0.95, 0, 0.3], "size": [0.04, 1, 0.6]}
    metrics = run("throw", set={"task.target": [1.3, 0], "scene.obstacles": [*posts, wall]}).metrics
    assert metrics["reached"] and not metrics["collisions"]
    assert set(codes) == known
