"""The safety layer's thresholds. Angles are in rad; at a sliding joint, `Envelope.unit` metres count as one.

The margins to the limits, which planners share, are in `armloop.dynamics.limits`.
"""

# Monitors

STALE_SECONDS = 0.4
"""The oldest reading to act on. The estimator bridges less; a Dynamixel's own watchdog trips at 0.5 s."""

TRACKING_ERROR, TRACKING_SECONDS, TRACKING_PROGRESS = 0.35, 0.5, 0.95
"""A joint this far from its goal has so long to bring the error down to this share, or it counts as blocked.
Chosen by trial, to leave room for the lag and sag of soft servos."""

GOAL_JUMP = 0.2
"""An error that grows by this much in one tick is a new goal, and the time to approach it starts again."""

OVERTRAVEL, OVERTRAVEL_SPEED = 0.1, 0.5
"""A joint this far out of range and leaving at this speed (rad/s) is out of control. One at rest there is led in."""

OVERSPEED_FACTOR, OVERSPEED_MARGIN = 1.5, 1.0
"""So is one above this multiple of its speed limit plus this margin (rad/s), which covers noisy speed readings."""

SWING_SPEED, SWINGS, SWING_SECONDS = 0.5, 4, 0.6
"""A joint oscillates if it passes this speed (rad/s) so many times, each the other way and within so long of the last,
while its goal moves at under half of it. Chosen by trial: an overshoot makes two swings, and slower ones are motion."""

# Contacts. See also `SafetySpec`.

DEVIATIONS, ROUGHNESS_FACTOR = 3.0, 3.0
"""The threshold of a contact includes this many standard deviations of what the observer has yet to learn, and this
many times the residual's mean change from tick to tick, which measures noise and the jolts of a violent command."""

STEADY_SHARE, STEADY_ROUGHNESS_FACTOR, STEADY_SMOOTHING, STEADY_LAG = 0.5, 2.0, 0.02, 0.15
"""Bus servos have a second threshold, with this share of both settings and this factor, for the residual smoothed over
so many more seconds. Its noise counts with this lag. Chosen so that harmless runs come as near it as the first."""

TOUCHING = 0.6
"""From this share of the threshold a stop gives way, and the observer learns nothing, lest it explain contact away."""

PRESSING_SECONDS = 0.3
"""A run that has been above that share for so long at its end is pressing on something. Jolts last a tenth of it."""

WEIGHING_SECONDS, GRIP_CHANGE, LIFT_OFF = 0.2, 0.1, 0.15
"""The payload is weighed afresh for so long after taking hold. So it is where the arm lies on something, or where the
gripper has moved by this share of its stroke, until a joint has left that pose by this much. Chosen by trial."""

NO_SENSORS_SECONDS = 0.1
"""Torques that still read 0 after being asked for so long, which is more than any usable delay, are not measured."""

OVERLOAD_FACTOR = 1.25
"""A payload of this many times the rated one stops the arm. The margin covers the error of weighing."""

STRAIN_RISE, STRAIN_PERIOD = 0.04, 0.009
"""A motor past its `Arm.holding_share` stops the arm once its load has risen by this share of its limit. Poses change
slowly, so at least this many seconds pass between two checks."""

# The first move on a bus

FIRST_SPEED = 0.6
"""rad/s. A joint that rebounds from something, or drops because its weight is not the model's, reaches twice this."""

PROVING_WAY, PROVING_WAY_UNFINISHED = 0.1, 0.5
"""A first move counts once it has ended with a joint this far from where it was found, or has taken one that far."""

# Limits

DEVICE_PERIOD = 0.001
"""Seconds between the samples of a position loop inside a device, as in the simulation."""

MAX_STIFFNESS = 5e5
"""The greatest `kp` over inertia, 1/s². This is 700 rad/s, which a device's loop at 1 kHz still keeps stable."""

MAX_MAGNITUDE = 1e9
"""Damping and feed-forward torque are clipped to this, far beyond any motor, so that their sums cannot overflow."""

CENTRIFUGAL_SHARE, LOADED_SHARE = 0.6, 0.8
"""All joints slow down when centrifugal and Coriolis torque takes the first share of a motor's limit, and with
gravity the second. Chosen by trial: later, the motor has too little left to brake with."""

SETTLING_TICKS = 4
"""The time constant with which the layer takes a speed down: slow enough not to ring with a tick or two of delay."""

OVERDRIVE_SPEED_SHARE, OVERDRIVE_SPEED, OVERDRIVE_ACCELERATION, OVERDRIVE_INSET = 0.6, 4.0, 100.0, 30.0
"""An overdriven arm keeps to this share of its speed limits, to this speed (rad/s) in joints that have stops, to this
acceleration, and this far inside the envelope's accelerations (rad/s²). Chosen by trial at ten times the torque."""

UNTOLD_DELAY, STIFF_ERROR = 0.015, 0.01
"""The longest unstated delay (s) allowed for, in a servo that reaches its torque limit within this error."""

# The stop

SHORTEST_STOP = 0.05
"""Seconds over which even a slow arm is braked, so that the deceleration is spread over several ticks."""

LOADED_BRAKING = 3.0
"""With the rated payload a stop takes this many times its time longer: there is more to brake, and less torque left."""

AT_REST = 0.1
"""rad/s below which the devices' own position loops can take over."""

STOP_SETTLING, STOP_PATIENCE = 0.1, 1.0
"""Seconds after braking that a stop lasts at least, for a lagging arm to catch up, and at most, if it never rests."""

YIELD = 0.03
"""How far a stop lets each joint be pushed from its path, to let go of a contact. It bounds how far a load can sink."""

YIELD_SECONDS = 0.25
"""How long it gives way at least. Chosen by trial: a soft servo takes that long to unwind."""

EASING_SECONDS = 0.15
"""An arm that was at rest lets go evenly over this time, and not at once."""
