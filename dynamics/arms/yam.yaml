# I2RT YAM: 6 Damiao impedance drives, on a table
model: yam.xml
tool: grasp
actuators: impedance
gains:  # as its maker drives it
  joint1: {kp: 80, kd: 5}
  joint2: {kp: 80, kd: 5}
  joint3: {kp: 80, kd: 5}
  joint4: {kp: 10, kd: 1.5}
  joint5: {kp: 10, kd: 1.5}
  joint6: {kp: 10, kd: 1.5}
limits:
  joint1: {speed: 5.4}
  joint2: {speed: 5.4}
  joint3: {speed: 5.4}
  joint4: {speed: 20.9}
  joint5: {speed: 20.9}
  joint6: {speed: 20.9}
home: {joint1: 0, joint2: 1.1, joint3: 1.1, joint4: -0.5, joint5: 0, joint6: 0}
rest: {joint1: 0, joint2: 0.02, joint3: 0.02, joint4: 0, joint5: 0, joint6: 0}
gripper: {joint: gripper, open: -6.57, closed: 0.0}
payload: 1.5  # with more, the wrist has too little torque left to catch the load where it is level
rate: 250
bus:
  family: damiao
  timeout: 0.4
  joints:
    joint1: {id: 1, motor: DM4340}
    joint2: {id: 2, motor: DM4340}
    joint3: {id: 3, motor: DM4340}
    joint4: {id: 4, motor: DM4310}
    joint5: {id: 5, motor: DM4310}
    joint6: {id: 6, motor: DM4310}
    gripper: {id: 7, motor: DM4310}
