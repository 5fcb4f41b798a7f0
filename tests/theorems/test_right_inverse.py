"""Proposition 5.2."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd
from tests.theorems.test_nonlinear_bound import CIRCLE


@pytest.mark.parametrize(
    ("unknowns", "kind", "answer"),
    [
        (1, "overdetermined", "no"),
        (2, "determined", "no"),
        (8, "underdetermined", "undecided"),
        (9, "underdetermined", "yes"),
    ],
)
def test_operators_are_classified_by_their_counts(unknowns, kind, answer):
    claim = jaxtd.classify_operator(unknowns, equations=2, variables=2)
    assert (claim["kind"], claim["universal_inverse"]) == (kind, answer)
    assert claim.applies == (answer == "yes")


@pytest.mark.slow
def test_the_underdetermined_solution_passes_substitution_by_finite_differences():
    random = np.random.default_rng(0)
    a0, b0, b1 = (random.normal(size=shape) for shape in [(2, 9), (2, 2, 9), (2, 2, 9, 2)])
    a, b, g = (lambda t: jnp.cos(a0 * t[0])), (lambda t: b0 + jnp.sin(b1 @ t)), jnp.exp
    claim, point = jaxtd.right_inverse(a, b, g, CIRCLE), np.array([0.3, -0.7])
    y = claim["solution"]
    slopes = np.array([(y(point + step) - y(point - step)) / 2e-5 for step in 1e-5 * np.eye(2)])
    applied = a(point) @ y(point) + np.einsum("imq,iq->m", b(point), slopes)
    np.testing.assert_allclose(applied, g(point), rtol=1e-6)
    assert claim["residual"] < 1e-12


@pytest.mark.slow
def test_a_determined_or_degenerate_operator_gets_no_solution():
    def ones(unknowns):
        coefficients = (lambda _, s=s: np.ones(s) for s in [(1, unknowns), (1, 1, unknowns), 1])
        return jaxtd.right_inverse(*coefficients, [[0.0]])

    assert "enough unknowns" in ones(1).failed[0].statement
    assert "full rank" in ones(4).failed[0].statement
    with pytest.raises(ValueError, match="shapes"):
        jaxtd.right_inverse(jnp.sin, jnp.sin, jnp.sin, CIRCLE)
