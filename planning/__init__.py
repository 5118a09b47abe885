"""From a goal to a `Trajectory`: inverse kinematics, collision checks, paths and their timing."""
