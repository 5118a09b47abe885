# Koch v1.1: 5 Dynamixel position servos, light and very soft
model: koch.xml
tool: grasp
limits:  # 61 and 103 turns a minute without load
  shoulder_pan: {speed: 6.3}
  shoulder_lift: {speed: 6.3}
  elbow_flex: {speed: 10.7}
  wrist_flex: {speed: 10.7}
  wrist_roll: {speed: 10.7}
home: {shoulder_pan: 0, shoulder_lift: 0, elbow_flex: 0, wrist_flex: -0.6, wrist_roll: 0}
rest: {shoulder_pan: 0, shoulder_lift: 0.58, elbow_flex: 1.35, wrist_flex: 0.1, wrist_roll: 0}
gripper: {joint: gripper, open: -0.8, closed: 0.03}
rate: 200
bus:
  family: dynamixel
  joints:
    shoulder_pan: {id: 1, motor: XL430-W250}
    shoulder_lift: {id: 2, motor: XL430-W250}
    elbow_flex: {id: 3, motor: XL330-M288}
    wrist_flex: {id: 4, motor: XL330-M288}
    wrist_roll: {id: 5, motor: XL330-M288}
    gripper: {id: 6, motor: XL330-M288}
