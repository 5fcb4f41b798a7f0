"""Order, stability and dense output of each solver, inside `diffeqsolve`, against closed forms."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from jaxtd import LowRank, LowRankBDF, LowRankTerm
from jaxtd.solvers.explicit import UnrolledTsit5, stiffness

SPIRAL = np.array([[-0.3, 1], [-1, -0.3]])


def relaxation(rate):
    """A mode along (1, 1) pulled at `rate` to the solution (cos t, sin t), the other left free."""
    mode = np.array([[1.0, 1.0]])

    def field(t, y, args):
        miss = y - jnp.array([jnp.cos(t), jnp.sin(t)])
        return jnp.array([-jnp.sin(t), jnp.cos(t)]) - rate * (mode @ miss) * mode[0] - miss**3

    return LowRankTerm(field, lambda t, y, args: LowRank(jnp.array(mode), -rate * jnp.eye(1)))


def circle(ts):
    return np.stack([np.cos(ts), np.sin(ts)], axis=-1)


@eqx.filter_jit
def adaptive(solver, rate, span, tolerance):
    return diffrax.diffeqsolve(
        relaxation(rate),
        solver,
        span[0],
        span[1],
        None,
        jnp.array([jnp.cos(span[0]), jnp.sin(span[0])]),
        saveat=diffrax.SaveAt(dense=True, t1=True),
        stepsize_controller=diffrax.PIDController(tolerance, tolerance),
    )


def solve(solver, rate, span, tolerance):
    return adaptive(solver, *map(np.asarray, (float(rate), np.array(span, float), tolerance)))


evaluate = eqx.filter_jit(lambda solution, ts: jax.vmap(solution.evaluate)(ts))


@pytest.mark.parametrize(
    "solver", [LowRankBDF(), UnrolledTsit5(), UnrolledTsit5(True)], ids=["bdf", "tsit5", "rolled"]
)
@pytest.mark.parametrize(("rate", "span"), [(3, (0, 6)), (-3, (6, 0))])
@pytest.mark.slow
def test_dense_output_follows_the_tolerance_in_both_directions(solver, rate, span):
    ts = np.linspace(0, 6, 101)
    for tolerance in (1e-5, 1e-9):
        error = np.abs(evaluate(solve(solver, rate, span, tolerance), ts) - circle(ts)).max()
        assert tolerance / 100 < error < 100 * tolerance


@pytest.mark.parametrize(("sign", "span"), [(1, (0, 6)), (-1, (6, 0))])
@pytest.mark.slow
def test_stiffness_does_not_shorten_the_steps_of_bdf(sign, span):
    mild, stiff = (solve(LowRankBDF(), sign * rate, span, 1e-7) for rate in (1, 1e8))
    assert stiff.stats["num_steps"] < 1.5 * mild.stats["num_steps"]
    assert_allclose(stiff.ys[0], circle(span[1]), atol=3e-6)


@eqx.filter_jit
def one_step_error(order, dt):
    """BDF's error in one step, from a history that holds the exact solution exp(t)."""
    term = LowRankTerm(lambda t, y, _: y, lambda *_: LowRank(jnp.eye(1), jnp.eye(1)))
    solver = LowRankBDF(diffrax.VeryChord(1e-14, 1e-14))
    state = solver.init(term, 0.0, dt, jnp.ones(1), None)
    ages = -jnp.arange(6) % 6  # The ring's newest row is its first.
    increments = (-jnp.exp(-dt * ages) * jnp.expm1(-dt))[:, None]
    state = eqx.tree_at(lambda x: (x.history.increments, x.order), state, (increments, order))
    y1, _, dense, _, _ = solver.step(term, 0.0, dt, jnp.ones(1), None, state, False)
    middle = solver.interpolation_cls(t0=0.0, t1=dt, **dense).evaluate(dt / 2)
    return jnp.abs(jnp.concatenate([y1 - jnp.exp(dt), middle - jnp.exp(dt / 2)]))


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
@pytest.mark.slow
def test_bdf_and_its_interpolation_have_each_order(order):
    coarse, fine = (
        one_step_error(np.asarray(order, np.int32), np.asarray(dt)) for dt in (0.04, 0.02)
    )
    assert_allclose(np.log2(np.asarray(coarse) / fine), order + 1, atol=0.15)


@jax.jit
def tsit5_step(matrix, dt):
    term, solver, y0 = diffrax.ODETerm(lambda t, y, _: matrix @ y), UnrolledTsit5(), jnp.ones(2)
    y1, _, dense, _, _ = solver.step(term, 0.0, dt, y0, None, matrix @ y0, False)
    return (
        y1,
        solver.interpolation_cls(t0=0.0, t1=dt, **dense).evaluate(dt / 2),
        stiffness(dense["k"]),
    )


def test_tsit5_has_order_five_and_its_interpolation_four():
    def errors(dt):
        exact = [scipy.linalg.expm(t * SPIRAL).sum(axis=1) for t in (dt, dt / 2)]
        return np.linalg.norm(np.array(tsit5_step(SPIRAL, dt)[:2]) - exact, axis=1)

    assert_allclose(np.log2(errors(0.08) / errors(0.04)), [6, 5], atol=0.3)


def test_tsit5_knows_how_near_the_edge_of_stability_it_is():
    for rate, stable in ((3.4, True), (3.6, False)):
        y1, _, estimate = tsit5_step(-np.diag([rate, 0.1]), 1.0)
        assert (abs(y1[0]) < 1) == stable
        assert_allclose(estimate, rate, rtol=1e-3)


@pytest.mark.slow
def test_a_fixed_step_that_newton_cannot_solve_is_reported():
    rates, nothing = np.array([1e2, 1e3, 1e4]), LowRank(jnp.eye(3), jnp.zeros((3, 3)))
    blind = LowRankTerm(lambda t, y, _: -rates * y, lambda *_: nothing)
    solver = LowRankBDF(diffrax.VeryChord(1e-6, 1e-6))
    solution = diffrax.diffeqsolve(blind, solver, 0, 1, 0.5, jnp.ones(3), throw=False)
    assert solution.result == diffrax.RESULTS.nonlinear_divergence


def test_an_order_out_of_range_is_refused():
    with pytest.raises(ValueError, match="max_order must be from 1 to 5"):
        LowRankBDF(max_order=6)
