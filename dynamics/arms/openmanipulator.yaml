# OpenMANIPULATOR-X: 4 Dynamixel position servos
model: openmanipulator.xml
tool: grasp
limits:  # 46 turns a minute without load
  joint1: {speed: 4.8}
  joint2: {speed: 4.8}
  joint3: {speed: 4.8}
  joint4: {speed: 4.8}
home: {joint1: 0, joint2: -0.3, joint3: 0.1, joint4: 0.7}
rest: {joint1: 0, joint2: -1.48, joint3: 1.38, joint4: 0.6}
gripper: {joint: gripper, open: 1.2, closed: -0.6}
rate: 200
bus:
  family: dynamixel
  joints:
    joint1: {id: 11, motor: XM430-W350}
    joint2: {id: 12, motor: XM430-W350}
    joint3: {id: 13, motor: XM430-W350}
    joint4: {id: 14, motor: XM430-W350}
    gripper: {id: 15, motor: XM430-W350}
