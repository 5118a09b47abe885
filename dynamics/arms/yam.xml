<!-- I2RT's YAM with its linear gripper. Frames, limits and inertias are the figures in i2rt-robotics/i2rt (MIT), turned so
     that all frames are parallel at zero, where the arm lies folded. Joint friction is what that software compensates.
     Armature is each Damiao motor's rotor inertia times its gear ratio squared. Joint damping is an estimate, and the
     shapes are armloop's own. -->
<mujoco model="yam">
  <compiler angle="radian"/>
  <default>
    <geom type="capsule" rgba="0.82 0.83 0.85 1"/>
    <default class="dark"><geom type="cylinder" rgba="0.16 0.17 0.2 1"/></default>
    <default class="finger"><geom type="box" rgba="0.15 0.45 0.8 1"/></default>
    <default class="DM4340"><joint armature="0.032" damping="0.05" frictionloss="0.3"/></default>
    <default class="DM4310"><joint armature="0.0018" damping="0.01" frictionloss="0.06"/></default>
  </default>
  <worldbody>
    <body name="base">
      <geom class="dark" type="box" pos="0 0 0.01" size="0.035 0.1 0.01"/>
      <geom class="dark" fromto="0 0 0.02 0 0 0.068" size="0.035"/>
      <body name="link1" pos="0 0 0.068">
        <joint name="joint1" class="DM4340" axis="0 0 1" range="-2.618 3.142"/>
        <inertial mass="0.101" pos="0.0073 0.0017 0.0234" diaginertia="1.26e-4 0.48e-4 1.15e-4"/>
        <geom type="cylinder" fromto="0.02 -0.041 0.0455 0.02 0.047 0.0455" size="0.018"/>
        <body name="link2" pos="0.02 0 0.0455">
          <joint name="joint2" class="DM4340" axis="0 1 0" range="0 3.665"/>
          <inertial mass="1.469" pos="-0.1292 0.0008 0" diaginertia="8e-4 146e-4 146.7e-4"/>
          <geom class="dark" fromto="0 -0.033 0 0 0.033 0" size="0.03"/>
          <geom fromto="-0.03 0 0 -0.234 0 0" size="0.027"/>
          <geom class="dark" fromto="-0.264 -0.033 0 -0.264 0.033 0" size="0.031"/>
          <body name="link3" pos="-0.264 0 0">
            <joint name="joint3" class="DM4340" axis="0 -1 0" range="0 3.142"/>
            <inertial mass="0.983" pos="0.1351 -0.0008 0.0556" fullinertia="9.4e-4 76.3e-4 75.9e-4 0 -6.4e-4 0"/>
            <geom type="box" pos="0.025 0 0.035" euler="0 -0.9 0" size="0.05 0.045 0.02"/>
            <geom fromto="0.06 0 0.06 0.215 0 0.06" size="0.027"/>
            <geom class="dark" fromto="0.245 -0.033 0.06 0.245 0.033 0.06" size="0.028"/>
            <body name="link4" pos="0.245 0 0.06">
              <joint name="joint4" class="DM4310" axis="0 -1 0" range="-1.693 1.571"/>
              <inertial mass="0.462" pos="0.0576 0.0012 0.0551" fullinertia="6e-4 7.6e-4 4.7e-4 0.3e-4 -2.4e-4 0.3e-4"/>
              <geom type="box" pos="0.02 0 0.025" euler="0 -0.9 0" size="0.035 0.04 0.014"/>
              <geom class="dark" fromto="0.074 0 0.041 0.074 0 0.098" size="0.028"/>
              <body name="link5" pos="0.074 0 0.0405">
                <joint name="joint5" class="DM4310" axis="0 0 -1" range="-1.571 1.571"/>
                <inertial mass="0.403" pos="0.0008 0 -0.0376" diaginertia="1.81e-4 2.2e-4 1.84e-4"/>
                <geom class="dark" fromto="-0.03 0 -0.0405 0.035 0 -0.0405" size="0.028"/>
                <body name="link6" pos="0.0356 0 -0.0405">
                  <joint name="joint6" class="DM4310" axis="1 0 0" range="-2.094 2.094"/>
                  <inertial mass="0.553" pos="0.0293 0 0" diaginertia="3.7e-4 3.2e-4 4.1e-4"/>
                  <geom type="cylinder" fromto="0.002 0 0 0.046 0 0" size="0.028"/>
                  <geom class="dark" type="box" pos="0.055 0 0" size="0.009 0.051 0.032"/>
                  <site name="grasp" pos="0.1347 0 0" quat="1 0 1 0" group="4"/>
                  <body name="pinion" pos="0.055 0 0">
                    <joint name="gripper" class="DM4310" axis="1 0 0" range="-6.57 0"/>
                    <inertial mass="1e-6" pos="0 0 0" diaginertia="1e-12 1e-12 1e-12"/>
                  </body>
                  <body name="left_finger" pos="0.0546 0 0">
                    <joint name="left_finger" type="slide" axis="0 1 0"/>
                    <inertial mass="0.071" pos="0.0225 0.0025 -0.0096" diaginertia="0.5e-4 0.5e-4 0.5e-4"/>
                    <geom class="finger" pos="0.05 0.006 0" size="0.04 0.006 0.018"/>
                  </body>
                  <body name="right_finger" pos="0.0546 0 0">
                    <joint name="right_finger" type="slide" axis="0 -1 0"/>
                    <inertial mass="0.071" pos="0.0225 -0.0025 0.0096" diaginertia="0.5e-4 0.5e-4 0.5e-4"/>
                    <geom class="finger" pos="0.05 -0.006 0" size="0.04 0.006 0.018"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <equality>
    <joint joint1="left_finger" joint2="gripper" polycoef="0 -0.00723 0 0 0"/>
    <joint joint1="right_finger" joint2="gripper" polycoef="0 -0.00723 0 0 0"/>
  </equality>
  <actuator>
    <motor joint="joint1" ctrlrange="-27 27"/>
    <motor joint="joint2" ctrlrange="-27 27"/>
    <motor joint="joint3" ctrlrange="-27 27"/>
    <motor joint="joint4" ctrlrange="-7 7"/>
    <motor joint="joint5" ctrlrange="-7 7"/>
    <motor joint="joint6" ctrlrange="-7 7"/>
    <motor joint="gripper" ctrlrange="-7 7"/>
  </actuator>
</mujoco>
