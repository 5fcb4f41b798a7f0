"""Large batches of small systems, which run with an array for each entry of θ."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate

import jaxtd
from jaxtd.base import elementary
from jaxtd.base.components import scan_by_components

MIX = np.random.default_rng(0).normal(size=(6, 4))
COVERED = {
    "rearranged": lambda t: (
        jnp.stack([t[::-1], jnp.roll(t, 1)]).T.ravel()[1::2] * jnp.tile(t[:2], 2)
    ),
    "indexed": lambda t: t[np.array([3, 0, 0])].at[1].set(t[-2]).at[np.array([0, 0])].add(t[:2]),
    "filled": lambda t: jnp.take(t, np.array([1, 7]), fill_value=2) * jnp.pad(t[:1], (1, 0)),
    "mixed": lambda t: jax.nn.softplus(MIX @ t)[:5] @ MIX.ravel()[:20].reshape(5, 4),
    "square matrix": lambda t: (MIX @ MIX.T) @ jnp.r_[t, t[:2]],
    "tall matrix": lambda t: np.tile(MIX, (3, 1)) @ t,
    "own matrix": lambda t: (np.tile(MIX, (3, 1)) * t[0]) @ t,
    "batched product": lambda t: jnp.einsum("bij,bj->ib", MIX.reshape(2, 6, 2), t.reshape(2, 2)),
    "reduced": lambda t: jax.nn.softmax(t) * t.prod() + jnp.cumsum(t) + jnp.arange(4) * t.max(),
    "elementary": lambda t: jnp.sin(t) * jnp.log1p(t**2.0) + (2 + jnp.cos(t)) ** 0.3,
}
UNCOVERED = {"sorted": jnp.sort, "moving index": lambda t: t * t[(t[0] > 0).astype(int)]}


@pytest.mark.parametrize("name", COVERED | UNCOVERED)
def test_a_scan_by_components_equals_the_plain_scan(name):
    function = (COVERED | UNCOVERED)[name]

    def step(theta, size):
        slope = jax.grad(lambda t: jnp.sum(function(t) ** 2))(theta)
        return theta - size * slope, function(theta)

    sizes, starts = np.array([1e-3, 2e-3]), np.random.default_rng(1).normal(size=(3, 4))
    split = jax.jit(jax.vmap(lambda x: scan_by_components(jnp.ones(()), step, x, sizes)))
    plain = jax.jit(jax.vmap(lambda x: jax.lax.scan(step, x, sizes)))
    for found, expected in zip(split(starts), plain(starts), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)
    (scan,) = (e for e in split.trace(starts).jaxpr.eqns if e.primitive.name == "scan")
    assert scan.outvars[0].aval.shape == ((3,) if name in COVERED else (3, 4))


@pytest.mark.parametrize("name", elementary.FUNCTIONS)
def test_elementary_functions_agree_with_numpy_at_every_size(name):
    random = np.random.default_rng(2)
    modest = np.r_[random.normal(size=4000) * 10 ** random.uniform(-20, 7, 4000), 0, 1, -1]
    modest = np.r_[modest, np.pi / 2 * random.integers(-(10**7), 10**7, 200), np.nan]
    extreme = np.r_[modest, np.geomspace(1e-300, 1e300, 500), -1e9, np.inf, -np.inf]
    for x in modest, extreme:
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x)
        np.testing.assert_allclose(jax.vmap(elementary.FUNCTIONS[name])(x), expected, rtol=1e-15)


@pytest.mark.parametrize("exponent", [2.0, -3.0, 0.0, 0.2, -1.5, 100.0])
def test_powers_agree_with_numpy(exponent):
    x = np.array([-2.5, 0, 1e-3, 1, 7, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(elementary.power(jnp.array(x), exponent), x**exponent, 1e-14)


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
