"""Models behind one protocol: an OpenAI-compatible endpoint, or the embedded engine."""
