"""`armloop identify`."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from armloop.cli import options

if TYPE_CHECKING:
    from armloop.dynamics.identified import Identified


def identify(
    trials: Annotated[list[Path], typer.Argument(help="Trials, folders of them, or others' logs.", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The parameters to write.")] = Path("identified.yaml"),
    arm: options.ArmOption = None,
    mjcf: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the model as MJCF.")] = None,
    window: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long the model runs by itself while it is fitted.")
    ] = None,
    only: Annotated[str, typer.Option(metavar="A,B", help="Fit only these, such as payload,delay.")] = "",
    settings: options.LogOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Fit masses, friction, gains and delay to recorded motion, such as that of `armloop run excite`."""
    from armloop.launch import identifying

    quantities = only.lower().replace(",", " ").split()
    fit = identifying.identify(trials, out=out, arm=arm, mjcf=mjcf, window=window, only=quantities, set=settings or ())
    if as_json:
        found = fit.identified.model_dump(mode="json")
        outcome = {"identified": None if fit.refusal else str(out), "refusal": fit.refusal}
        options.print_json(outcome | found.pop("report") | found)
    elif fit.refusal:
        print(f"Nothing was saved. {fit.refusal}", file=sys.stderr)
    else:
        print(f"{describe(fit.identified)}\n\nSaved. Give any run: --set arm.identified={shlex.quote(str(out))}")
    raise typer.Exit(1 if fit.refusal else 0)


def describe(found: "Identified") -> str:
    """Return the parameters with their standard deviations, and how well they predict."""
    report, deviations = found.report, found.report["deviation"]

    def figure(quantity: str, owner: str, value: float, scale: float = 1.0) -> str:
        deviation = deviations.get(quantity, {}).get(owner) if owner else deviations.get(quantity)
        return "-" if deviation is None else f"{value:.3g} ±{float(f'{scale * deviation:.1g}'):g}"

    def change(errors: Iterable[float]) -> str:
        return " to ".join(f"{1000 * error:g}" for error in errors)

    fitted = [name for name in next(iter(found.joints.values())).model_dump() if name in deviations]
    joints = [["joint", *(name.replace("_", " ") for name in fitted), "error, mrad"]]
    for name, joint in found.joints.items():
        figures = (figure(quantity, name, getattr(joint, quantity)) for quantity in fitted)
        joints.append([name, *figures, change(report["error_rad_by_joint"][name])])
    links = [[name, figure("mass", name, link.mass, link.mass)] for name, link in found.links.items()]
    vague = [[quantity, ", ".join(owners)] for quantity, owners in report["undetermined"].items()]
    overall = [
        ["error, mrad", f"{change(report['error_rad'].values())}, in 0.5 s predictions of motion that was not fitted"],
        ["delay, ms", figure("delay", "", 1000 * found.delay, 1000)],
        ["payload, kg", figure("payload", "", found.payload.mass if found.payload else 0.0)],
    ]
    parts = [
        f"{found.arm}, from {report['seconds']:g} s of motion; SI units, ± one standard deviation\n"
        + options.table(overall),
        options.table(joints),
        "mass" in deviations and options.table([["link", "mass"], *links]),
        vague
        and f"The data do not determine these one by one, so they stay near the robot file's:\n{options.table(vague)}",
    ]
    return "\n\n".join(part for part in parts if isinstance(part, str))
