"""Stochastic approximation: a rule's discrete updates, on sampled transitions or along the mean."""
