"""The throw: its task, its ball and bin, and the releases that could reach a target."""
