"""`armloop list`."""

from armloop.cli import options


def list_kinds(as_json: options.JsonOption = False) -> None:
    """List the bundled tasks, controllers and arms."""
    from armloop.controllers.kinds import CONTROLLERS
    from armloop.dynamics.spec import bundled_arms
    from armloop.tasks.kinds import TASKS

    groups = {
        "tasks": {name: kind.description for name, kind in TASKS.items()},
        "controllers": {name: kind.description for name, kind in CONTROLLERS.items()},
        "arms": bundled_arms(),
    }
    if as_json:
        options.print_json(groups)
        return
    for title, group in groups.items():
        print(title.capitalize(), *(f"  {name:16} {description}" for name, description in group.items()), sep="\n")
