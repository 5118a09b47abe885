<!-- Koch v1.1 follower, facing along x. Frames, inertias and ranges are the figures in MuJoCo Menagerie's
     low_cost_robot_arm (Apache-2.0), whose ranges are approximate. The servos' stiffness (at their factory P) and
     back-EMF damping follow from ROBOTIS's stall and no-load figures; their armature and friction are those of Rhoban's
     BAM fit to the XL330, scaled for the XL430. The shapes are armloop's own. -->
<mujoco model="koch">
  <compiler angle="radian"/>
  <default>
    <geom type="box" rgba="0.86 0.87 0.9 1"/>
    <default class="servo">
      <geom rgba="0.14 0.14 0.16 1"/>
      <default class="XL430">
        <joint armature="0.006" damping="0.24" frictionloss="0.04"/>
        <position kp="5.52" forcerange="-1.5 1.5"/>
      </default>
      <default class="XL330">
        <joint armature="0.0018" damping="0.052" frictionloss="0.013"/>
        <position kp="0.598" forcerange="-0.52 0.52"/>
      </default>
    </default>
  </default>
  <worldbody>
    <body name="base">
      <geom pos="-0.04 -0.012 0.0045" size="0.04 0.079 0.0045"/>
      <geom class="servo" pos="-0.024 0 0.021" size="0.023 0.014 0.018"/>
      <body name="shoulder" pos="-0.012 0 0.0409">
        <joint name="shoulder_pan" class="XL430" axis="0 0 -1" range="-2.2 2.2"/>
        <inertial mass="0.05014" pos="-0.01192 0.00049 0.01338" diaginertia="7.6e-6 12.36e-6 14.49e-6"/>
        <geom class="servo" pos="-0.012 0 0.0154" size="0.023 0.018 0.014"/>
        <body name="upper_arm" pos="0 0.0209 0.0154">
          <joint name="shoulder_lift" class="XL430" axis="0 -1 0" range="-1.57 0.6"/>
          <inertial mass="0.05018" pos="-0.00117 -0.02097 0.07155" diaginertia="37e-6 33.8e-6 8.24e-6"/>
          <geom pos="0 -0.0209 0.044" size="0.011 0.022 0.055"/>
          <geom class="servo" pos="0.0073 -0.0209 0.1083" size="0.017 0.013 0.01"/>
          <body name="lower_arm" pos="0.0148 -0.0065 0.1083">
            <joint name="elbow_flex" class="XL330" axis="0 1 0" range="-1.57 1.45"/>
            <inertial mass="0.06379" pos="0.05537 -0.0145 0.00287" diaginertia="7.34e-6 22.23e-6 24.5e-6"/>
            <geom pos="0.035 -0.0145 0.003" size="0.043 0.017 0.01"/>
            <geom class="servo" pos="0.093 -0.0145 0.0027" size="0.017 0.013 0.01"/>
            <body name="wrist" pos="0.10048 -0.00005 0.0027">
              <joint name="wrist_flex" class="XL330" axis="0 -1 0" range="-2 2"/>
              <inertial mass="0.0198" pos="0.02652 -0.0192 0" diaginertia="2.96e-6 1.08e-6 2.88e-6"/>
              <geom pos="0.005 -0.0145 0" size="0.014 0.018 0.009"/>
              <geom class="servo" pos="0.032 -0.0206 0" size="0.013 0.017 0.01"/>
              <body name="gripper" pos="0.045 -0.013097 0">
                <joint name="wrist_roll" class="XL330" axis="-1 0 0" range="-3.14 3.14"/>
                <inertial mass="0.02928" pos="0.01909 -0.00534 0.00018" diaginertia="3.59e-6 6.83e-6 8.11e-6"/>
                <geom class="servo" pos="0.0131 0 0" size="0.01 0.017 0.0145"/>
                <geom pos="0.036 -0.0145 0" size="0.033 0.005 0.007"/>
                <site name="grasp" pos="0.06429 -0.00327 0.0011" group="4"/>
                <body name="jaw" pos="0.01315 0.0075 0.0145">
                  <joint name="gripper" class="XL330" axis="0 0 -1" range="-1.6 0.032"/>
                  <inertial mass="0.01283" pos="0.02507 -0.00108 -0.01414" diaginertia="1.52e-6 3.45e-6 2.46e-6"/>
                  <geom pos="0.028 -0.007 -0.0145" size="0.028 0.005 0.007"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position class="XL430" joint="shoulder_pan"/>
    <position class="XL430" joint="shoulder_lift"/>
    <position class="XL330" joint="elbow_flex"/>
    <position class="XL330" joint="wrist_flex"/>
    <position class="XL330" joint="wrist_roll"/>
    <position class="XL330" joint="gripper"/>
  </actuator>
</mujoco>
