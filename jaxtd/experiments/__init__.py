"""Experiments: sweeps and their stored results."""
