"""Structured reflection: perturb a verified episode, and teach the turn that mends it."""
