"""`replay`: a trial computed again, simulated again, or shown."""
