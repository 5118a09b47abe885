<!-- SO-100 follower. Frames, inertias and the ranges' widths are the figures in TheRobotStudio/SO-ARM100 (Apache-2.0).
     The zero pose and the joints' directions are the SO-101's, which LeRobot uses for both, and each range is centred
     on that pose. The servos are those in so100.yaml. The shapes are armloop's own. -->
<mujoco model="so100">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.0284" damping="0.0591" frictionloss="0.0524"/>
    <position kp="8.9" kv="0.549" forcerange="-1.9 1.9"/>
    <geom type="capsule" rgba="1 0.48 0.12 1"/>
    <default class="servo"><geom type="box" rgba="0.14 0.14 0.16 1"/></default>
  </default>
  <worldbody>
    <body name="base">
      <geom type="box" pos="0.015 0 0.008" size="0.04 0.055 0.008"/>
      <geom class="servo" pos="0.0327 0 0.041" size="0.0225 0.0125 0.025"/>
      <body name="shoulder" pos="0.0452 0 0.0165">
        <joint name="shoulder_pan" axis="0 0 -1" range="-2 2"/>
        <inertial mass="0.1192" pos="0.0311 -0.0001 0.0591" diaginertia="3.14e-5 5.94e-5 5.9e-5"/>
        <geom type="box" pos="0.016 0 0.056" size="0.028 0.02 0.006"/>
        <geom class="servo" pos="0.0306 0 0.09" size="0.0125 0.018 0.0225"/>
        <body name="upper_arm" pos="0.0306 0 0.1025">
          <joint name="shoulder_lift" range="-1.75 1.75"/>
          <inertial mass="0.1624" pos="0.0031 0 0.0702" diaginertia="7.02e-5 21.33e-5 16.72e-5"/>
          <geom type="box" pos="0 0 0.05" size="0.01 0.026 0.058"/>
          <geom class="servo" pos="0.0155 0 0.1126" size="0.0225 0.018 0.0125"/>
          <body name="lower_arm" pos="0.028 0 0.11257">
            <joint name="elbow_flex" range="-1.5708 1.5708"/>
            <inertial mass="0.148" pos="0.0768 -0.0034 0.0014" diaginertia="4.84e-5 13.88e-5 10.77e-5"/>
            <geom type="box" pos="0.046 0 0.002" size="0.054 0.026 0.01"/>
            <geom class="servo" pos="0.1224 0 0.0052" size="0.0225 0.018 0.0125"/>
            <body name="wrist" pos="0.1349 0 0.0052">
              <joint name="wrist_flex" range="-1.85 1.85"/>
              <inertial mass="0.0661" pos="0.0352 -0.0085 0" diaginertia="2.39e-5 3.45e-5 1.95e-5"/>
              <geom type="box" pos="0.007 0 0" size="0.016 0.026 0.009"/>
              <geom class="servo" pos="0.041 -0.0125 0" size="0.018 0.0225 0.0125"/>
              <body name="gripper" pos="0.0601 0 0">
                <joint name="wrist_roll" axis="-1 0 0" range="-3.05 3.05"/>
                <inertial mass="0.093" pos="0.028 0.0005 -0.0055" diaginertia="4.64e-5 2.73e-5 5.03e-5"/>
                <geom type="cylinder" fromto="0 0 0 0.011 0 0" size="0.02"/>
                <geom class="servo" pos="0.0244 0 0.0077" size="0.0125 0.018 0.0225"/>
                <geom fromto="0.02 0 -0.027 0.072 0 -0.018" size="0.006"/>
                <geom type="box" pos="0.074 0 -0.0119" size="0.032 0.007 0.004"/>
                <site name="gripperframe" pos="0.1014 0 -0.0079" group="4"/>
                <body name="jaw" pos="0.0244 0 0.0202">
                  <joint name="gripper" axis="0 -1 0" range="-0.2 2"/>
                  <inertial mass="0.0202" pos="0.0303 -0.0004 -0.0016" diaginertia="9e-6 3e-6 11.1e-6"/>
                  <geom fromto="0 0 0 0.045 0 -0.011" size="0.006"/>
                  <geom type="box" pos="0.051 0 -0.016" size="0.031 0.007 0.004"/>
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
