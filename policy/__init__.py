"""The π0.5 model, its transforms, sampling and checkpoints."""
