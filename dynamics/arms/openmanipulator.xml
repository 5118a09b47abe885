<!-- ROBOTIS OpenMANIPULATOR-X. Frames, inertias and ranges are the figures in ROBOTIS-GIT/robotis_mujoco_menagerie.
     The XM430-W350's stiffness (at P = 800 and 12 V) and back-EMF damping follow from its stall and no-load figures.
     Its armature and friction are those of Rhoban's BAM fit to the MX-64. The shapes are armloop's own. -->
<mujoco model="openmanipulator">
  <compiler angle="radian"/>
  <default>
    <position kp="18.9" forcerange="-4.1 4.1"/>
    <geom type="box" rgba="0.72 0.74 0.78 1"/>
    <default class="servo">
      <joint axis="0 1 0" armature="0.012" damping="0.86" frictionloss="0.09"/>
      <geom rgba="0.14 0.14 0.16 1"/>
    </default>
    <default class="finger"><geom rgba="0.15 0.45 0.8 1"/></default>
  </default>
  <worldbody>
    <body name="link1">
      <geom pos="0 0 0.002" size="0.045 0.04 0.002"/>
      <geom class="servo" pos="0 0 0.019" size="0.023 0.014 0.017"/>
      <body name="link2" pos="0.012 0 0.017">
        <joint name="joint1" class="servo" axis="0 0 1" range="-3.14 3.14"/>
        <inertial mass="0.098" pos="0 0 0.047" diaginertia="3.5e-5 3.3e-5 1.9e-5"/>
        <geom type="cylinder" fromto="0 0 0.019 0 0 0.025" size="0.012"/>
        <geom class="servo" pos="0 0 0.048" size="0.014 0.017 0.023"/>
        <body name="link3" pos="0 0 0.0595">
          <joint name="joint2" class="servo" range="-1.5 1.5"/>
          <inertial mass="0.139" pos="0.01 0 0.102" diaginertia="33e-5 34e-5 6e-5"/>
          <geom pos="0 0 0.053" size="0.009 0.02 0.061"/>
          <geom class="servo" pos="0.012 0 0.128" size="0.023 0.017 0.014"/>
          <body name="link4" pos="0.024 0 0.128">
            <joint name="joint3" class="servo" range="-1.5 1.4"/>
            <inertial mass="0.133" pos="0.091 0 0" diaginertia="3.1e-5 24e-5 25e-5"/>
            <geom pos="0.041 0 0" size="0.049 0.02 0.009"/>
            <geom class="servo" pos="0.112 0 0" size="0.023 0.017 0.014"/>
            <body name="link5" pos="0.124 0 0">
              <joint name="joint4" class="servo" range="-1.7 1.97"/>
              <inertial mass="0.143" pos="0.044 0 0.009" diaginertia="8.1e-5 7.6e-5 9.3e-5"/>
              <geom pos="0.012 0 0" size="0.02 0.02 0.009"/>
              <geom class="servo" pos="0.049 0 0.009" size="0.017 0.014 0.023"/>
              <geom pos="0.072 0 0" size="0.006 0.045 0.012"/>
              <site name="grasp" pos="0.126 0 0" group="4"/>
              <body name="crank" pos="0.07 0 0">
                <joint name="gripper" class="servo" axis="1 0 0" range="-0.667 1.267"/>
                <inertial mass="1e-6" pos="0 0 0" diaginertia="1e-12 1e-12 1e-12"/>
              </body>
              <body name="left_finger" pos="0.0817 0.01 0">
                <joint name="left_finger" type="slide" axis="0 1 0"/>
                <geom class="finger" pos="0.026 0.004 0" size="0.03 0.004 0.009" mass="0.001"/>
              </body>
              <body name="right_finger" pos="0.0817 -0.01 0">
                <joint name="right_finger" type="slide" axis="0 -1 0"/>
                <geom class="finger" pos="0.026 -0.004 0" size="0.03 0.004 0.009" mass="0.001"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <equality>
    <joint joint1="left_finger" joint2="gripper" polycoef="0 0.015 0 0 0"/>
    <joint joint1="right_finger" joint2="gripper" polycoef="0 0.015 0 0 0"/>
  </equality>
  <actuator>
    <position joint="joint1"/>
    <position joint="joint2"/>
    <position joint="joint3"/>
    <position joint="joint4"/>
    <position joint="gripper"/>
  </actuator>
</mujoco>
