"""`python -m armloop.cli`, which `mjpython` can run on macOS."""

from armloop.cli.main import main

main()
