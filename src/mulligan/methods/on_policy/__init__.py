"""Training on groups of rollouts that the policy samples as it learns."""
