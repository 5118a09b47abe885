# OpenArm v1: 7 Damiao impedance drives, hanging from a shoulder 0.7 m above the floor
model: openarm.xml
tool: grasp
actuators: impedance
gains:  # as LeRobot drives it
  joint1: {kp: 240, kd: 5}
  joint2: {kp: 240, kd: 5}
  joint3: {kp: 240, kd: 3}
  joint4: {kp: 240, kd: 5}
  joint5: {kp: 24, kd: 0.3}
  joint6: {kp: 31, kd: 0.3}
  joint7: {kp: 25, kd: 0.3}
limits:
  joint1: {speed: 16.8}
  joint2: {speed: 16.8}
  joint3: {speed: 5.4}
  joint4: {speed: 5.4}
  joint5: {speed: 20.9}
  joint6: {speed: 20.9}
  joint7: {speed: 20.9}
home: {joint1: 0.1, joint2: -1.35, joint3: 0, joint4: 1.4, joint5: 0, joint6: 0, joint7: 0}
rest: {joint1: 0, joint2: -1.5708, joint3: 0, joint4: 0.02, joint5: 0, joint6: 0, joint7: 0}
gripper: {joint: gripper, open: -1.0, closed: 0.0}
rate: 250
bus:
  family: damiao
  baud: 5000000  # CAN FD, as its maker sets it up. Drives that are set for classic CAN are recognised
  joints:
    joint1: {id: 1, motor: DM8009}
    joint2: {id: 2, motor: DM8009, zero: -1.5708}  # its maker zeroes it hanging down
    joint3: {id: 3, motor: DM4340}
    joint4: {id: 4, motor: DM4340}
    joint5: {id: 5, motor: DM4310}
    joint6: {id: 6, motor: DM4310}
    joint7: {id: 7, motor: DM4310}
    gripper: {id: 8, motor: DM4310}
