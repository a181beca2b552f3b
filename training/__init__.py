"""Training a policy from episodes."""
