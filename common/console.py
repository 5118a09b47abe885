"""The terminal. Markup is off, so that users' text stays text."""

from rich.console import Console

results = Console(markup=False, emoji=False, highlight=False)
notices = Console(markup=False, emoji=False, highlight=False, stderr=True)
