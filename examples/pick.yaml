# armloop run pick.yaml, in MuJoCo or with --emulate
arm: so101
scene:
  objects:
    cube: {center: [0.25, 0.05, 0.015], size: [0.03, 0.03, 0.03], orientation: [0, 0, 0.3], mass: 0.02}
task: {kind: pick, object: cube, to: [0.2, -0.1]}
