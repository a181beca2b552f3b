# What the demo's policy learned: one screw, with both parts already held.
name: sim-insertion
instruction: Insert the screw
limit_s: 10
target: 50
attempt_starts: with the trial, and after each failure
attempt_fails: when the screw meets the sleeve's rim
stages:
  - Insert the screw
