"""The safety layer: monitors that stop the arm, limits that filter its commands, and the stop itself."""
