"""From episodes to the next checkpoint: a value model, a selection, and fine-tuning."""
