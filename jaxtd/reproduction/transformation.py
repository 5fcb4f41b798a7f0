"""The paper's Section II and Example 4.1: T removes the first order in h."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.integrate import solve_ivp

from .. import plots
from ..analysis.equilibria import equilibria
from ..dynamics.bracket import bracket, leading_remainder, remainder
from ..dynamics.regions import Box
from ..problems import example_4_1
from ..simulation.compare import compare
from . import cases
from .rows import Entries, Picture, Row, at_least, matches, near, slope


def general_flow() -> Entries:
    hs = np.array([4e-3, 2e-3, 1e-3])
    exact, missed = np.array([_remainder_sizes(h, np.array(cases.START) / 2) for h in hs]).T
    yield Row(
        "Lemma 2.2 and (12)",
        "For any ẋ = −∇f + F with F = [∇f, T], ż + ∇f(z) is O(h²), and (12) gives it up to O(h³)",
        [
            near("power of h in the remainder", slope(hs, exact), 2, 0.05),
            near("power of h in the error of (12)", slope(hs, missed), 3, 0.05),
        ],
    )


def example() -> Entries:
    td, start, transform = example_4_1()
    assert transform is not None
    points = 2 * cases.directions(2)
    (x, y), s = points.T, points.sum(axis=1)
    skew = 0.1 * np.c_[x**2 - 2 * x * y - 3 * y**2 - y, 3 * x**2 + 2 * x * y - y**2 + x]
    found = np.asarray(td.skew(points))
    yield Row(
        "Example 4.1",
        "𝒮 and 𝒜 are the printed polynomials, and T = h[[−1, 1], [1, −1]]θ solves (37)",
        [
            matches("𝒮", td.gradient(points), _printed_gradient(points.T).T),
            matches("𝒜", found, skew),
            matches("[𝒮, T]", found + np.asarray(td.residual(transform, points)), skew),
            matches("R^h", td.remainder(transform, points), np.outer(2 * s * s + s, [1, -1])),
        ],
    )

    hs, ts = 0.1 / 2 ** np.arange(4), np.linspace(0, 10, 1001)
    problems = [example_4_1(h) for h in hs]
    results = [compare(p.td, p.transform, start, ts, remainder=False) for p in problems]  # pyright: ignore[reportArgumentType]
    plain, moved = np.array([[r.distance, r.transformed_distance] for r in results]).max((2, 3)).T
    z = np.asarray(results[0].transformed)[0]
    solved = solve_ivp(_transformed_field, (0, 10), z[0], "DOP853", ts, rtol=1e-10, atol=1e-12)
    yield Row(
        "Proposition 2.1",
        "z = θ + T(θ) follows (11), so it is O(h²) from the gradient flow where θ is O(h)",
        [
            matches("z against SciPy's solution of (11)", z, solved.y.T, 1e-6),
            near("power of h for θ", slope(hs, plain), 1, 0.1),
            near("power of h for z", slope(hs, moved), 2, 0.1),
        ],
    )
    yield Row(
        "Figure 1",
        "From θ₀ = (−1, 3), z stays closer to the gradient flow than θ does",
        [at_least(f"distances {plain[0]:.6g} and {moved[0]:.6g}, ratio", plain[0] / moved[0], 1)],
    )
    left, right = plots.panels(2)
    plots.figure_1(results[0], td, ax=left)
    yield Picture("example-4-1", plots.distance_against_h(results, hs, ax=right))


def example_equilibria() -> Entries:
    found = equilibria(example_4_1().td, Box([-1.5, -1], [1.5, 3.5]), flow="gradient")
    order = np.argsort(found.theta[:, 0])
    signs = np.sum(np.real(found.eigenvalues[order]) > 0, axis=1)
    yield Row(
        "Example 4.1, equilibria",
        "E has minima at (−¼, −¼) and (0, 0), with a saddle at (−1/16, −3/16)",
        [
            matches("the points", found.theta[order], np.array([[-4, -4], [-1, -3], [0, 0]]) / 16),
            matches("their counts of unstable directions", signs, [0, 1, 0]),
        ],
    )


def _printed_gradient(theta: np.ndarray) -> np.ndarray:
    x, y = theta
    first = 9 * x**2 + 16 * x * y + 7 * y**2 + 2 * x + y
    return 10 * (x + y) ** 3 + np.array([first, 8 * x**2 + 14 * x * y + 6 * y**2 + x + y])


def _transformed_field(_: float, z: np.ndarray) -> np.ndarray:
    """(11) at h = 0.1. T keeps the sum of θ, which is all that R^h depends on."""
    return -_printed_gradient(z) + 0.01 * (2 * z.sum() ** 2 + z.sum()) * np.array([1, -1])


@jax.jit
def _remainder_sizes(h: Array, x: Array) -> Array:
    """The remainder and the error of (12), for an f whose third derivative matters."""
    gradient = jax.grad(lambda x: jnp.sum(jnp.cosh(x)) + jnp.prod(x))

    def transform(x: Array) -> Array:
        return h * jnp.sin(jnp.roll(x, 1))

    fields = gradient, lambda x: bracket(gradient, transform, x), transform
    exact = remainder(*fields, x)
    return jnp.linalg.norm(jnp.stack([exact, exact - leading_remainder(*fields, x)]), axis=1)
