"""Tracing happens once, and never gives another arm's or another function's result."""

import dataclasses
from functools import partial

import casadi as ca
import numpy as np
import pytest

from armloop.dynamics import Cost, Problem, System, load_arm
from armloop.dynamics.arm import Formula
from armloop.dynamics.compiler import memo
from armloop.dynamics.compiler.equations import mass_matrix
from armloop.launch import run


def scaled(x, u):
    return x + scaled.offset


def test_a_users_function_is_traced_every_time(monkeypatch):
    system = System(lambda x, u: x + u, 1, 1, 1.0)
    for offset in (1.0, 2.0):
        monkeypatch.setattr(scaled, "offset", offset, raising=False)
        assert Problem(system, 1, Cost(scaled)).cost_terms(np.zeros((2, 1)), np.zeros((1, 1))) == {"running": offset}


def test_the_least_change_to_an_arm_is_seen():
    tree = load_arm("pendulum").mechanism.tree
    heavier = dataclasses.replace(tree, armature=tree.armature + 1e-12)
    before, after = (Formula(1, 1, partial(mass_matrix, each))([0.0]).item() for each in (tree, heavier))
    assert after - before == pytest.approx(1e-12, rel=0.01, abs=0)


@pytest.mark.parametrize("controller", ["ilqr", pytest.param("mpc", marks=pytest.mark.slow)])
def test_nothing_is_traced_for_a_new_target_or_obstacle_even_in_a_new_process(controller, monkeypatch):
    run("reach", arm="so101", controller=controller)
    memo._slot.cache_clear()
    traced = []
    monkeypatch.setattr(ca.SX, "sym", lambda *shape, usual=ca.SX.sym: traced.append(shape) or usual(*shape))
    scene = {"obstacles": [{"center": [0.2, -0.15, 0.1], "radius": 0.03}]}
    trial = run({"scene": scene}, arm="so101", controller=controller, set={"task.target": [0.22, 0.05, 0.15]})
    assert trial.metrics["reached"] and not traced
