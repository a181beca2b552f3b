"""The simulated PiperX rig, on which a screw goes into a sleeve."""
