"""Plots. Each function takes and returns matplotlib axes."""
