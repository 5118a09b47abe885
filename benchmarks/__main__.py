"""`python -m benchmarks [NAME...]` runs the benchmarks and prints a table, from which docs/benchmarks.md draws."""

import importlib
import sys
from dataclasses import astuple
from pathlib import Path

every = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if path.stem != "harness")
print("| benchmark | work | armloop | peer | ratio |\n|---|---|---|---|---|")
for name in sys.argv[1:] or every:
    for row in importlib.import_module(f"benchmarks.{name}").measure():
        print(f"| {name} | {' | '.join(astuple(row))} |", flush=True)
