"""The `armloop` command: thin commands over `armloop.launch`."""
