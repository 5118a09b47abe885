"""Robots of MuJoCo Menagerie, by name. Imports no numerical library."""

from pathlib import Path

from armloop.common.errors import InputError

MENAGERIE = "menagerie:"


def menagerie_file(name: str) -> Path:
    """Return the file of `menagerie:ROBOT` or `menagerie:ROBOT/FILE`. The package downloads it at first use."""
    try:
        import mujoco_menagerie  # type: ignore[import-untyped]
    except ImportError:
        raise InputError(f"{name} needs armloop's extra `menagerie`: pip install '.[menagerie]'") from None
    folder, _, entry = name[len(MENAGERIE) :].strip().partition("/")
    try:
        robot = mujoco_menagerie.get(folder)
        return Path(robot.xml(robot.entry(entry.removesuffix(".xml") or robot.default_model).name))
    except (mujoco_menagerie.MenagerieError, OSError) as error:
        raise InputError(f"MuJoCo Menagerie: {error}") from None
