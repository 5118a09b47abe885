# 1 kg on a 0.5 m rod, with a 2 N m motor too weak to hold it level
model: pendulum.xml
tool: bob
limits:
  pivot: {speed: 30}
home: [0]
rest: [0]
