"""`sweep`: one trial for each combination of settings and each seed."""

import hashlib
import itertools
import json
import math
import os
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from armloop.common.errors import ArmloopError, Fault, InputError, require_at_most
from armloop.common.files import parse_yaml, written_whole
from armloop.common.progress import log, progress
from armloop.launch import running
from armloop.launch.precompiling import usable_cores
from armloop.launch.spec import Settings, pairs_of

if TYPE_CHECKING:
    from armloop.launch.assembly import Request
    from armloop.launch.sweeps.jobs import Job
    from armloop.trials.trial import Trial

MAX_RUNS = 10_000
MAX_WORKERS = 1024
"""Both limits are there to catch a typing mistake before it fills the disk or the memory."""

Variations = Mapping[str, Iterable[Any]] | Iterable[str]
"""As `{"world.payload": [0, 0.2]}` or as `["world.payload=0,0.2"]`."""

# These are varied as `run`'s own arguments are, so that `set` applies to each of their values.
_ARGUMENTS = {name: name for name in ("arm", "task", "controller", "policy")}
_ARGUMENTS |= {"arm.model": "arm", "task.kind": "task", "controller.kind": "controller"}


@dataclass
class Sweep:
    """What a sweep left in `folder`.

    Attributes:
        trials: In the order of the runs: every combination for one seed, and then the next seed.
        resumed: How many of them were there already.
        failures: By the run's name, why it has no trial. The same sweep again tries only these.
    """

    folder: Path
    trials: list["Trial"] = field(default_factory=list)
    resumed: int = 0
    failures: dict[str, ArmloopError] = field(default_factory=dict)


@dataclass(frozen=True)
class _Run:
    label: str
    path: Path
    request: "Request"
    job: "Job"


def sweep(
    launch: running.LaunchLike = "reach",
    *,
    vary: Variations = (),
    seeds: int = 1,
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    arm: Any = None,
    task: Any = None,
    controller: Any = None,
    policy: str | Path | None = None,
    seed: int | None = None,
    set: Settings = (),
    realtime: bool = False,
    emulate: bool = False,
    port: str | None = None,
    calibration: str | Path | None = None,
) -> Sweep:
    """Run every combination of `vary` with `seeds` seeds, counting up from the launch's. The rest is as for `run`.

    Runs whose trials are in `out` already are not run again; one that was cut short is kept as `.unfinished-*`, and
    is. A worker is sent the arm, the files that options name, and your classes with their top-level imports. On a bus
    the runs go one after another, and a safety stop of a real arm ends the sweep.

    Args:
        out: The folder for the trials. The default is in `runs/`, and is the same for the same sweep.
        workers: How many runs at once on this machine; by default one a core, or one in all with `realtime`.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
    """
    on_bus = bool(emulate or port)
    running.check_plant(emulate=emulate, port=port, calibration=calibration)
    if sum(map(bool, (on_bus, scheduler, workers is not None))) > 1:
        raise InputError("--workers, --scheduler, and --emulate or --port each say where to run. Give one.")
    if seeds < 1 or not 1 <= (1 if workers is None else workers) <= MAX_WORKERS:
        raise InputError(f"--seeds must be at least 1, and --workers from 1 to {MAX_WORKERS}.")
    varied = _variations(vary)
    if "seed" in varied and seeds > 1:
        raise InputError("--seeds varies the seed. Give either it or --vary seed.")
    require_at_most("The number of runs", seeds * math.prod(map(len, varied.values())), MAX_RUNS)
    given = {"arm": arm, "task": task, "controller": controller, "policy": policy, "seed": seed}
    requests = list(_requests(launch, given, set, varied))
    mode = "hardware" if port else "emulator" if emulate else "realtime" if realtime else "lockstep"
    folder, runs = _plan(requests, seeds, out, mode, port, calibration)

    result = Sweep(folder)
    waiting = [run for run in runs if not _is_done(run.path)]
    result.resumed = len(runs) - len(waiting)
    log.info("%d of %d runs to do, into %s", len(waiting), len(runs), folder)
    if on_bus:
        outcomes = _run_on_bus(waiting, port, calibration)
    else:
        outcomes = _run_on_workers(waiting, scheduler, workers or (1 if realtime else usable_cores()))
    for run, error in outcomes:
        result.failures[run.label] = error
    from armloop.trials.trial import Trial

    result.trials = [Trial(run.path) for run in runs if run.label not in result.failures]
    return result


def _variations(vary: Variations) -> dict[str, list[Any]]:
    pairs = vary.items() if isinstance(vary, Mapping) else map(_parsed, [vary] if isinstance(vary, str) else vary)
    varied: dict[str, list[Any]] = {}
    for key, values in pairs:
        key = _ARGUMENTS.get(key.lower(), "seed" if key.lower() == "seed" else key)
        if key.lower() in map(str.lower, varied):
            raise InputError(f"--vary gives {key} twice. Give all its values at once: {key}=a,b.")
        listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else []
        if not listed:
            raise InputError(f"--vary {key} needs a list of values, as in {key}=a,b.")
        varied[key] = [value.tolist() if hasattr(value, "tolist") else value for value in listed]
    return varied


def _parsed(text: str) -> tuple[str, Any]:
    key, equals, values = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--vary takes key=a,b, such as controller=lqr,mpc, not {text!r}.")
    return key.strip(), parse_yaml(f"[{values}]", f"--vary {key}")


def _requests(
    launch: running.LaunchLike, given: dict[str, Any], settings: Settings, varied: dict[str, list[Any]]
) -> Iterator[tuple[str, "Request"]]:
    """Yield each combination's name and request, so that a mistake in any of them shows before the first run."""
    fixed = pairs_of(settings)
    for values in itertools.product(*varied.values()):
        arguments, changes, words = dict(given), dict(fixed), []
        for key, value in zip(varied, values, strict=True):
            is_argument = key in _ARGUMENTS and not isinstance(value, Mapping | int | float | list)
            changes.pop(key, None)  # so that it is set last
            (arguments if is_argument else changes)[key] = value
            shown = running.kind_of(value) if is_argument and key in ("task", "controller") else value
            words += [f"{key}={_text(shown)}"] * (key != "seed")
        yield " ".join(words), running.request(launch, **arguments, set=changes)


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | Path) else json.dumps(value, separators=(",", ":"), default=str)


def _plan(
    requests: list[tuple[str, "Request"]],
    seeds: int,
    out: str | Path | None,
    mode: str,
    port: str | None,
    calibration: str | Path | None,
) -> tuple[Path, list[_Run]]:
    """Return the folder and the runs. A trial's name ends in a hash, so that no stale one passes for done."""
    from armloop.dynamics.loading.bundle import pack
    from armloop.launch.sweeps.jobs import Job

    robots: dict[str, bytes] = {}
    plants: dict[str, str] = {}
    files: dict[str, Any] = {}
    combinations = []
    for label, request in requests:
        key = repr((request.launch.arm, request.launch.as_json()["scene"]))
        if key not in robots:
            robot = request.load_robot()
            robots[key], plants[key] = pack(robot), mode
            if port or calibration:
                from armloop.launch.devices.identity import arm_identity

                plants[key] += arm_identity(robot, port, calibration)
        job = Job.of(request, robots[key], files, realtime=mode == "realtime", on_bus=mode in ("hardware", "emulator"))
        combinations.append((label, request, job, _short_hash(plants[key] + job.digest)))
    task = _safe(requests[0][1].launch.task.kind.rpartition(":")[2])
    folder = Path(out or f"runs/sweep-{task}-{_short_hash(' '.join(each[3] for each in combinations))}")
    if folder.is_file():
        raise InputError(f"{folder} is a file. A sweep's --out is a folder for its trials.")
    runs: dict[tuple[str, int], _Run] = {}
    for repeat, (label, request, job, digest) in itertools.product(range(seeds), combinations):
        launch = request.launch.model_copy(update={"seed": request.launch.seed + repeat})
        path = folder / f"{_safe(label)} seed={launch.seed} {digest}.mcap".strip().replace(" ", "_")
        name = f"{label} seed={launch.seed}".strip()
        run = _Run(name, path, replace(request, launch=launch), replace(job, launch=launch))
        runs.setdefault((digest, launch.seed), run)
    return folder, list(runs.values())


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _safe(label: str) -> str:
    """Return a label as part of a file's name that no shell needs quoted, and well within 255 bytes."""
    without_folders = re.sub(r"[^=]*/", "", label)
    return re.sub(r"[^A-Za-z0-9.,=+_ -]+", "", without_folders.replace(":", "-")).lstrip(".-")[:150]


def _is_done(path: Path) -> bool:
    """A trial that was cut short or interrupted is kept under another name, and its run is done again."""
    from armloop.trials.trial import Trial

    if not path.exists():
        return False
    try:
        trial = Trial(path)
        if trial.complete and "Interrupted by " not in str(trial.summary.get("reason")):
            return True
    except InputError:
        pass
    path.rename(path.with_suffix(f".unfinished-{os.urandom(2).hex()}"))
    return False


def _run_on_workers(runs: list[_Run], scheduler: str | None, count: int) -> Iterator[tuple[_Run, ArmloopError]]:
    """Save each trial as it comes back, and yield the runs that failed."""
    from armloop.launch.sweeps import workers

    if not runs:
        return
    queue, done = iter(runs), 0
    started: dict[Future[bytes], _Run] = {}
    place = workers.cluster(scheduler) if scheduler else workers.local(count)
    with place as (submit, at_once), progress("Sweeping", len(runs)) as show:
        while done < len(runs):
            for run in itertools.islice(queue, 2 * at_once - len(started)):  # one running and one waiting a worker
                started[submit(pickle.dumps(run.job))] = run
            for future in wait(started, return_when=FIRST_COMPLETED).done:
                run, done = started.pop(future), done + 1
                try:
                    content = future.result()
                except ArmloopError as error:
                    yield run, error
                except CancelledError:
                    raise Fault("The scheduler is gone. Run the same sweep again to do the rest.") from None
                except Exception as error:
                    yield run, Fault(f"The cluster could not run it: {error!r}.")
                else:
                    with written_whole(run.path) as scratch:
                        scratch.write_bytes(content)
                show(done, f"{done} of {len(runs)}")


def _run_on_bus(runs: list[_Run], port: str | None, calibration: Any) -> Iterator[tuple[_Run, ArmloopError]]:
    """Each run is rehearsed, and begins with a move to its task's start. Yield the runs that failed."""
    from armloop.launch.deploy import deploy

    for index, run in enumerate(runs):
        log.info("Run %d of %d: %s", index + 1, len(runs), run.label)
        try:
            stopped = deploy(run.request, port=port, calibration=calibration, out=run.path).outcome != "completed"
        except ArmloopError as error:
            stopped = run.path.exists()  # without a trial, the run was refused before the arm moved
            yield run, error
        if stopped and port:
            halt = Fault(f"Not run: the arm was stopped in {run.label}. Check it, and run the sweep again.")
            yield from ((later, halt) for later in runs[index + 1 :])
            return
