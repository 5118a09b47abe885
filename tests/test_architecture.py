"""Rules on who may import whom, finer than the layers that `lint-imports` checks."""

import ast
import graphlib
import tomllib
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]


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


def test_no_modules_import_each_other_in_a_cycle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # raises with the cycle


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for folder in SETTINGS["setuptools"]["package-dir"].values():
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(str(path.relative_to(ROOT)))
    assert "Robot" in places
    assert not {name: paths for name, paths in places.items() if len(paths) > 1}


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
    robot = "robot", "spec", "scene_spec", "identified", "fingers", "motor", "servo_motors", "menagerie"
    meshes = "loading.hulls", "loading.shapes", "loading.triangles"  # which a scene may name
    allowed = (f"dynamics.{name}" for name in ("compiler", "problem", *robot, *meshes))
    assert needed == within(needed, "common", *allowed)
