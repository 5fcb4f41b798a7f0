"""Analysis: equilibria, and what stands in the way of a transformation."""
