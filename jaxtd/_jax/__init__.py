"""Every use of JAX's less stable parts: reading and rewriting jaxprs, and working around XLA.

Each module says why JAX's public interface does not do. The linter keeps those parts out of the
other packages, which see a jaxpr only as a `Traced` to hand back.
"""
