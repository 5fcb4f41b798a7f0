"""Simulation: batches of starts, their outcomes, and comparisons of the flows."""
