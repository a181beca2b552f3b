name: short-insertion
instruction: Insert the screw
limit_s: 8
attempt_starts: with the trial, and after each failure
attempt_fails: when the screw meets the sleeve's rim
stages:
  - Insert the screw
