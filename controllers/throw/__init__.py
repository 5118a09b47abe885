"""Learning a throw, checking it, performing it, and tables of throws."""
