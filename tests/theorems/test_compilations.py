"""New numbers of the same shape compile nothing, and a first call compiles little."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd
from jaxtd._jax.frozen import Frozen
from jaxtd._jax.wrapped import Wrapped
from jaxtd.analysis import extent, homological, local
from jaxtd.theorems import homogeneous, largest_remainder
from tests import problems
from tests.jax.test_lapack import lapack_batches, solving
from tests.simulation.reference import compilations
from tests.theorems.test_on_policy import problem


def test_the_linear_calculators_never_compile():
    td, start, box = problem(0).with_h(1e-6), np.ones(3), jaxtd.Box(-9, 9)
    with compilations() as seen:
        claims = [
            jaxtd.linear_convergence(td),
            jaxtd.linear_bound(td, 1),
            jaxtd.progress_bound(td),
            jaxtd.update_bound(td),
            jaxtd.mean_path_rate(td, start),
            jaxtd.finite_time_bound(td, start, 100, "decaying"),
        ]
        assert all(np.isfinite(claim.measure(start)) for claim in claims)
        jaxtd.fixed_point(td), jaxtd.h_limits(td, 1), jaxtd.reversibility_coefficient(td)
        jaxtd.equilibria(td, box), jaxtd.diagnose(td, box)
    assert not seen


def calls(seed):
    """Each call, and the most that it may compile at first."""
    random, key, h = np.random.default_rng(seed), jax.random.key(seed), 0.02 / (1 + seed)
    td, transform, box = problems.example(h), problems.example_transform(h), jaxtd.Box(-1, 2 + seed)
    points, ts = random.normal(size=(16, 2)) / 9, np.linspace(0, 1 + seed, 11)
    a, b, linear = random.normal(size=(1, 6)), random.normal(size=(2, 1, 6)), problems.linear(seed)
    equation = (lambda _: a), (lambda _: b), (lambda theta: h * theta[:1])
    return {
        "equilibria": (2, lambda: jaxtd.equilibria(td, lambda k: h * jax.random.normal(k, (2,)))),
        "diagnose": (5, lambda: jaxtd.diagnose(td, box, transform, key=key)),
        "characteristics": (2, lambda: jaxtd.characteristic_transform(td, points[:2], ts)),
        "nonlinear_bound": (3, lambda: jaxtd.nonlinear_bound(td, transform, [0, 0], h, key=key)),
        "tangent_kernel": (2, lambda: jaxtd.tangent_kernel(td, points).measure(points)),
        "conditioning_test": (2, lambda: jaxtd.conditioning_test(td, points)),
        "homogeneous_bound": (1, lambda: jaxtd.homogeneous_bound(td, points[seed:], linear=1)),
        "right_inverse": (1, lambda: jaxtd.right_inverse(*equation, points)),
        "sampling_gap": (
            3,
            lambda: jaxtd.sampling_gap(linear, np.ones(3), 1 + seed, [h, h / 2], key=key),
        ),
    }


@pytest.mark.parametrize("name", calls(0))
@pytest.mark.slow
def test_new_numbers_compile_nothing(name):
    (most, first), (_, second) = calls(0)[name], calls(1)[name]
    with compilations() as seen:
        first()
    assert len(seen) <= most
    with compilations() as seen:
        second()
    assert not seen


@pytest.mark.slow
def test_a_users_lapack_calls_are_never_batched():
    td = jaxtd.TD(problems.example().process, jaxtd.Formula(solving, 2))
    flows, shift = local.parts(td), Wrapped(jnp.zeros_like)
    sampler = Frozen.lifted(lambda key: solving(jax.random.normal(key, (2,))), jax.random.key(0))

    def everything(points, key):
        return (
            local._local(td.gradient_flow(), points),
            homological._along(flows[0], points[0], points, 1),
            homogeneous._values_and_slopes(td.value, jnp.stack([points, points], 1)),
            largest_remainder._remainders(td.bare(), shift, points),
            extent._drawn(sampler, key),
        )

    assert max(lapack_batches(everything, np.ones((64, 2)), jax.random.key(0))) == (1, 2)
