"""`sweep`: many runs, on this machine, a cluster or a bus."""
