"""The fields of TD, the bracket and both forms of the remainder."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import sympy
from numpy.testing import assert_allclose

import jaxtd
from tests import problems
from tests.simulation.reference import compilations

POINTS = np.random.default_rng(0).uniform(-1, 1, (5, 2))
SYMMETRIC, ROTATION = np.array([[2, 1], [1, 1]]), np.array([[0, 1], [-1, 0]])


@pytest.mark.slow
def test_field_is_the_expected_update_with_no_gradient_through_the_target():
    transitions = [[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]]
    td = jaxtd.TD(jaxtd.MRP(transitions, [1, 0, -2], 0.9), jaxtd.Linear([[1], [2], [-1]]))
    assert_allclose(td.field([1]), [-0.5936986301369863], rtol=1e-13)
    for method in ("auto", "explicit", "implicit"):
        run = jaxtd.simulate(td, [[1]], [200], method=method)
        assert_allclose(run.theta[0, 0], [0.6398537477148081], rtol=1e-7)


@pytest.mark.slow
def test_field_splits_into_the_energys_gradient_and_a_skew_part():
    td, theta = problems.network()
    assert_allclose(td.field(theta), np.asarray(td.skew(theta)) - td.gradient(theta), atol=1e-14)
    assert_allclose(td.gradient(theta), jax.jit(jax.grad(td.energy))(theta), atol=1e-14)
    scaled = td.with_h(3 * float(td.h))
    assert_allclose(scaled.skew(theta), 3 * np.asarray(td.skew(theta)), atol=1e-14)
    assert_allclose(scaled.gradient(theta), td.gradient(theta))


def test_sparse_field_matches_scipy():
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((600, 600), density=0.01, rng=random)
    values, theta = random.normal(size=(2, 600))
    td = jaxtd.TD(jaxtd.RawProcess(matrix, values), jaxtd.Tabular(600))
    assert_allclose(td.field(theta), matrix @ (values - theta), atol=1e-13)


@pytest.mark.slow
def test_example_has_no_residual_and_the_known_remainder():
    td, transform, s = problems.example(), problems.example_transform(), POINTS.sum(axis=1)
    assert_allclose(td.residual(transform, POINTS), 0, atol=1e-13)
    for form in (td.remainder, td.leading_remainder):
        assert_allclose(form(transform, POINTS), np.outer(2 * s**2 + s, [1, -1]), atol=1e-11)


@pytest.mark.slow
def test_bracket_and_third_order_term_match_sympy():
    def values(x, maths):
        return [x[0] + maths.sin(x[1]) / 2, x[1] + x[0] ** 2 * x[1]]

    def shift(x, maths):
        return [x[0] * x[1] / 4, maths.cos(x[0]) / 5]

    x, h = sympy.Matrix(sympy.symbols("a b")), sympy.Rational(1, 10)
    v, t = sympy.Matrix(values(x, sympy)), sympy.Matrix(shift(x, sympy))
    gradient = v.jacobian(x).T * sympy.Matrix(SYMMETRIC) * v
    skew = -h * v.jacobian(x).T * sympy.Matrix(ROTATION) * v

    def at(expression, point):
        return np.array(expression.subs(dict(zip(x, point, strict=True))), float)

    point = POINTS[0]
    moved = at(t, point)[:, 0]
    third = [
        np.array([moved @ at(sympy.hessian(entry, x), where) @ moved for entry in gradient])
        for where in (point, point + moved)
    ]
    assert np.abs(third).min() > 1e-3
    leading = at(t.jacobian(x) * skew, point)[:, 0] + third[0] - third[1] / 2
    residual = at(t.jacobian(x) * gradient - gradient.jacobian(x) * t - skew, point)[:, 0]

    value = jaxtd.Formula(lambda theta: jnp.array(values(theta, jnp)), 2)
    td = jaxtd.TD(jaxtd.RawProcess(SYMMETRIC + 0.1 * ROTATION, [0, 0]), value)

    def transform(theta):
        return jnp.array(shift(theta, jnp))

    assert_allclose(td.residual(transform, point), residual, rtol=1e-12)
    assert_allclose(td.leading_remainder(transform, point), leading / 0.01, rtol=1e-11)


def test_the_two_remainders_differ_by_order_h_for_any_pair_of_fields():
    gradient = jax.grad(lambda x: jnp.sum(x**2) + jnp.sin(x[0] * x[1]) + x[0] ** 4)

    @jax.jit
    def gap(h):
        def transform(x):
            return h * jnp.cos(x[::-1])

        def skew(x):  # This choice makes T solve the PDE.
            return jaxtd.bracket(gradient, transform, x)

        arguments = gradient, skew, transform, POINTS[0]
        difference = jaxtd.remainder(*arguments) - jaxtd.leading_remainder(*arguments)
        return jnp.linalg.norm(difference) / h**2

    gaps = np.array([gap(h) for h in (0.004, 0.002, 0.001)])
    assert_allclose(gaps[:-1] / gaps[1:], 2, rtol=0.02)


@pytest.mark.slow
def test_each_method_is_one_compiled_call_whatever_the_numbers_or_the_chain():
    def values(theta):
        return jnp.array([1.0, 2, 3]) * theta[0] + theta[1] ** 2

    def use(process, size):
        td = jaxtd.TD(process, jaxtd.Formula(values, 2)).with_h(size)
        transform, theta = problems.example_transform(size), size * POINTS[0]
        with compilations() as seen:
            for method in (td.field, td.gradient, td.skew, td.energy):
                method(theta)
            for method in (td.residual, td.remainder, td.leading_remainder):
                method(transform, theta)
            jaxtd.bracket(transform, transform, theta.tolist())
        return len(seen)

    chain = jaxtd.ring(3)
    named = jaxtd.MRP(chain.transitions, [1, 2, 3], 0.5, states=["a", "b", "c"])
    assert use(chain, 0.1) == 8
    for process in (named, chain.with_h(0.01), jaxtd.Algorithm(chain, trace=0.5)):
        assert use(process, 0.2) == 0


def test_large_random_chains_share_compiled_code():
    chains = [jaxtd.garnet(600, 3, key=jax.random.key(seed)) for seed in range(4)]
    assert len({chain.symmetric.nnz for chain in chains}) > 1
    with compilations() as seen:
        for chain in chains:
            jaxtd.TD(chain, jaxtd.Tabular(600)).energy(np.ones(600))
    assert len(seen) == 1


def test_remainder_is_refused_where_it_is_undefined():
    kinked, theta = problems.network(activation=jax.nn.relu)
    for form in (kinked.remainder, kinked.leading_remainder):
        with pytest.raises(ValueError, match=r"three continuous derivatives.*ReLU"):
            form(jnp.sin, theta)
    with pytest.raises(ValueError, match="h is 0"):
        problems.example(0).remainder(jnp.sin, POINTS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda td: td.field([1, 2, 3]), "length 2"),
        (lambda td: td.field([1, np.nan]), r"theta\[1\] is NaN"),
        (lambda td: jaxtd.Trajectories(POINTS[:0], 1), "not empty"),
        (lambda td: td.with_h(-1), "negative"),
        (lambda td: td.with_h([1, 2]), "one number"),
        (lambda td: td.flow("skew"), "flow must be"),
        (lambda td: td.residual(jnp.sum, POINTS), "T must return"),
        (lambda td: td.residual(np.eye(2), POINTS), "T must be a function"),
        (lambda td: problems.example(0).with_h(0.1), "reversible"),
        (lambda td: jaxtd.TD(td.process, jaxtd.Tabular(3)), "3 states, but the process has 2"),
        (lambda td: jaxtd.TD(td.process, jnp.sin), "Network"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(problems.example())


@pytest.mark.slow
def test_a_function_is_taken_with_the_numbers_that_it_reads_now():
    process, slope, weights = jaxtd.RawProcess([[1, 0.5], [-0.5, 1]], [0, 0]), 1, np.ones(2)

    def scaled(theta):
        return slope * weights * theta

    made, point, tabular = [], np.array([1.0, 0]), jaxtd.TD(process, jaxtd.Tabular(2))
    for slope, weights[0] in [(1, 1), (2, 1), (2, 3)]:
        made.append(jaxtd.TD(process, jaxtd.Formula(scaled, 2)))
        size = slope * weights[0]
        assert_allclose(tabular.remainder(scaled, point)[1], 2 * slope + 2)
        assert_allclose(jaxtd.bracket(jnp.square, scaled, point)[0], -size)
        summary = jaxtd.simulate(tabular, point, [0], summary=scaled).summary
        assert summary[0, 0, 0] == size
    assert_allclose([td.field(point)[0] for td in made], [-1, -4, -36])
    assert_allclose(copy.deepcopy(made[-1]).field(point)[0], -36)
