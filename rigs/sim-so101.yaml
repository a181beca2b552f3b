# Two simulated SO-101 followers, their leaders, three cameras and a pedal.
name: sim-so101
robot: so101
fps: 30

arms:
  left: {follower: sim, leader: sim}
  right: {follower: sim, leader: sim}

cameras:
  right_front: {source: sim, width_px: 320, height_px: 240}
  left_wrist: {source: sim, width_px: 320, height_px: 240, mount: wrist}
  right_wrist: {source: sim, width_px: 320, height_px: 240, mount: wrist}

pedal:
  device: sim
  mode: hold
