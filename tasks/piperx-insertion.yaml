# Five screws and five sleeves lie on the table. Either arm may hold the sleeve.
name: piperx-insertion
instruction: Insert the screw
limit_s: 300
target: 10
attempt_starts: when an arm reaches for a part, or tries again after a failure
attempt_fails: when the screw misses its sleeve, or a part is dropped
stages:
  - Insert the first screw
  - Insert the second screw
  - Insert the third screw
  - Insert the fourth screw
  - Insert the fifth screw
