"""The RW-RL format: journal, publish and read episodes."""
