"""Reflexion: attempt, evaluate, reflect, remember, retry. No weights change."""
