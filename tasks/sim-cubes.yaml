# The task of sim-so101.
name: sim-cubes
instruction: Put the cubes in the tray
limit_s: 15
target: 50
attempt_starts: with the trial
attempt_fails: when time runs out
stages:
  - Put each cube in the tray
