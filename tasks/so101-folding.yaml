# T-shirts lie in a loose pile. A trial folds one.
name: so101-folding
instruction: Fold the shirt
limit_s: 300
target: 20
attempt_starts: when the arms reach for the shirt, or try again after a failure
attempt_fails: >-
  when the shirt is left in a wrong state. Pause, put it back as it was before this stage
  without smoothing it, and resume
stages:
  - Take a shirt from the pile
  - Spread it out
  - Fold it in half
  - Fold the sleeves
  - Fold the hem to the collar
