"""Flows: the abstract vector field, and those that are a gradient plus a skew part."""
