"""The trajectory tracker that every planning controller ends in, its gains and its compensations."""
