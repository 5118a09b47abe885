"""A trial in words: what it was for, and what happened in it."""

from typing import Any

from armloop.runtime.interface import Event
from armloop.trials.geometry import point_of
from armloop.trials.layout import LOGGED
from armloop.trials.settings import shown
from armloop.trials.trial import Trial

_GOALS = {
    "reach": "reaches for {target}",
    "throw": "throws a ball at {target}",
    "track": "tracks a path",
    "via": "passes through points",
    "swingup": "swings up and balances",
    "excite": "moves to be identified",
    "pick": "picks up an object",
    "push": "pushes an object",
    "catch": "catches a ball",
}
_PLACES = {"mujoco": "in MuJoCo", "emulator": "on the emulator", "hardware": "on the real arm", LOGGED: "in a log"}
_BOOKKEEPING = {"tick", "due", "from", "state", "asked", "outside", "q", "v", "top_speed", "clear_of_task", "objects"}
_LONGEST = 160  # characters


def purpose(trial: Trial) -> str:
    """Return the arm, the task and its goal as a sentence."""
    arm, task = (part if isinstance(part := trial.launch.get(key), dict) else {} for key in ("arm", "task"))
    kind, target = task.get("kind"), point_of(trial, "target")
    doing = _GOALS.get(str(kind), "does the task {kind}" if kind else "follows a script")
    doing = doing.format(kind=kind, target="its target" if target is None else f"{_words(target.tolist())} m")
    name = shown("arm.model", arm.get("model")) if arm.get("model") else "The arm"
    return f"{name} {doing}, {_PLACES.get(str(trial.header.get('plant')), 'in a replay')}."


def describe(event: Event) -> str:
    """Return what a person wants to know of an event, beside its kind and time."""
    match event.kind, event.details:
        case "collision", {"between": [first, second]}:
            text = f"{first} touches {second}"
        case "input", {"call": call, "arguments": dict(arguments)}:
            text = f"{call}({_listed(arguments, _BOOKKEEPING - {'q'})})"
        case _, {"reason": str(reason)}:
            return reason[: 2 * _LONGEST]
        case _, details:
            text = _listed(details, _BOOKKEEPING)
    return text[:_LONGEST]


def _listed(details: dict[str, Any], left_out: set[str]) -> str:
    told = ((key, value) for key, value in details.items() if key not in left_out and value is not None)
    return ", ".join(f"{key.replace('_', ' ')} {_words(value)}" for key, value in told)


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{round(value, 4):z.4g}"
    if isinstance(value, list | dict):
        flat = isinstance(value, list) and len(value) <= 8 and not any(isinstance(v, list | dict) for v in value)
        return f"({', '.join(map(_words, value))})" if flat else f"({len(value)} of them)"
    return str(value)
