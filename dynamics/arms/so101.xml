<!-- SO-101 follower, in its maker's zero pose. Frames, inertias and ranges are the figures in TheRobotStudio/SO-ARM100
     (Apache-2.0). The 7.4 V STS3215 follows Rhoban's BAM fit at LeRobot's P = 16: its back-EMF is kv, and its viscous loss
     the joint damping. The shapes are armloop's own. -->
<mujoco model="so101">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.0284" damping="0.0591" frictionloss="0.0524"/>
    <position kp="8.9" kv="0.549" forcerange="-1.9 1.9"/>
    <geom type="capsule" rgba="0.98 0.78 0.14 1"/>
    <default class="servo"><geom type="box" rgba="0.14 0.14 0.16 1"/></default>
  </default>
  <worldbody>
    <body name="base">
      <geom type="box" pos="0.02 0 0.008" size="0.042 0.045 0.008"/>
      <geom class="servo" pos="0.027 0 0.038" size="0.0225 0.0125 0.022"/>
      <body name="shoulder" pos="0.038835 0 0.0624">
        <joint name="shoulder_pan" axis="0 0 -1" range="-1.91986 1.91986"/>
        <inertial mass="0.1" pos="0.0308 0 0.0253" diaginertia="8.38e-5 8.1e-5 2.4e-5"/>
        <geom type="box" pos="0.014 0 0.008" size="0.029 0.02 0.008"/>
        <geom class="servo" pos="0.0304 0 0.042" size="0.0125 0.018 0.0245"/>
        <body name="upper_arm" pos="0.030399 -0.018278 0.0542">
          <joint name="shoulder_lift" range="-1.74533 1.74533"/>
          <inertial mass="0.103" pos="0.0084 0.0184 0.0898" diaginertia="14.7e-5 14.2e-5 4.08e-5"/>
          <geom type="box" pos="0 0.0183 0.05" size="0.01 0.023 0.058"/>
          <geom class="servo" pos="0.016 0.0183 0.1126" size="0.0225 0.018 0.0125"/>
          <body name="lower_arm" pos="0.028 0 0.11257">
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <inertial mass="0.104" pos="0.0981 0.0183 0.0032" diaginertia="2.87e-5 14.5e-5 16e-5"/>
            <geom type="box" pos="0.046 0.0183 0.002" size="0.054 0.023 0.01"/>
            <geom class="servo" pos="0.1224 0.0183 0.0052" size="0.0225 0.018 0.0125"/>
            <body name="wrist" pos="0.1349 0 0.0052">
              <joint name="wrist_flex" range="-1.65806 1.65806"/>
              <inertial mass="0.079" pos="0.0386 0.0281 0" diaginertia="2.54e-5 2.1e-5 3.68e-5"/>
              <geom type="box" pos="0.009 0.0181 0" size="0.016 0.023 0.009"/>
              <geom class="servo" pos="0.042 0.028 0" size="0.018 0.0225 0.0125"/>
              <body name="gripper" pos="0.0611 0.0181 0">
                <joint name="wrist_roll" axis="-1 0 0" range="-2.74385 2.84121"/>
                <inertial mass="0.087" pos="0.0252 0.0002 0.0002" diaginertia="3.45e-5 4.34e-5 2.75e-5"/>
                <geom type="cylinder" fromto="0 0 0 0.011 0 0" size="0.02"/>
                <geom class="servo" pos="0.0234 0 0.0077" size="0.0125 0.018 0.0225"/>
                <geom fromto="0.02 0 -0.02 0.07 0 -0.016" size="0.006"/>
                <geom type="box" pos="0.072 0.0006 -0.0119" euler="0.04868 0 0" size="0.032 0.007 0.004"/>
                <site name="gripperframe" pos="0.098127 0.000167 -0.007901" euler="0.04868 0 0" group="4"/>
                <body name="jaw" pos="0.0234 0.017795 0.021091">
                  <joint name="gripper" axis="0 -0.998815 -0.04866" range="-0.17453 1.74533"/>
                  <inertial mass="0.012" pos="0.03 -0.0192 -0.0025" diaginertia="1.89e-6 5.29e-6 6.61e-6"/>
                  <geom fromto="0 -0.018 0 0.045 -0.018 -0.012" size="0.006"/>
                  <geom type="box" pos="0.05 -0.018 -0.017" euler="0.04868 0 0" size="0.031 0.007 0.004"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="shoulder_pan"/>
    <position joint="shoulder_lift"/>
    <position joint="elbow_flex"/>
    <position joint="wrist_flex"/>
    <position joint="wrist_roll"/>
    <position joint="gripper"/>
  </actuator>
</mujoco>
