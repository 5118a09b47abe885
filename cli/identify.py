"""`armloop identify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from armloop.cli import options

if TYPE_CHECKING:
    from armloop.dynamics.identified import Identified


def identify(
    trials: Annotated[
        list[Path], typer.Argument(help="Trials, folders of them, or CSV files.", show_default=False)
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The parameters to write.")] = Path(
        "identified.yaml"
    ),
    arm: options.ArmOption = None,
    mjcf: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the model as MJCF.")] = None,
    window: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long the model runs by itself while it is fitted."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Fit masses, friction, gains and delay to recorded motion, such as that of `armloop run excite`."""
    from armloop.launch import identifying

    fit = identifying.identify(trials, out=out, arm=arm, mjcf=mjcf, window=window)
    found = fit.identified.model_dump(mode="json")
    if as_json:
        outcome = {"identified": None if fit.refusal else str(out), "refusal": fit.refusal}
        options.print_json(outcome | found.pop("report") | found)
    elif fit.refusal:
        print(f"Nothing was saved. {fit.refusal}")
    else:
        show(fit.identified)
        print(f"\nSaved. To use it: armloop run track --set arm.identified={out}")
    raise typer.Exit(1 if fit.refusal else 0)


def show(found: "Identified") -> None:
    """Print the parameters with their standard deviations, and how well they predict."""
    from rich.table import Table

    from armloop.common.console import results

    report, deviations = found.report, found.report["deviation"]

    def figure(quantity: str, owner: str, value: float, scale: float = 1.0) -> str:
        deviation = deviations.get(quantity, {}).get(owner) if owner else deviations.get(quantity)
        return "-" if deviation is None else f"{value:.3g} ±{scale * deviation:.1g}"

    before, after = (1000 * report["error_rad"][key] for key in ("before", "after"))
    results.print(
        f"{found.arm}, from {report['seconds']:g} s of motion. Values are in SI units, ± one standard deviation."
    )
    results.print(
        f"  error    {before:.3g} mrad before, {after:.3g} mrad after (0.5 s open loop, on data not fitted)"
    )
    results.print(f"  delay    {figure('delay', '', 1000 * found.delay, 1000)} ms")
    results.print(f"  payload  {figure('payload', '', found.payload.mass if found.payload else 0.0)} kg")
    masses = (f"{name} {figure('mass', name, link.mass, link.mass)}" for name, link in found.links.items())
    results.print(f"  masses   {', '.join(masses)}\n")
    shown = [name for name in type(next(iter(found.joints.values()))).model_fields if name in deviations]
    table = Table(
        "joint", *(name.replace("_", " ") for name in shown), "error, mrad", box=None, pad_edge=False
    )
    for name, joint in found.joints.items():
        errors = " to ".join(f"{1000 * error:.3g}" for error in report["error_rad_by_joint"][name])
        table.add_row(name, *(figure(quantity, name, getattr(joint, quantity)) for quantity in shown), errors)
    results.print(table)
    if report["undetermined"]:
        results.print("\nThe data do not determine these one by one, so they stay near the robot file's:")
    for quantity, owners in report["undetermined"].items():
        results.print(f"  {quantity.replace('_', ' '):8} {', '.join(owners)}")
