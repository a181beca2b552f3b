"""Trials of checkpoints, and what they show."""
