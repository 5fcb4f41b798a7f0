"""General linear algebra and root finding, which know nothing of chains or value functions."""
