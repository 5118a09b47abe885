# SO-100: 5 Feetech position servos; the SO-101 replaced it
model: so100.xml
tool: gripperframe
limits:  # 45 turns a minute without load
  shoulder_pan: {speed: 4.7}
  shoulder_lift: {speed: 4.7}
  elbow_flex: {speed: 4.7}
  wrist_flex: {speed: 4.7}
  wrist_roll: {speed: 4.7}
home: {shoulder_pan: 0, shoulder_lift: -0.5, elbow_flex: 0.4, wrist_flex: 0.7, wrist_roll: 0}
rest: {shoulder_pan: 0, shoulder_lift: -1.72, elbow_flex: 1.53, wrist_flex: 1.1, wrist_roll: 0}
gripper: {joint: gripper, open: 0.7, closed: -0.1}
payload: 0.4  # with more, the servos saturate on the way to most targets
rate: 100
bus:
  family: feetech
  joints:
    shoulder_pan: {id: 1, motor: STS3215}
    shoulder_lift: {id: 2, motor: STS3215}
    elbow_flex: {id: 3, motor: STS3215}
    wrist_flex: {id: 4, motor: STS3215}
    wrist_roll: {id: 5, motor: STS3215}
    gripper: {id: 6, motor: STS3215}
