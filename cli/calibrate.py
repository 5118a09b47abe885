"""`armloop calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from armloop.cli import options
from armloop.cli.setup import WiredArm


def calibrate(
    arm: WiredArm,
    port: options.PortOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: where `armloop run` looks for it.")] = None,
    from_lerobot: Annotated[Path | None, typer.Option(metavar="FILE", help="Import LeRobot's calibration.")] = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="Watch a stand-in do it on the emulator.")] = False,
    tour: Annotated[bool, typer.Option("--tour", help="Only check the saved calibration, with slow moves.")] = False,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find each joint's zero, direction and range, by moving the arm by hand; then check them."""
    from armloop.launch.devices import calibrating

    result = calibrating.calibrate(
        arm, port, out=out, from_lerobot=from_lerobot, emulate=emulate, set=settings or (), tour_only=tour
    )
    if as_json:
        options.print_json(result)
        return
    width = max(map(len, result["joints"]))
    for name, joint in result["joints"].items():
        low, high = joint["range"]
        print(f"{name:{width}}  id {joint['id']:<3} sign {joint['sign']:+d}  range {low:+.2f} to {high:+.2f}")
    print("The check tour went well." if result["toured"] else "No check tour was made; `--tour` makes one.")
    if not tour:
        print(f"Saved {result['calibration']}." if result["calibration"] else "Nothing was saved; --out names a file.")
