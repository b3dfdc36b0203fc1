"""State outside the instance, of which each episode gets its own copy."""
