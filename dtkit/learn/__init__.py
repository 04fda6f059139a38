"""Learning: config, context windows, the model and the policy."""
