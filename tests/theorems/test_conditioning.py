import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import TD, problems
from tests.problems import linear


@pytest.mark.parametrize(
    ("states", "steps", "expected"),
    [
        (3, 1, [8.909465020576134, 22.970736168267024, 198.73662551440324, 1236.8539094650187]),
        (3, 2, [79.86612813087434, 183.10709117286754, 1485.139129197787, 9178.050453782445]),
        (20, 1, [1.9883806630866183, 3.7455018419072714, 25.709516577165417, 155.43447860728392]),
    ],
)
def test_rho_on_rings(states, steps, expected):
    def rho(forward):
        ring = jaxtd.ring(states, forward, 0.5 - forward)
        return jaxtd.reversibility_coefficient(TD(ring, jaxtd.Tabular(states), steps))

    assert_allclose([rho(x) for x in (0.5, 0.4, 0.3, 0.27, 0.25)], [*expected, np.inf], rtol=1e-11)


@pytest.mark.slow
def test_well_conditioned_models_converge_at_the_promised_rate():
    value, ts = jaxtd.Formula(lambda x: x + 0.05 * jnp.sin(x[::-1]), 8), np.linspace(0, 200, 9)
    for seed in range(8):
        td = TD(linear(seed).process, value)
        run = jaxtd.simulate(td, np.random.default_rng(seed).normal(size=8), ts, method="explicit")
        claim, energy = jaxtd.conditioning_test(td, run.theta), np.asarray(td.energy(run.theta))
        assert claim.estimated and claim["rate"] > 0
        assert_allclose(claim.measure(run.theta), energy / energy[0, 0], atol=1e-14)
        assert np.all(claim.measure(run.theta) <= claim.bound_at(ts))


def test_the_conditioning_test_turns_at_rho():
    def claim(condition):
        value = jaxtd.Linear(np.diag([1, 1, condition**0.5]))
        return jaxtd.conditioning_test(TD(jaxtd.ring(3), value), np.zeros(3))

    assert claim(8.9).applies and not claim(8.9).estimated
    assert "below ρ" in repr(claim(8.92).failed)
    assert "for each state" in repr(jaxtd.conditioning_test(problems.spiral().td, [0]).failed)
