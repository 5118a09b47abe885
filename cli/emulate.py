"""`armloop emulate`."""

from pathlib import Path

from armloop.cli import options


def emulate(
    arm: options.ArmOption = None, settings: options.SetOption = None, as_json: options.JsonOption = False
) -> None:
    """Emulate an arm's devices on a pseudo-terminal, with MuJoCo behind them, until Ctrl-C or SIGTERM."""
    from armloop.launch.devices import emulating

    def announce(port: str, calibration: Path) -> None:
        if as_json:
            options.print_json({"port": port, "calibration": str(calibration)})
        else:
            which = f" --arm {arm}" if arm else ""
            print(f"Emulating on {port} until Ctrl-C. In another terminal, try:", flush=True)
            print(f"  armloop run reach{which} --port {port} --calibration {calibration}", flush=True)

    emulating.serve(arm, settings or (), announce, options.output().fileno())
