"""The jobs that read finished trials: compare and export."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from armloop.common.errors import InputError, require_at_most
from armloop.common.files import require_writable
from armloop.common.log_spec import LogSpec, is_log
from armloop.common.outputs import PAGE
from armloop.common.progress import log, progress
from armloop.launch.log_settings import log_spec
from armloop.launch.spec import Settings
from armloop.runtime.interface import Event
from armloop.trials.comparison import Comparison
from armloop.trials.curves import PlotData
from armloop.trials.divergence import Divergence, diverge
from armloop.trials.measures import FigureAccumulator
from armloop.trials.settings import settings_of
from armloop.trials.tables import Entry
from armloop.trials.trial import Trial

MAX_TRIALS = 10_000

Source = str | Path | Trial


def compare(
    trials: Source | Iterable[Source],
    *more: Source,
    html: str | Path | None = None,
    arm: Any = None,
    set: Settings = (),
) -> Comparison:
    """Compare trials, given as files, as folders (searched in depth) or as loaded. `html` names a page to write.

    Trials are read one at a time, a block at a time. A file may also be another program's log.

    Args:
        arm: Whose logs those are. The default is the arm of the first trial.
        set: How to read them, such as `{"log.unit": "deg"}`.
    """
    spec = log_spec(set, "compare")
    if html is not None:
        from armloop.trials import report
        from armloop.trials.animation import Animation

        require_writable(html, PAGE)
    named, paths = _find([*([trials] if isinstance(trials, Source) else trials), *more])
    failures: list[str] = []
    drawn, size = (frozenset(), 0) if html is None else report.share_out(len(paths))
    animated, frames_size = (frozenset(), 0) if html is None else report.share_out_animations({*drawn})
    entries: list[Entry] = []
    drawings = []
    with progress("Comparing", len(paths)) as update, np.errstate(all="ignore"), TemporaryDirectory() as folder:
        for index, (path, name) in enumerate(zip(paths, _names(paths), strict=True)):
            with _skipping(path not in named, failures):
                trial = _logged(path, paths, arm, spec, Path(folder, str(index))) if is_log(path) else Trial(path)
                meter = FigureAccumulator(trial)
                plots = PlotData(trial, size) if index in drawn else None
                animation = Animation(trial, frames_size) if index in animated and trial.arm.content else None
                for share in _read(trial, meter, [each for each in (plots, animation) if each]):
                    update(index + share, name)
                if not entries:
                    first = trial
                entries.append(_entry(trial, path, name, meter, diverge(first, trial) if entries else None))
                if html is not None:
                    curves = plots.drawing(meter.work_us) if plots else {}
                    drawings.append(
                        report.outcome_of(trial) | curves | {"animation": animation and animation.drawing()}
                    )
    if not entries:
        raise InputError(failures[0])
    notes = [f"Left out: {failure}" for failure in failures[:5]]
    if len(failures) > 5:
        notes.append(f"Left out {len(failures) - 5} more files that do not open.")
    comparison = Comparison(entries, notes, partial(_page, [Path(each.path).absolute() for each in entries], arm, set))
    if html is not None:
        report.write_page(html, comparison, drawings)
        comparison.html = str(html)
    return comparison


def _page(paths: list[Path], arm: Any, settings: Settings) -> str:
    with TemporaryDirectory() as folder:
        compare(paths, html=(page := Path(folder, "page.html")), arm=arm, set=settings)
        return page.read_text(encoding="utf-8")


def export(trial: Source, csv: str | Path) -> int:
    """Write a trial's ticks as CSV, one row each, and return their number."""
    from armloop.trials.export import write_csv

    trial = trial if isinstance(trial, Trial) else Trial(trial)
    with progress("Exporting", trial.most_ticks) as update:
        count = write_csv(trial, csv, update)
    if not trial.complete:
        log.warning("%s is incomplete: its recording was cut short after %d ticks.", trial.path, count)
    return count


def _find(sources: list[Source]) -> tuple[set[Path], list[Path]]:
    """Return the paths that were named, and all the files that they stand for."""
    named = [source.path if isinstance(source, Trial) else Path(source) for source in sources]
    files: list[Path] = []
    for path in named:
        is_folder = path.is_dir() and not is_log(path)
        files += sorted(path.rglob("[!.]*.[mM][cC][aA][pP]"), key=_in_counting_order) if is_folder else [path]
    require_at_most("The number of trials", len(files), MAX_TRIALS)
    if not files:
        where = ", ".join(map(str, named)) or "an empty list"
        raise InputError(f"There is no trial in {where}. Record one with `armloop run`.")
    return set(named), files


def _logged(path: Path, beside: list[Path], arm: Any, spec: LogSpec, out: Path) -> Trial:
    from armloop.dynamics.arm import Arm, load_arm
    from armloop.dynamics.loading.bundle import unpack
    from armloop.launch.log_import import as_trial

    if arm is None:
        stored = next((Trial(each).arm.content for each in beside if not is_log(each)), None)
        if stored is None:
            raise InputError(f"{path} is another program's log. Name its arm with --arm, or give a trial of that arm.")
        arm = Arm(unpack(stored))
    return as_trial(path, arm if isinstance(arm, Arm) else load_arm(arm), spec, out)


@contextlib.contextmanager
def _skipping(optional: bool, failures: list[str]) -> Iterator[None]:
    """One bad file in a folder must not cost the comparison of the others."""
    try:
        yield
    except InputError as error:
        if not optional:
            raise
        failures.append(str(error))


def _read(trial: Trial, meter: FigureAccumulator, painters: list[Any]) -> Iterator[float]:
    """Feed a trial to its meter, and to its PlotData and Animation if it has them. Yield the share that is done."""

    def note(event: Event) -> None:
        for painter in painters:
            painter.note(event)

    done = 0
    for block in trial.blocks(note if painters else None):
        for reader in (meter, *painters):
            reader.add(block)
        done += len(block)
        yield done / trial.most_ticks


def _entry(trial: Trial, path: Path, name: str, meter: FigureAccumulator, divergence: Divergence | None) -> Entry:
    reason, reached = trial.summary.get("reason"), trial.metrics.get("reached")
    return Entry(
        name=name,
        path=str(path),
        outcome=trial.outcome,
        reason=None if reason is None else str(reason),
        reached=None if reached is None else bool(reached),
        figures=meter.figures(),
        settings=settings_of(trial),
        divergence=divergence,
    )


def _names(paths: list[Path]) -> list[str]:
    """Name each trial by its path from the folder that they all share."""
    full = [path.absolute() for path in paths]
    shared = os.path.commonpath([path.parent for path in full])
    return [os.fsencode(path.relative_to(shared)).decode(errors="replace").removesuffix(".mcap") for path in full]


def _in_counting_order(path: Path) -> list[Any]:
    parts = re.split(r"(\d+(?:\.\d+)?)", str(path.with_suffix("")))
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
