"""The layers of the neural T: gated linear units (Shazeer 2020), and whitening by PCA."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ..shifts import Affine


class Gated(eqx.Module):
    """x + narrow(silu(a)·b), where (a, b) = widen(x) + bias, softly bounded."""

    widen: Affine
    narrow: Affine

    @classmethod
    def drawn(cls, width: int, random: np.random.Generator) -> Self:
        """A new layer for vectors of that width."""
        return cls(dense(width, 2 * width, random), dense(width, width, random, 0.5))

    def __call__(self, x: Array, bias: Array | float = 0) -> Array:
        gate, signal = jnp.split(bounded(self.widen(x) + bias), 2, axis=-1)
        return x + self.narrow(jax.nn.silu(gate) * signal)


def bounded(x: Array) -> Array:
    """Near x up to about 3. Products of unbounded factors would explode on an unusual θ."""
    return x * jax.lax.rsqrt(1 + x * x / 16)


def cholesky_rows(
    matrix: Float[Array, "n n"], right: Float[Array, "n k"]
) -> tuple[Float[Array, "n n"], Float[Array, "n k"]]:
    """Cᵀ and C⁻¹·right, where CCᵀ is `matrix`. With LAPACK's, T could not be batched on a CPU."""
    count = len(matrix)

    def eliminate(rest: Array, pivot: Array) -> tuple[Array, Array]:
        row = rest[pivot] * jax.lax.rsqrt(rest[pivot, pivot])
        return rest - jnp.outer(row[:count], row), row

    rows = jax.lax.scan(eliminate, jnp.hstack([matrix, right]), jnp.arange(count))[1]
    return rows[:, :count], rows[:, count:]


def dense(inputs: int, outputs: int, random: np.random.Generator, scale: float = 1) -> Affine:
    """A new linear layer, whose outputs are about `scale` times as large as its inputs."""
    matrix = random.normal(size=(outputs, inputs)) * scale / inputs**0.5
    return Affine(*jax.device_put((matrix, np.zeros(outputs))))


def zeros(*shape: int) -> Array:
    """New weights of 0. Unlike `jnp.zeros`, this compiles nothing."""
    return jax.device_put(np.zeros(shape))


def principal(
    rows: Float[np.ndarray, "row size"], count: int, random: np.random.Generator
) -> tuple[Float[np.ndarray, " count"], Float[np.ndarray, "count size"]]:
    """The leading second moments of `rows`, relative to the first, and their directions."""
    rows = rows / rms(rows)
    span = np.eye(rows.shape[1]) if rows.shape[1] <= 2 * count else None
    if span is None:  # A random sketch, sharpened once, finds them in time linear in the size.
        span = random.normal(size=(rows.shape[1], 2 * count))
        for _ in range(2):
            span = scipy.linalg.qr(rows.T @ (rows @ span), mode="economic")[0]
    reduced = rows @ span
    moments, vectors = np.linalg.eigh(reduced.T @ reduced)
    moments = np.maximum(moments[::-1][:count], 0)
    return moments / (moments[0] or 1), (span @ vectors[:, ::-1][:, :count]).T


def whitening(
    rows: Float[np.ndarray, "row size"],
    count: int,
    ridge: float,
    random: np.random.Generator,
) -> Affine:
    """The map to the leading principal components of `rows`, each of about unit size."""
    mean = rows.mean(axis=0, dtype=float)
    variances, directions = principal(rows - mean, count, random)
    matrix = directions / np.sqrt(variances[:, None] + ridge)
    matrix /= rms((rows - mean) @ matrix.T)
    return Affine(*jax.device_put((matrix, -matrix @ mean)))


def rms(array: ArrayLike) -> float:
    """The root mean square, or 1 if that is 0, to divide by."""
    squares = np.square(np.asarray(array), dtype=float)
    return float(np.sqrt(squares.sum() / max(squares.size, 1))) or 1.0
