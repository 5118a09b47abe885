<!-- OpenArm v1, a right arm on a post. Frames and inertias are the figures in enactic/openarm_mujoco, and limits those
     in enactic/openarm_description (both Apache-2.0). Armature is each Damiao motor's rotor inertia times its gear
     ratio squared. Joint damping is an estimate, and the shapes are armloop's own. -->
<mujoco model="openarm">
  <compiler angle="radian"/>
  <default>
    <geom type="capsule" rgba="0.78 0.79 0.82 1"/>
    <default class="dark"><geom type="cylinder" rgba="0.16 0.17 0.2 1"/></default>
    <default class="finger"><geom type="box" rgba="0.15 0.45 0.8 1"/></default>
    <default class="DM8009"><joint armature="0.0158" damping="0.05"/></default>
    <default class="DM4340"><joint armature="0.032" damping="0.05"/></default>
    <default class="DM4310"><joint armature="0.0018" damping="0.01"/></default>
  </default>
  <worldbody>
    <body name="stand" pos="0 0.1525 0">
      <geom class="dark" type="box" pos="0 0.04 0.005" size="0.1 0.08 0.005"/>
      <geom type="box" pos="0 0 0.38" size="0.03 0.03 0.37"/>
      <body name="link0" pos="0 -0.03 0.7" quat="1 1 0 0">
        <geom class="dark" fromto="0 0 0 0 0 0.06" size="0.049"/>
        <body name="link1" pos="0 0 0.0625">
          <joint name="joint1" class="DM8009" axis="0 0 1" range="-1.396 3.491"/>
          <inertial mass="1.142" pos="0.001 0 0.054" diaginertia="15.7e-4 12.7e-4 10.1e-4"/>
          <geom type="cylinder" fromto="0 0 0 0 0 0.03" size="0.035"/>
          <geom class="dark" fromto="-0.028 0 0.06 0.028 0 0.06" size="0.045"/>
          <body name="link2" pos="-0.0301 0 0.06">
            <joint name="joint2" class="DM8009" axis="-1 0 0" range="-1.745 1.745"/>
            <inertial mass="0.278" pos="0.008 0 0.033" diaginertia="3.6e-4 3.8e-4 2.3e-4"/>
            <geom type="box" pos="0.0301 0 0.025" size="0.035 0.02 0.04"/>
            <body name="link3" pos="0.0301 0 0.06625">
              <joint name="joint3" class="DM4340" axis="0 0 1" range="-1.571 1.571"/>
              <inertial mass="1.074" pos="-0.002 -0.001 0.088" diaginertia="43.7e-4 43.2e-4 6.6e-4"/>
              <geom class="dark" fromto="0 0 0 0 0 0.05" size="0.03"/>
              <geom fromto="0 0 0.05 0 0 0.14" size="0.025"/>
              <body name="link4" pos="0 0.0315 0.15375">
                <joint name="joint4" class="DM4340" axis="0 1 0" range="0 2.443"/>
                <inertial mass="1.37" pos="-0.003 -0.03 0.063" diaginertia="15.8e-4 13.5e-4 11e-4"/>
                <geom class="dark" fromto="0 0 0 0 -0.063 0" size="0.031"/>
                <geom fromto="0 -0.0315 0.01 0 -0.0315 0.075" size="0.024"/>
                <body name="link5" pos="0 -0.0315 0.0955">
                  <joint name="joint5" class="DM4310" axis="0 0 1" range="-1.571 1.571"/>
                  <inertial mass="0.551" pos="-0.003 -0.001 0.043" diaginertia="4.2e-4 4.5e-4 3.2e-4"/>
                  <geom class="dark" fromto="0 0 -0.01 0 0 0.035" size="0.028"/>
                  <geom fromto="0 0 0.035 0 0 0.085" size="0.02"/>
                  <body name="link6" pos="0.0375 0 0.1205">
                    <joint name="joint6" class="DM4310" axis="1 0 0" range="-0.785 0.785"/>
                    <inertial mass="0.354" pos="-0.037 0 0" diaginertia="1.4e-4 1.6e-4 1.6e-4"/>
                    <geom class="dark" fromto="-0.0375 -0.024 0 -0.0375 0.024 0" size="0.028"/>
                    <body name="link7" pos="-0.0375 0 0">
                      <joint name="joint7" class="DM4310" axis="0 1 0" range="-1.571 1.571"/>
                      <inertial mass="0.55" pos="0 -0.018 0.067" diaginertia="6.4e-4 5e-4 3.4e-4"/>
                      <geom fromto="0 0 0.04 0 0 0.08" size="0.018"/>
                      <geom class="dark" type="box" pos="0 0 0.1" size="0.016 0.056 0.012"/>
                      <site name="grasp" pos="0 0 0.16" group="4"/>
                      <body name="pinion" pos="0 0 0.1">
                        <joint name="gripper" class="DM4310" axis="0 0 1" range="-1.05 0"/>
                        <inertial mass="1e-6" pos="0 0 0" diaginertia="1e-12 1e-12 1e-12"/>
                      </body>
                      <body name="left_finger" pos="0 0 0.115">
                        <joint name="left_finger" type="slide" axis="0 1 0"/>
                        <geom class="finger" pos="0 0.005 0.028" size="0.01 0.005 0.031" mass="0.036"/>
                      </body>
                      <body name="right_finger" pos="0 0 0.115">
                        <joint name="right_finger" type="slide" axis="0 -1 0"/>
                        <geom class="finger" pos="0 -0.005 0.028" size="0.01 0.005 0.031" mass="0.036"/>
                      </body>
                    </body>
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
    <joint joint1="left_finger" joint2="gripper" polycoef="0 -0.042 0 0 0"/>
    <joint joint1="right_finger" joint2="gripper" polycoef="0 -0.042 0 0 0"/>
  </equality>
  <actuator>
    <motor joint="joint1" ctrlrange="-40 40"/>
    <motor joint="joint2" ctrlrange="-40 40"/>
    <motor joint="joint3" ctrlrange="-27 27"/>
    <motor joint="joint4" ctrlrange="-27 27"/>
    <motor joint="joint5" ctrlrange="-7 7"/>
    <motor joint="joint6" ctrlrange="-7 7"/>
    <motor joint="joint7" ctrlrange="-7 7"/>
    <motor joint="gripper" ctrlrange="-7 7"/>
  </actuator>
</mujoco>
