format: 1
arm: pendulum
spans: []
actuators: torque
delay: 0.007
bus_delay: 0.0
release_delay: 0.0
drag_scale: 1.0
payload: {mass: 0.05, link: rod, position: [0.0, 0.0, -0.5]}
joints:
  pivot: {armature: 0.0, damping: 0.0, friction: 0.03, load_friction: 0.0, gain: 1.0, strength: 1.0, offset: 0.0, backlash: 0.0}
links:
  rod: {mass: 0.8, center: [0.0, 0.0, -0.5], inertia: [0.001, 0.001, 0.001, 0.0, 0.0, 0.0]}
report: {seconds: 15.0}
