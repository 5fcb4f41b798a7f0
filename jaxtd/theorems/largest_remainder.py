"""The largest remainder h²‖R^h‖ on a ball of z, estimated from samples."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.lapack import map_rows
from .._jax.wrapped import Wrapped
from .._linalg.damped_newton import invert
from ..analysis.claims import Assumption
from ..analysis.invertibility import stretching
from ..dynamics.bracket import Field
from ..dynamics.gradient_system import GradientSystem
from .comparison_functions import in_ball

_SAMPLES, _ROUNDS, _NODES = 512, 12, 8


def largest_remainder(
    td: GradientSystem,
    transform: Field,
    centre: np.ndarray,
    radius: float,
    random: np.random.Generator,
) -> tuple[float, list[Assumption]]:
    """The largest ‖ż + 𝒮(z)‖ found within `radius` of `centre`, and whether z determines θ there.

    It samples the ball, then ever closer around the worst points.
    """
    shared, size = (td.bare(), Wrapped(transform)), len(centre)
    points = in_ball(random, _SAMPLES, size)
    theta, residuals, sizes = map(np.asarray, _remainders(*shared, centre + radius * points))
    for width in np.geomspace(0.5, 0.01, _ROUNDS):
        worst = points[np.argsort(-sizes)[:8]]
        near = np.resize(worst, (_SAMPLES, size)) + width * in_ball(random, _SAMPLES, size)
        near /= np.linalg.norm(near, axis=1, keepdims=True).clip(1)
        _, new_residuals, found = _remainders(*shared, centre + radius * near)
        points, sizes, residuals = (
            np.r_[points, near],
            np.r_[sizes, found],
            np.r_[residuals, new_residuals],
        )
    spectrum = stretching(transform, theta)
    least = spectrum.smallest.min() * (-1 if spectrum.past_a_fold.any() else 1)
    tolerance = 1e-9 * radius + 1e-14 * np.linalg.norm(centre)
    return float(sizes.max()), [
        Assumption(
            "each z of the ball is θ + T(θ) for some θ", residuals.max(), "≤", tolerance, True
        ),
        Assumption("I + DT is invertible there", least, ">", 1e-8, True),
    ]


@jax.jit
def _remainders(
    system: GradientSystem, wrapped: Wrapped, zs: Float[Array, "point m"]
) -> tuple[Array, Array, Array]:
    transform, gradient = wrapped.unwrap(), system.gradient_at
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)

    def one(z: Array) -> tuple[Array, Array, Array]:
        theta, residual = invert(transform, z)
        perturbation = system.skew_at(theta)
        shift, along = jax.jvp(transform, (theta,), (perturbation - gradient(theta),))
        # 𝒮(θ + T) − 𝒮(θ) as an integral: subtracted, it would lose a small h to rounding.
        steps = (nodes + 1) / 2
        slopes = map_rows(lambda s: jax.jvp(gradient, (theta + s * shift,), (shift,))[1], steps)
        return theta, residual, jnp.linalg.norm(perturbation + along + weights @ slopes / 2)

    return map_rows(one, zs, int(np.clip(2**19 // system.output_count, 1, 64)))
