"""`armloop run`."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from armloop.cli import options

if TYPE_CHECKING:
    from armloop.trials.trial import Trial


def run(
    launch: options.LaunchArgument,
    arm: options.ArmOption = None,
    controller: options.ControllerOption = None,
    policy: options.PolicyOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The trial to write; by default, in runs/.")] = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="Simulate on the wall clock.")] = False,
    view: Annotated[bool, typer.Option("--view", help="Watch in MuJoCo's viewer.")] = False,
    emulate: options.EmulateOption = False,
    port: options.PortOption = None,
    calibration: options.CalibrationOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run a task in MuJoCo, on the emulator or on a real arm, and record a trial."""
    from armloop.launch import running
    from armloop.launch.precompiling import precompiling

    try:
        with nullcontext() if realtime or view or port else precompiling():  # ticks on the clock need their core
            trial = running.run(
                launch, arm=arm, controller=controller, policy=policy, set=settings or (), seed=seed, out=out,
                realtime=realtime, view=view, emulate=emulate, port=port, calibration=calibration,
            )  # fmt: skip
    except KeyboardInterrupt as interrupt:
        from armloop.launch.connection.results import Interrupted

        if not isinstance(interrupt, Interrupted):
            raise
        trial = interrupt.trial
    if as_json:
        options.print_json({"trial": str(trial.path), **(trial.summary or {})})
    else:
        print(describe(trial))
    raise typer.Exit(3 if trial.outcome != "completed" else options.status_of(trial.metrics["reached"]))


_PLANTS = {"mujoco": "in MuJoCo", "emulator": "on the emulator", "hardware": "on the arm"}


def describe(trial: "Trial") -> str:
    """Return a few lines on how a run went."""
    summary, launch, metrics, header = trial.summary or {}, trial.launch, trial.metrics, trial.header
    verdict = options.VERDICTS[metrics.get("reached")] if trial.outcome == "completed" else "stopped"
    loop = f"{summary['ticks']:,} ticks at {header['rate']:g} Hz, {summary['tick_us']['p50']:.0f} µs of work each"
    if header["clock"] == "realtime":
        loop += f", {summary['missed_deadlines']:,} missed"
    changed, planner = summary["interventions"], summary["planner"] or {}
    rows = {
        "reason": summary["reason"],
        "result": "; ".join(_results(metrics)),
        "cost": metrics.get("cost") is not None and f"{metrics['cost']:.4g}",
        "safety": f"changed {changed:,} commands" if changed else "changed no command",
        "planner": ", ".join(f"{count:,} {name}" for name, count in planner.items() if count),
        "loop": loop,
        "trial": min(os.path.relpath(trial.path), str(trial.path), key=len),
    }
    parts = launch["task"]["kind"], launch["controller"]["kind"], Path(launch["arm"]["model"]).stem
    title = "{} with {} on {}".format(*parts) + f" {_PLANTS[header['plant']]}: {verdict}"
    return "\n".join([title, *(f"  {name:8} {text}" for name, text in rows.items() if text)])


def _results(metrics: dict[str, Any]) -> list[str]:
    def point(values: list[float]) -> str:
        return f"({', '.join(f'{value:z.3f}' for value in values)}) m"

    results = []
    if metrics.get("landing"):
        results.append(f"the ball landed at {point(metrics['landing'])}")
    for name in ("error_m", "miss_m"):
        if metrics.get(name) is not None:
            aim = f"from {point(metrics['target'])}" if metrics.get("target") else "of error"
            encoders = ", by the encoders" * (name == "error_m" and metrics.get("measured_by") == "encoders")
            results.append(f"{1000 * metrics[name]:.2f} mm {aim}{encoders}")
    if metrics.get("scatter_m") is not None:
        results.append(f"expect {1000 * metrics['scatter_m']:.1f} mm of scatter")
    if metrics.get("release") == "ideal":
        results.append("an ideal release, as this arm has no fingers")
    if metrics.get("strikes"):
        results.append("a finger struck the ball")
    if metrics.get("error_rad") is not None:
        results.append(f"{metrics['error_rad']:.4f} rad off")
    if metrics.get("collisions"):
        results.append(f"collisions: {metrics['collisions']}")
    return results
