"""The `--set` of the commands that read other programs' logs."""

from armloop.common.errors import InputError
from armloop.common.log_spec import LogSpec
from armloop.launch.spec import Settings, pairs_of, resolve


def log_spec(settings: Settings, command: str) -> LogSpec:
    """Return what settings such as `log.unit=deg` say. They are those of `track`, without the `task`."""
    pairs = pairs_of(settings)
    for key, _ in pairs:
        if key.split(".")[0].lower() != "log":
            raise InputError(f"{key} says nothing of a log. `{command}` takes only keys such as log.unit.")
    given = resolve("track", set={f"task.{key}": value for key, value in pairs}).task.options if pairs else {}
    return LogSpec(**given.get("log", {}))
