"""An arm with a closed kinematic loop: two motors at the base, and two joints without one."""

PARALLELOGRAM = """<mujoco><default><geom type="capsule" size=".01"/></default><worldbody>
<body name="upper" pos="0 0 .5"><joint name="a" axis="0 1 0" range="-57 57"/><geom fromto="0 0 0 0 0 .3"/>
  <body name="fore" pos="0 0 .3"><joint axis="0 1 0"/><geom fromto="-.1 0 0 .3 0 0"/><site name="tool" pos=".3 0 0"/>
</body></body>
<body name="crank" pos="0 0 .5"><joint name="b" axis="0 1 0" range="-57 57"/><geom fromto="0 0 0 -.1 0 0"/>
  <body name="rod" pos="-.1 0 0"><joint axis="0 1 0"/><geom fromto="0 0 0 0 0 .3"/>
</body></body></worldbody>
<equality><connect body1="rod" body2="fore" anchor="0 0 .3"/></equality>
<actuator><motor joint="a" ctrlrange="-10 10"/><motor joint="b" ctrlrange="-10 10"/></actuator></mujoco>"""
