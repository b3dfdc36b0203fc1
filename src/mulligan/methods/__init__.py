"""Methods: short modules that choose where to branch, and with what."""
