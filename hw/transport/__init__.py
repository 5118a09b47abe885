"""What carries a driver's bytes."""
