<!-- KUKA LBR iiwa 14 R820. Frames, inertias and ranges are the figures in MuJoCo Menagerie's kuka_iiwa_14
     (BSD-3-Clause, from Drake); torque limits are KUKA's. The shapes are armloop's own. -->
<mujoco model="iiwa14">
  <compiler angle="radian"/>
  <default>
    <geom type="capsule" rgba="0.72 0.73 0.75 1"/>
    <default class="orange"><geom rgba="1 0.42 0.04 1"/></default>
  </default>
  <worldbody>
    <body name="base">
      <inertial mass="5" pos="-0.1 0 0.07" diaginertia="0.05 0.06 0.03"/>
      <geom type="cylinder" fromto="0 0 0 0 0 0.03" size="0.12" rgba="0.2 0.21 0.24 1"/>
      <geom type="cylinder" fromto="0 0 0.03 0 0 0.1575" size="0.09"/>
      <body name="link1" pos="0 0 0.1575">
        <joint name="joint1" range="-2.96706 2.96706"/>
        <inertial mass="5.76" pos="0 -0.03 0.12" diaginertia="0.0333 0.033 0.0123"/>
        <geom fromto="0 0 0.02 0 -0.025 0.2025" size="0.075"/>
        <body name="link2" pos="0 0 0.2025" quat="0 0 1 1">
          <joint name="joint2" range="-2.0944 2.0944"/>
          <inertial mass="6.35" pos="0.0003 0.059 0.042" diaginertia="0.0305 0.011 0.0304"/>
          <geom class="orange" fromto="0 0 0.025 0 0.19 0" size="0.075"/>
          <body name="link3" pos="0 0.2045 0" quat="0 0 1 1">
            <joint name="joint3" range="-2.96706 2.96706"/>
            <inertial mass="3.5" pos="0 0.03 0.13" diaginertia="0.025 0.0238 0.0076"/>
            <geom fromto="0 0 0.03 0 0.022 0.2155" size="0.068"/>
            <body name="link4" pos="0 0 0.2155" quat="1 1 0 0">
              <joint name="joint4" range="-2.0944 2.0944"/>
              <inertial mass="3.5" pos="0 0.067 0.034" diaginertia="0.017 0.006 0.0164"/>
              <geom class="orange" fromto="0 0 0.022 0 0.17 0" size="0.068"/>
              <body name="link5" pos="0 0.1845 0" quat="0 0 1 1">
                <joint name="joint5" range="-2.96706 2.96706"/>
                <inertial mass="3.5" pos="0.0001 0.021 0.076" diaginertia="0.01 0.0087 0.00449"/>
                <geom fromto="0 0 0.02 0 0.025 0.2155" size="0.055"/>
                <body name="link6" pos="0 0 0.2155" quat="1 1 0 0">
                  <joint name="joint6" range="-2.0944 2.0944"/>
                  <inertial mass="1.8" pos="0 0.0006 0.0004" diaginertia="0.0049 0.0036 0.0047"/>
                  <geom class="orange" fromto="0 0 0 0 0.025 0" size="0.066"/>
                  <body name="link7" pos="0 0.081 0" quat="0 0 1 1">
                    <joint name="joint7" range="-3.05433 3.05433"/>
                    <inertial mass="1.2" pos="0 0 0.02" diaginertia="0.001 0.001 0.001"/>
                    <geom type="cylinder" fromto="0 0 0 0 0 0.045" size="0.035" rgba="0.2 0.21 0.24 1"/>
                    <site name="flange" pos="0 0 0.045" group="4"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="joint1" ctrlrange="-320 320"/>
    <motor joint="joint2" ctrlrange="-320 320"/>
    <motor joint="joint3" ctrlrange="-176 176"/>
    <motor joint="joint4" ctrlrange="-176 176"/>
    <motor joint="joint5" ctrlrange="-110 110"/>
    <motor joint="joint6" ctrlrange="-40 40"/>
    <motor joint="joint7" ctrlrange="-40 40"/>
  </actuator>
</mujoco>
