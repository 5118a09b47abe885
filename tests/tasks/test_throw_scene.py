"""A throw's costs take the target and any number of obstacles as parameters."""

import casadi as ca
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


@pytest.mark.slow
def test_a_throw_at_a_new_target_traces_nothing(monkeypatch):
    run("throw", set={"task.target": [1.3, 0]})
    traced, build = [], ca.Function.__init__

    def note(self, *arguments):
        build(self, *arguments)
        traced.append(self.n_nodes())

    monkeypatch.setattr(ca.Function, "__init__", note)
    assert run("throw", set={"task.target": [1.1234, 0.2345]}).metrics["reached"]
    assert sum(traced) < 2000  # the ball's place in the hand; a swing's model has over ten times as many nodes
