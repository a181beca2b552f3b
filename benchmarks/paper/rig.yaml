# The simulated PiperX rig, with small images for speed, and an operator who makes mistakes.
name: sim-small
robot: piperx
fps: 30

arms:
  left: {follower: sim, leader: sim}
  right: {follower: sim, leader: sim}

cameras:
  camera_top: {source: sim, width_px: 128, height_px: 96}
  camera_wrist_left: {source: sim, width_px: 128, height_px: 96, mount: wrist}
  camera_wrist_right: {source: sim, width_px: 128, height_px: 96, mount: wrist}

pedal:
  device: sim
  mode: hold

sim:
  pairs: 1
  clearance_mm: 5
  parts_start: grippers
  fallible_operator: true
  sparse_trials: true
