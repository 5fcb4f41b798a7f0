"""Readers: a chain from a matrix file or a log. Only `read` imports JAX."""
