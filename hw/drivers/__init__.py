"""One driver for each family of devices."""
