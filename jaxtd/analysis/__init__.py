"""Equilibria, and whether a smooth, invertible T exists on a region."""
