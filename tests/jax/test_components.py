"""Large batches of small systems, which run with an array for each entry of θ."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special

import jaxtd
from jaxtd._jax import elementary
from jaxtd._jax.components import Unsupported, by_components, joined, split
from jaxtd.simulation.costs import Costs

MIX = np.random.default_rng(0).normal(size=(6, 4))
COVERED = {
    "rearranged": lambda t: (
        jnp.stack([t[::-1], jnp.roll(t, 1)]).T.ravel()[1::2] * jnp.tile(t[:2], 2)
    ),
    "indexed": lambda t: t[np.array([3, 0, 0])].at[1].set(t[-2]).at[np.array([0, 0])].add(t[:2]),
    "filled": lambda t: jnp.take(t, np.array([1, 7]), fill_value=2) * jnp.pad(t[:1], (1, 0)),
    "mixed": lambda t: jax.nn.softplus(MIX @ t)[:5] @ MIX.ravel()[:20].reshape(5, 4),
    "square matrix": lambda t: (MIX @ MIX.T) @ jnp.r_[t, t[:2]],
    "large matrix": lambda t: jnp.tanh(t) @ np.tile(MIX, (9, 1)).T / 9,
    "own matrix": lambda t: (np.tile(MIX, (3, 1)) * t[0]) @ t,
    "batched product": lambda t: jnp.einsum("bij,bj->ib", MIX.reshape(2, 6, 2), t.reshape(2, 2)),
    "reduced": lambda t: jax.nn.softmax(t) * t.prod() + jnp.cumsum(t) + jnp.arange(4) * t.max(),
    "elementary": lambda t: jnp.sin(t) * jnp.log1p(t**2.0) + (2 + jnp.cos(t)) ** 0.3,
    "library calls": lambda t: jnp.arcsinh(t) * 2**t + jax.scipy.special.erf(t[0]) / (2 + t**2),
}
UNCOVERED = {
    "sorted": jnp.sort,
    "moving index": lambda t: t * t[(t[0] > 0).astype(int)],
    "too long": lambda t: jnp.sin(t[0] * np.arange(1000.0)).sum(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COVERED)
def test_a_batch_by_components_equals_vmap(name):
    def both(starts, shared):
        def step(theta):
            slope = jax.grad(lambda t: jnp.sum(COVERED[name](t) ** 2))(theta)
            theta = theta - shared * jax.lax.optimization_barrier(slope)
            return theta, COVERED[name](theta), (slope > 0).any(), shared.sum()

        return joined(by_components(step, split(starts))), jax.vmap(step)(starts)

    starts = np.random.default_rng(1).normal(size=(11, 4))
    for found, expected in zip(*jax.jit(both)(starts, np.arange(4) / 1000), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13, strict=True)


@pytest.mark.parametrize("name", UNCOVERED)
def test_a_function_without_a_rule_or_too_long_is_refused(name):
    with pytest.raises(Unsupported):
        by_components(UNCOVERED[name], split(jnp.ones((3, 4))))


@pytest.mark.slow
@pytest.mark.parametrize("name", elementary.FUNCTIONS)
def test_elementary_functions_agree_with_numpy_at_every_size(name):
    random = np.random.default_rng(2)
    x = np.r_[random.normal(size=4000) * 10 ** random.uniform(-20, 7, 4000), 0, 1, -1, 709.7]
    x = np.r_[x, random.uniform(-3, 3, 4000), np.pi / 2 * random.integers(-(10**7), 10**7, 200)]
    x = np.r_[x, np.nan, np.inf, -np.inf, np.geomspace(1e-300, 1, 200)]
    if name not in {"sin", "cos", "tan"}:
        x = np.r_[x, np.geomspace(1, 1e300, 200), -1e9]
    if name in {"sinh", "cosh"}:
        x = x[np.abs(np.abs(x) - 710.13) > 0.35]  # They overflow a factor of 2 early.
    exact = {"logistic": scipy.special.expit, "atan": np.arctan}.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(elementary.FUNCTIONS[name](x), exact(x), 1e-15, 1e-307)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_the_error_at_a_huge_angle_is_within_the_rounding_of_that_angle(name):
    x = np.geomspace(1e8, 1e300, 5000)
    found = np.asarray(elementary.FUNCTIONS[name](x))
    assert (np.abs(found - getattr(np, name)(x)) <= np.minimum(2 * np.spacing(x), 2)).all()


@pytest.mark.parametrize("exponent", [2.0, -3.0, 0.0, 0.2, -1.5, 100.0])
def test_powers_agree_with_numpy(exponent):
    x = np.array([-2.5, 0, 1e-3, 1, 7, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(elementary.power(jnp.array(x), exponent), x**exponent, 1e-14)


@pytest.mark.slow
def test_a_large_batch_of_two_problems_keeps_its_accuracy_outcomes_and_switch_to_bdf():
    matrices = np.array([[2, 1.1], [0.9, 1]]), np.array([[1e5, 0.1], [0, 1]])
    value = jaxtd.Formula(lambda t: t + 0.4 * jnp.sin(t[::-1]), 2)
    tds = [jaxtd.TD(jaxtd.RawProcess(matrix, [0, 0]), value) for matrix in matrices]
    starts, ts = np.zeros((2, 1040, 2)), np.linspace(0, 10, 5)
    starts[0] = np.random.default_rng(3).uniform(-2, 2, (1040, 2))
    starts[0, 1], starts[1, 0] = 1e200, (1, -1)
    run = jaxtd.simulate(tds, starts, ts)
    assert np.argwhere(~np.asarray(run.ok)).tolist() == [[0, 1]]
    assert run.stiff[1, 0]

    def field(_, t, matrix):
        jacobian = np.eye(2) + 0.4 * np.diag(np.cos(t))[::-1]
        return -jacobian.T @ matrix @ (t + 0.4 * np.sin(t[::-1]))

    for i, j in (0, 0), (0, 1039), (1, 0):
        options = {"args": (matrices[i],), "rtol": 1e-11, "atol": 1e-13}
        truth = scipy.integrate.solve_ivp(field, (0, 10), starts[i, j], "LSODA", ts, **options)
        np.testing.assert_allclose(run.theta[i, j], truth.y.T, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["by components", "without a rule", "under jit"])
def test_a_large_batch_saves_each_time_that_it_passes(form):
    def values(t):
        return jax.lax.map(jnp.negative, t[::-1]) if form == "without a rule" else t[::-1]

    td = jaxtd.TD(jaxtd.RawProcess([[1e-3, 1], [-1, 1e-3]], [0, 0]), jaxtd.Formula(values, 2))
    starts = np.random.default_rng(4).normal(size=(1100, 2))
    ts = np.r_[0, 0, 1e-9, np.linspace(0.5, 3, 1100), 100, 500, 500]
    exact = (starts @ [1, 1j])[:, None] * np.exp(-(1e-3 + 1j) * ts)

    def solve(max_steps):
        return jaxtd.simulate(td, starts, ts, method="explicit", max_steps=max_steps)

    run = jax.jit(lambda: solve(10**5))() if form == "under jit" else solve(10**5)
    assert run.steps.min() > Costs.of(td).explicit_budget
    np.testing.assert_allclose(np.asarray(run.theta) @ [1, 1j], exact, atol=1e-4)
    if form != "under jit":
        run = solve(20)
        assert (run.outcome == jaxtd.Outcome.STEP_LIMIT).all()
        exact[ts > np.asarray(run.stop_time)[:, None]] = np.nan
        np.testing.assert_allclose(np.asarray(run.theta) @ [1, 1j], exact, atol=1e-7)
