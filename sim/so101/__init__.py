"""The simulated SO-101 rig, on which each arm puts a cube in a tray."""
