"""Fine-tuning a policy on a mixture of episodes."""
