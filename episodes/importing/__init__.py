"""Bringing LeRobot datasets, in their several dialects, into the RW-RL format."""
