"""Transformations T, exact and learned."""
