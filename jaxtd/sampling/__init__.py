"""Sampled TD: the algorithm itself, one transition at a time."""
