"""The one connection to an arm, in this process or its own, and what its clients share: moves, tasks and the trial."""
