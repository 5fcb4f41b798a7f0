"""Every use of JAX's less stable parts: reading and rewriting jaxprs, and working around XLA."""
