"""The largest remainder h²‖R^h‖ on a ball of z, estimated from samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...base.wrapped import Wrapped
from ...dynamics.bracket import Field
from ...dynamics.flow import Flow
from ...dynamics.td import TD
from ...simulation.pull_back import pull_back
from ..claims import Assumption
from ..invertibility import stretching
from ..local import parts
from .comparison_functions import in_ball

_SAMPLES, _ROUNDS, _NEWTON_STEPS, _NODES = 512, 12, 8, 8


def largest_remainder(
    td: TD, transform: Field, centre: np.ndarray, radius: float, random: np.random.Generator
) -> tuple[float, list[Assumption]]:
    """The largest ‖ż + 𝒮(z)‖ found within `radius` of `centre`, and whether z determines θ there.

    It samples the ball, then ever closer around the worst points.
    """
    shared, size = (*parts(td), td.h, Wrapped(transform)), len(centre)
    points = in_ball(random, _SAMPLES, size)
    theta, misses, sizes = map(np.asarray, _remainders(*shared, centre + radius * points))
    for width in np.geomspace(0.5, 0.01, _ROUNDS):
        worst = points[np.argsort(-sizes)[:8]]
        near = np.resize(worst, (_SAMPLES, size)) + width * in_ball(random, _SAMPLES, size)
        near /= np.linalg.norm(near, axis=1, keepdims=True).clip(1)
        _, missed, found = _remainders(*shared, centre + radius * near)
        points, sizes, misses = np.r_[points, near], np.r_[sizes, found], np.r_[misses, missed]
    smallest, _, orientation = stretching(transform, theta)
    least = -smallest.min() if orientation.min() < 0 < orientation.max() else smallest.min()
    tolerance = 1e-9 * radius + 1e-14 * np.linalg.norm(centre)
    return float(sizes.max()), [
        Assumption("each z of the ball is θ + T(θ) for some θ", misses.max(), "≤", tolerance, True),
        Assumption("I + DT is invertible there", least, ">", 1e-8, True),
    ]


@jax.jit
def _remainders(
    descent: Flow, skew: Flow, h: Array, wrapped: Wrapped, zs: Float[Array, "point m"]
) -> tuple[Array, Array, Array]:
    transform = wrapped.unwrap()
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)

    def one(z: Array) -> tuple[Array, Array, Array]:
        def newton(_: int, theta: Array) -> Array:
            return theta - pull_back(transform, theta, theta + transform(theta) - z)

        theta = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, z)
        push = h * skew(theta)
        shift, along = jax.jvp(transform, (theta,), (descent(theta) + push,))
        # 𝒮(θ + T) − 𝒮(θ) as an integral: subtracted, it would lose a small h to rounding.
        slopes = jax.vmap(lambda s: jax.jvp(descent, (theta + s * shift,), (shift,))[1])
        remainder = push + along - weights @ slopes((nodes + 1) / 2) / 2
        return theta, jnp.linalg.norm(theta + shift - z), jnp.linalg.norm(remainder)

    return jax.lax.map(one, zs, batch_size=64)
