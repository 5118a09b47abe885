"""Rules on who may import whom, finer than the layers that `lint-imports` checks."""

from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def graph():
    """Every import in the source, those inside functions and for type checking included."""
    return grimp.build_graph("armloop", cache_dir=None)


def within(modules, *packages):
    return {module for module in modules if any(f"{module}.".startswith(f"armloop.{name}.") for name in packages)}


def needed_by(graph, modules):
    """Return all that these modules import, directly or not."""
    assert modules
    return set().union(*map(graph.find_upstream_modules, modules))


def test_no_arm_controller_imports_the_classic_methods(graph):
    classic = within(graph.modules, "controllers.classic")
    assert classic
    assert not classic & needed_by(graph, within(graph.modules, "controllers") - classic)


def test_the_solvers_know_no_arm(graph):
    solvers = within(graph.modules, "controllers.solvers")
    of_arms = "dynamics.arm", "dynamics.robot", "dynamics.loading", "planning", "runtime", "tasks"
    assert not within(needed_by(graph, solvers), *of_arms)


def test_the_compiler_needs_of_an_arm_only_its_robot(graph):
    needed = needed_by(graph, within(graph.modules, "dynamics.compiler"))
    allowed = "dynamics.compiler", "dynamics.problem", "dynamics.robot", "dynamics.spec", "dynamics.identified"
    assert needed == within(needed, "common", *allowed)
