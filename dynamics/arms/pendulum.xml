<!-- A 1 kg point mass on a massless 0.5 m rod. It hangs at q = 0, and positive q swings it toward +x. -->
<mujoco model="pendulum">
  <compiler angle="radian"/>
  <worldbody>
    <body name="stand">
      <geom type="cylinder" fromto="0 0.12 0 0 0.12 0.02" size="0.07" rgba="0.2 0.21 0.24 1"/>
      <geom type="capsule" fromto="0 0.12 0.02 0 0.12 0.7" size="0.015" rgba="0.2 0.21 0.24 1"/>
      <geom type="cylinder" fromto="0 0.14 0.7 0 0.015 0.7" size="0.035" rgba="0.2 0.21 0.24 1"/>
      <body name="rod" pos="0 0 0.7">
        <joint name="pivot" axis="0 -1 0"/>
        <inertial pos="0 0 -0.5" mass="1" diaginertia="1e-12 1e-12 1e-12"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.5" size="0.008" rgba="0.8 0.81 0.83 1"/>
        <geom pos="0 0 -0.5" size="0.04" rgba="0.15 0.45 0.8 1"/>
        <site name="bob" pos="0 0 -0.5" group="4"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="pivot" ctrlrange="-2 2"/>
  </actuator>
</mujoco>
