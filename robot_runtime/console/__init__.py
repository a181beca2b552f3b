"""The operator's page. It only asks, and the arbiter decides."""
