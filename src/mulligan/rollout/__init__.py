"""The agent loop, branching and replay."""
