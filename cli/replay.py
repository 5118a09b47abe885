"""`armloop replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from armloop.cli import options

if TYPE_CHECKING:
    from armloop.launch.replays.replaying import Replay
    from armloop.trials.differences import Difference

_COMPARED = {
    "commands": "Computed the commands again from the logged readings",
    "trial's world": "Simulated the logged commands in the trial's own world",
    "model": "Simulated the logged commands on the arm's model",
}
_COLUMNS = {
    "effort": "torque, N m",
    "applied.q": "goal, rad",
    "q": "position, rad",
    "v": "speed, rad/s",
    "torque": "torque, N m",
}


def replay(
    trial: Annotated[Path, typer.Argument(metavar="TRIAL", help="A file from `armloop run`.")],
    controller: options.ControllerOption = None,
    task: Annotated[
        str | None, typer.Option(metavar="KIND", help="The module:Class of a trial with a task of your own.")
    ] = None,
    arm: options.ArmOption = None,
    policy: options.PolicyOption = None,
    settings: options.SetOption = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Play the logged commands through MuJoCo, and compare the motion.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the replayed ticks, to compare.")] = None,
    view: Annotated[bool, typer.Option("--view", help="Show the motion in MuJoCo's viewer.")] = False,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the motion as .mp4 or .gif.")] = None,
    speed: Annotated[float, typer.Option(metavar="X", help="Show it this many times as fast.")] = 1.0,
    as_json: options.JsonOption = False,
) -> None:
    """Compute a trial's commands again and check them bit for bit, or see what another controller would do."""
    from armloop.launch.replays import replaying

    result = replaying.replay(
        trial, controller=controller, task=task, arm=arm, policy=policy, set=settings or (), simulate=simulate,
        out=out, view=view, video=video, speed=speed,
    )  # fmt: skip
    if as_json:
        options.print_json(result.as_json())
    else:
        from armloop.trials.terminal import printable

        for line in describe(result) + [f"Wrote {file}" for file in (out, video) if file]:
            print(printable(line))
    raise typer.Exit(1 if result.identical is False else 0)


def describe(result: "Replay") -> list[str]:
    """Return a few lines on what a replay found."""
    if result.identical is None:
        return ["The commands were not checked: that needs your own class, named with --controller or --task."]
    plans = f" and {result.plans:,} plans" if result.plans else ""
    verdict = (
        f"identical in all {result.ticks:,} ticks{plans}"
        if result.identical
        else f"{result.differing:,} of {result.ticks:,} ticks differ"
    )
    changes = (
        "; ".join(result.changes) or "no version, CPU, model or setting; so the file itself, or a class of your own"
    )
    rows = {
        "first": result.first_difference and _place(result.first_difference),
        "changed": (result.changes or (not result.identical and result.compared != "model")) and changes,
        "stopped": result.stopped,
        "trial": not result.complete and "incomplete: its recording was cut short",
    }
    lines = [f"{_COMPARED[str(result.compared)]}: {verdict}"]
    lines += [f"  {name:8} {text}" for name, text in rows.items() if text]
    return lines + (_table(result) if result.differing else [])


def _place(difference: "Difference") -> str:
    where = f"tick {difference.tick} ({difference.time:.4g} s)"
    if difference.field == "end":
        return f"{where}: the replay has ended, and the trial goes on"
    if difference.field == "plan":
        return f"{where}: another plan takes over"
    joint = f" of {difference.joint}" if difference.joint else ""
    values = f"logged {difference.logged!r}, now {difference.replayed!r}"
    return f"{where}: {difference.field}{joint} differs by {difference.size:.3g} ({values})"


def _table(result: "Replay") -> list[str]:
    joints = list(next(iter(result.gaps.values())))
    width = max(map(len, ["gap", *joints]))
    lines = [
        "",
        f"  {'':{width}}" + "".join(f"{_COLUMNS[name]:>22}" for name in result.gaps),
        f"  {'gap':{width}}" + f"{'rms':>12}{'max':>10}" * len(result.gaps),
    ]
    for joint in joints:
        sizes = (gaps[joint] for gaps in result.gaps.values())
        lines.append(f"  {joint:{width}}" + "".join(f"{size['rms']:12.3g}{size['max']:10.3g}" for size in sizes))
    return lines
