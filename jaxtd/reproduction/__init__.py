"""The results of both papers, and those they build on, each checked by a computation."""
