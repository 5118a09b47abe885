"""Errors that users meet. Each message gives the cause and the next step."""

import difflib
from collections.abc import Iterable


class ArmloopError(Exception):
    """Root of armloop's errors; the command line prints the message and exits with `exit_status`."""

    exit_status = 2


class InputError(ArmloopError, ValueError):
    """A file, option or argument that cannot work."""


class Fault(ArmloopError, RuntimeError):
    """A device, plant, planner or recorder failed. Inside the loop it ends in a controlled stop."""

    exit_status = 3


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """Return the error for a name that is not among `choices`, with the likeliest one."""
    names = list(choices)
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def require_at_most(what: str, value: float, limit: float) -> None:
    """Refuse a size past one of armloop's stated limits."""
    if not value <= limit:
        raise InputError(f"{what} is {value:,.10g}, and the limit is {limit:,.10g}. Ask for less.")
