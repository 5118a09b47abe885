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
home: [0, 0.5, 0, -1.2, 0, 0.8, 0]
