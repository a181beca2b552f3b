# Two simulated PiperX followers, their leaders, three cameras and a pedal.
name: sim-piperx
robot: piperx
fps: 30

arms:
  left: {follower: sim, leader: sim}
  right: {follower: sim, leader: sim}

cameras:
  camera_top: {source: sim, width_px: 320, height_px: 240}
  camera_wrist_left: {source: sim, width_px: 320, height_px: 240, mount: wrist}
  camera_wrist_right: {source: sim, width_px: 320, height_px: 240, mount: wrist}

pedal:
  device: sim
  mode: hold

sim:
  pairs: 1
  clearance_mm: 3
  parts_start: grippers
