"""The arm's equations on symbols, and their compilation to vector code."""
