"""Where a failed episode went wrong, and which advice fits it."""
