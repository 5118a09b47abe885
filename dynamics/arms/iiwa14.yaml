# KUKA LBR iiwa 14: 7 torque-controlled joints, for simulation only
model: iiwa14.xml
tool: flange
limits:  # KUKA's 85, 85, 100, 75, 130, 135 and 135 degrees a second
  joint1: {speed: 1.4835}
  joint2: {speed: 1.4835}
  joint3: {speed: 1.7453}
  joint4: {speed: 1.3090}
  joint5: {speed: 2.2689}
  joint6: {speed: 2.3562}
  joint7: {speed: 2.3562}
home: {joint1: 0, joint2: 0.5, joint3: 0, joint4: -1.2, joint5: 0, joint6: 0.8, joint7: 0}
