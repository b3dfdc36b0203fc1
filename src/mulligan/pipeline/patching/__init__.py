"""The recipe without training: from diagnosed failures to a few lines for the system prompt."""
