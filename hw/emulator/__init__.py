"""Each device family byte for byte, with MuJoCo behind it."""
