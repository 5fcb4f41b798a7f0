"""The singular value decomposition by way of a QR factorisation (Chan 1982).

On a GPU, JAX's SVD of a matrix with sides of at most 32 and 1,024 allocates a square factor of the
longer side, even for the values alone. In a batch that can be a hundred gigabytes. So these
functions decompose only the triangular factor, which is a square of the shorter side.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float


def singular_values(matrix: Float[Array, "n m"]) -> Float[Array, " rank"]:
    """The min(n, m) singular values, falling."""
    tall = matrix.T if len(matrix) < matrix.shape[1] else matrix
    return jnp.linalg.svdvals(jnp.linalg.qr(tall, mode="r"))


def left_singular_vectors(
    matrix: Float[Array, "n m"],
) -> tuple[Float[Array, "n rank"], Float[Array, " rank"]]:
    """The first min(n, m) left singular vectors as columns, and their singular values."""
    if len(matrix) <= matrix.shape[1]:
        left, values, _ = jnp.linalg.svd(jnp.linalg.qr(matrix.T, mode="r").T)
        return left, values
    orthogonal, triangular = jnp.linalg.qr(matrix)
    left, values, _ = jnp.linalg.svd(triangular)
    return orthogonal @ left, values
