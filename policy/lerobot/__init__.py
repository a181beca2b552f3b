"""LeRobot's checkpoints: reading and writing π0.5, and serving its other policies."""
