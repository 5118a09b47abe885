"""What only long functions and arms with many joints use."""

import ctypes

import casadi as ca
import numpy as np
import pytest
from random_arms import random_arm

from armloop.dynamics import Kernel, linearize, load_arm
from armloop.launch import run


@pytest.mark.parametrize("inputs, friction", [("torque", False), ("impedance", False), ("torque", True)])
def test_a_large_systems_differences_equal_the_traced_derivatives(inputs, friction, monkeypatch):
    arm = load_arm("openarm")
    states = np.r_[arm.home, np.zeros(7)] + np.random.default_rng(0).normal(0, 0.3, (5, 14))
    system = arm.system(0.002, inputs=inputs, friction=friction)
    controls = arm.controls(inputs, states[:, :7], states[:, 7:], 0.9 * arm.holding_torque(states[:, :7]))
    inner = system.function.sx_in()
    slopes = ca.Function("slopes", inner, [ca.jacobian(system.function(*inner), ca.vertcat(*inner[:2]))])
    expected = [slopes(x, u, 0.002).full() for x, u in zip(states, controls, strict=True)]
    monkeypatch.setattr("armloop.dynamics.compiler.derivatives._MOST_TRACED", 0)
    np.testing.assert_allclose(np.concatenate(linearize(system, states, controls), axis=2), expected, atol=1e-7)


@pytest.mark.parametrize("use", ["seldom", "most"])
def test_a_long_function_works_in_place_compiled_or_interpreted(use):
    x = y = ca.SX.sym("x", 40)
    for turn in range(80):
        y = ca.sin(y) + 0.5 * y[np.roll(range(40), turn + 1)]
    function = ca.Function("long", [x], [ca.vertcat(y[:20], x[:20] * y[20:])])
    kernel, rows = Kernel(function, use=use), np.random.default_rng(0).normal(size=(3, 40))
    np.testing.assert_allclose(kernel(rows), function(rows.T).full().T, atol=1e-9)
    block = np.tile(rows[:1].T, kernel.lanes)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(kernel.address)(*[block.ctypes.data] * 3)
    np.testing.assert_array_equal(block[:, 0], kernel(rows)[0])


@pytest.mark.parametrize("dtype, lanes", [(np.float64, 1), (np.float64, 2), (np.float32, 8)])
def test_the_interpreter_knows_every_operation_and_shared_inputs(dtype, lanes, monkeypatch, tmp_path):
    monkeypatch.setenv("ARMLOOP_CACHE", str(tmp_path))
    monkeypatch.setattr("armloop.dynamics.compiler.kernel._MOST_COMPILED", {"usual": 0})
    x, p = ca.SX.sym("x", 2), ca.SX.sym("p", 2)
    (a, b), product = ca.vertsplit(x), x[0] * p[1]
    terms = [a * b - b * p[0], product + a**2, product - 3, -a, 2 * b, 1 / b, a / b, ca.sin(a) * ca.cos(a), a, p[1], 7]
    terms += [ca.fmax(a, p[0]), ca.if_else(a < b, ca.sqrt(ca.fabs(a)), ca.sign(b)), ca.atan2(a, b) + ca.exp(-b)]
    function, random = ca.Function("all", [x, p], [ca.vertcat(*terms)]), np.random.default_rng(0)
    varied, shared = random.normal(size=(2, lanes)).astype(dtype), random.normal(size=2).astype(dtype)
    kernel, out = Kernel(function, shared=1, dtype=dtype, lanes=lanes), np.empty((len(terms), lanes), dtype)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(kernel.address)(
        *(each.ctypes.data for each in (varied, shared, out))
    )
    expected = function(varied.astype(float), shared.astype(float)).full()
    np.testing.assert_allclose(out, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_an_arm_of_32_joints_reaches(tmp_path):
    arm = {"model": str(random_arm(5, tmp_path, 32)), "tool": "tool"}
    assert run("reach", arm=arm, set={"estimator.enabled": True, "world.mass_scale": 1.05}).metrics["reached"]
