"""Processes: where the matrix A and the true values V* come from."""
