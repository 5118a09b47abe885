"""The jobs that look after an arm's devices: scan, setup, calibrate, release and emulate."""
