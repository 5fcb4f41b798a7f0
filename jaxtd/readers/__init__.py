"""Readers, which make an `MRP` from a matrix file or from a log of transitions."""
