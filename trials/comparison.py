"""Trials side by side: their figures, their repeats, and what differs between them."""

import html
import io
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from armloop.trials import tables
from armloop.trials.layout import LOGGED
from armloop.trials.measures import MEASURES, Measure, mean_and_interval
from armloop.trials.settings import CIRCUMSTANCES, differing, labels, signature
from armloop.trials.tables import Entry, Group


class Comparison:
    """The result of `armloop.launch.compare`.

    Attributes:
        trials: In the order given.
        groups: In the order of their first trials.
        differing: The keys of the settings that differ.
        varied: Those that a user varies: no seed, machine or file's content.
        divergence: Where the second trial parts from the first; each of `trials` has its own.
        notes: What a reader must know before trusting the table.
        html: The page, if one was written.
    """

    def __init__(self, trials: list[Entry], notes: list[str], page: Callable[[], str]) -> None:
        self._page = page
        self.trials, self.divergence = trials, trials[1].divergence if len(trials) > 1 else None
        self.html: str | None = None
        ours = [trial.settings for trial in trials if trial.settings.get("plant") != LOGGED]  # a log has no settings
        self.differing = differing(ours)
        if 0 < len(ours) < len(trials) and "plant" not in self.differing:
            self.differing.append("plant")
        self._seeds = [key for key in self.differing if key.rpartition(".")[2] == "seed"]
        keys = [key for key in self.differing if key not in self._seeds]
        self.varied = [key for key in keys if not key.startswith(CIRCUMSTANCES)]
        repeats = defaultdict(list)
        for index, trial in enumerate(trials):
            repeats[signature(trial.settings, keys)].append(index)
        names = labels([trials[members[0]].settings for members in repeats.values()], keys)
        self.groups = [self._group(name, members) for name, members in zip(names, repeats.values(), strict=True)]
        self.notes = [*self._caveats(), *notes]

    @property
    def measures(self) -> list[Measure]:
        """The measures that any trial has; missed deadlines only where there were deadlines."""
        timed = any(trial.settings.get("clock") != "lockstep" for trial in self.trials)
        known = [each for each in MEASURES if any(trial.figures[each.key] is not None for trial in self.trials)]
        return [measure for measure in known if timed or measure.key != "missed_deadlines"]

    def as_json(self) -> dict[str, Any]:
        """Return what `armloop compare --json` prints. A trial's figures are under the keys of `measures.MEASURES`.

        In a group's mean, lockstep repeats with the same seed count once.
        """
        return {
            "trials": [trial.as_json() for trial in self.trials],
            "groups": [asdict(group) for group in self.groups],
            "settings": {key: [trial.settings.get(key) for trial in self.trials] for key in self.differing},
            "divergence": self.divergence.as_json() if self.divergence else None,
            "notes": self.notes,
            "html": self.html,
        }

    def show(self, console: Any) -> None:
        """Print the tables, the settings that differ, and the notes on a rich Console."""
        from armloop.trials import terminal  # rich is slow to import, and JSON does not need it

        text = terminal.figures(self.trials, self.groups, self.measures, console.width if console.is_terminal else 1000)
        text += terminal.settings(self.trials, self.differing)
        for line in tables.divergence_lines(self.trials, self.groups):
            text.append(terminal.printable(line) + "\n")
        for note in self.notes:
            text.append(terminal.printable(note) + "\n", "yellow")
        if self.html:
            text.append(terminal.printable(f"Wrote {self.html}"))
        text.rstrip()
        console.print(text, soft_wrap=True)

    def __repr__(self) -> str:
        """What `armloop compare` prints."""
        from rich.console import Console

        text = io.StringIO()
        self.show(Console(file=text, force_terminal=False, force_jupyter=False))
        return text.getvalue()

    def _repr_html_(self) -> str:
        """The page, for a notebook. Its frame has no access to that."""
        look = 'sandbox="allow-scripts allow-downloads" style="width: 100%; height: 900px; border: 0"'
        return f'<iframe {look} srcdoc="{html.escape(self._page())}"></iframe>'

    def _group(self, label: str, members: list[int]) -> Group:
        done = [self.trials[index] for index in members if self.trials[index].outcome == "completed"]
        samples = {}
        for index, trial in enumerate(done):
            repeats = trial.settings.get("clock") == "lockstep"
            samples[signature(trial.settings, self._seeds) if repeats else index] = trial.figures
        figures = {
            measure.key: mean_and_interval([value for s in samples.values() if (value := s[measure.key]) is not None])
            for measure in MEASURES
        }
        verdicts = [trial.reached for trial in done if trial.reached is not None]
        return Group(label, members, len(done), None if done and not verdicts else sum(verdicts), figures)

    def _caveats(self) -> list[str]:
        notes = []
        settings = [trial.settings for trial in self.trials]
        if "clock" in self.differing:
            notes.append(
                "The clock differs: lockstep trials wait for every plan and miss no deadline, "
                "while real-time trials depend on the machine's load."
            )
        if "plant" in self.differing:
            notes.append(f"The plant differs: {', '.join(sorted({str(each.get('plant')) for each in settings}))}.")
        yardstick: tuple[str, ...] = ("task.", "arm.", "scene.", "contents.files/task.")
        if "plant" not in self.differing:  # a bus puts its devices' own gains into the stored robot
            yardstick += ("contents.robot",)
        if any(key.startswith(yardstick) for key in self.differing):
            notes.append("The task, arm or scene differs, so errors and costs do not share one yardstick.")
        if any(each.get("plant") == "hardware" for each in settings):
            notes.append("On a real arm, errors come from the encoders, which do not see flex or backlash.")
        if any(each.get("plant") == "emulator" for each in settings):
            notes.append("On the emulator, errors are those of the true pose, backlash included.")
        unfinished = [trial for trial in self.trials if trial.outcome != "completed"]
        for trial in unfinished[:5]:
            cause = "its recording was cut short" if trial.outcome == "incomplete" else trial.reason
            notes.append(f"{trial.name} is {trial.outcome}: {str(cause).rstrip('.')}.")
        if len(unfinished) > 5:
            notes.append(f"{len(unfinished) - 5} more trials did not complete.")
        if unfinished and len(self.groups) < len(self.trials):
            notes.append("Means and intervals count completed trials only.")
        return notes
