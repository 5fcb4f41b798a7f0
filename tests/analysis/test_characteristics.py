import jax
import numpy as np
import pytest

import jaxtd
from tests import problems

STARTS, TS = np.array([[-1.0, 3], [0.5, 0.2]]), np.linspace(0, 10, 11)


@pytest.mark.parametrize("h", [0.1, 1e-9])
@pytest.mark.slow
def test_it_continues_a_known_solution_of_the_pde(h):
    td, exact = problems.example().with_h(h), problems.example_transform(h)
    theta, shift = jaxtd.characteristic_transform(td, STARTS, TS, exact)
    np.testing.assert_allclose(shift, np.asarray(theta) @ exact.args[0], atol=1e-8 * h)


@pytest.mark.slow
def test_from_zero_it_is_minus_h_times_the_sensitivity_to_h():
    td, theta = problems.network(states=4, inputs=2, width=3)
    found, step = jaxtd.characteristic_transform(td, theta, TS), 1e-5
    still, moved = (
        jaxtd.simulate(td.with_h(h), theta, TS, rtol=1e-12, atol=1e-13, method="explicit").theta
        for h in (0, step)
    )
    np.testing.assert_allclose(found.theta, still, atol=1e-8)
    expected = -td.h * (moved - still) / step
    np.testing.assert_allclose(found.shift, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.slow
def test_a_failed_start_has_its_own_outcome():
    found = jaxtd.characteristic_transform(problems.example(), [[0, 0], [-1, 3]], TS, max_steps=20)
    assert found.ok.tolist() == [True, False]
    assert np.isnan(found.shift[1, -1]).all()


@pytest.mark.slow
def test_it_runs_under_jit():
    inside = jax.jit(jaxtd.characteristic_transform)(problems.example(), STARTS, TS)
    outside = jaxtd.characteristic_transform(problems.example(), STARTS, TS)
    np.testing.assert_allclose(inside.shift, outside.shift, atol=1e-9)


def test_an_initial_value_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="initial has shape"):
        jaxtd.characteristic_transform(problems.example(), STARTS, TS, np.zeros((3, 2)))
