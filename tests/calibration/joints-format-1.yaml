format: 1
family: feetech
joints:
  shoulder_pan:
    id: 1
    zero: 3.141592653589793
    sign: 1
    range: [-1.91986, 1.91986]
    trim: 0.0
    settings: {homing_offset: 0}
  shoulder_lift:
    id: 2
    zero: 3.141592653589793
    sign: 1
    range: [-1.74533, 1.74533]
    trim: 0.0
    settings: {homing_offset: 0}
  elbow_flex:
    id: 3
    zero: 3.141592653589793
    sign: 1
    range: [-1.69, 1.69]
    trim: 0.0
    settings: {homing_offset: 0}
  wrist_flex:
    id: 4
    zero: 3.141592653589793
    sign: 1
    range: [-1.65806, 1.65806]
    trim: 0.0
    settings: {homing_offset: 0}
  wrist_roll:
    id: 5
    zero: 3.092912653589793
    sign: 1
    range: [-2.74385, 2.84121]
    trim: 0.0
    settings: {homing_offset: 0}
  gripper:
    id: 6
    zero: 3.541592653589793
    sign: -1
    range: [0.0, 0.7999999999999999]
    trim: 0.0
    settings: {homing_offset: 0}
