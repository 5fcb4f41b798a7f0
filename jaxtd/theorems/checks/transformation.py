"""Checks that T removes the first order in h, and of when such a T exists."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.integrate import solve_ivp

from ... import plots
from ...analysis.diagnose import diagnose
from ...analysis.equilibria import equilibria
from ...analysis.linear_td import linear_parts
from ...dynamics.bracket import bracket, leading_remainder, remainder
from ...dynamics.regions import Box
from ...problems import example_4_1
from ...rules.td import TD
from ...simulation.compare import compare
from ...transforms.affine import affine_transform
from ...values.linear import Linear
from ..right_inverse import classify_operator, right_inverse
from . import cases
from .findings import (
    Entries,
    Finding,
    Picture,
    Row,
    at_least,
    at_most,
    matches,
    near,
    slope,
)


def general_flow() -> Entries:
    hs = np.array([4e-3, 2e-3, 1e-3])
    exact, errors = np.array([_remainder_sizes(h, np.array(cases.START) / 2) for h in hs]).T
    yield Row(
        "Lemma 2.2 and (12)",
        "For any ẋ = −∇f + F with F = [∇f, T], ż + ∇f(z) is O(h²), and (12) gives it up to O(h³)",
        [
            near("power of h in the remainder", slope(hs, exact), 2, 0.05),
            near("power of h in the error of (12)", slope(hs, errors), 3, 0.05),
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


def existence() -> Entries:
    td = cases.linear()
    values, basis = np.linalg.eigh(np.asarray(td.symmetric.matrix()))
    whitened = TD(td.process, Linear(basis / values**0.5 @ basis.T))
    left = affine_transform(whitened, least_squares=True).report.residual
    yield Row(
        "Proposition 3.1",
        "Under (17) an affine T solves (9), and for Φ = S^(−½) none does",
        [_solves([td]), at_least("least relative residual for that Φ", left, 0.1)],
    )
    problems = [cases.linear(seed) for seed in range(12)]
    gaps = [np.diff(np.linalg.eigvalsh(linear_parts(each).symmetric)) for each in problems]
    yield Row(
        "Lemma 3.2",
        "Distinct eigenvalues of ΦᵀSΦ are enough for (17)",
        [at_least("least gap on 12 random chains", gaps, 1e-6), _solves(problems)],
    )

    similar, solvable = [], []
    for diagonal, inside in [((1, 2, 3), 0.1), ((1, 1, 3), 0.1), ((1, 1, 3), 0), ((2, 2, 2), 0)]:
        upper, symmetric = np.array([[0, inside, 0.2], [0, 0, 0.3], [0, 0, 0]]), np.diag(diagonal)
        block = np.block([[symmetric, upper - upper.T], [0 * upper, symmetric]])
        # It is similar to a diagonal matrix exactly if its minimal polynomial has simple roots.
        product = np.eye(6)
        for value in set(diagonal):
            product = product @ (block - value * np.eye(6))
        similar.append(np.abs(product).max() < 1e-12)
        nearest = affine_transform(cases.tabular(symmetric + upper - upper.T), least_squares=True)
        solvable.append(nearest.report.residual < 1e-12)
    yield Row(
        "Lemma 5.1",
        "MX − XM = W has a solution exactly if the two block matrices are similar",
        [
            near("similar pairs among 4", sum(similar), 2, 0),
            near("cases where solvability differs", np.not_equal(similar, solvable).sum(), 0, 0),
        ],
    )


def operators() -> Entries:
    kind = classify_operator(unknowns=2, equations=2, variables=2)["kind"]
    found = diagnose(cases.tabular([[1, 0.1], [-0.1, 1]]), Box(-3, 3))
    yield Row(
        "Proposition 5.2, case 1",
        "A determined system such as (37) has no universal inverse: some 𝒜 has no smooth T",
        [
            Finding(f"(37) is {kind}", kind == "determined"),
            Finding(f"for S = I it is {found.verdict}", found.verdict == "obstructed"),
        ],
    )
    random = np.random.default_rng(0)
    a, b, mixing = (random.normal(size=shape) for shape in [(2, 9), (2, 2, 9), (2, 2, 9, 2)])
    claim = right_inverse(
        lambda x: jnp.cos(a * x[0]), lambda x: b + jnp.sin(mixing @ x), jnp.exp, cases.directions(2)
    )
    yield Row(
        "Proposition 5.2, case 2",
        "For q > n(m + 1) + m, a solution of (44) and (45) solves L(y) = g",
        [
            at_most(
                "relative residual on substitution, at q = 9, m = n = 2", claim["residual"], 1e-9
            )
        ],
    )


def _solves(problems: list[TD]) -> Finding:
    points = cases.directions(3)
    errors = [
        np.linalg.norm(td.residual(affine_transform(td), points)) / np.linalg.norm(td.skew(points))
        for td in problems
    ]
    return at_most("relative residual of (9)", errors, 1e-9)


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
