import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd
from benchmarks import workloads

pytestmark = pytest.mark.slow


def test_theorem_4_2_counts_the_defect_of_a_nonlinear_t_on_a_narrow_network():
    """δ includes the defect, so any T will do. `jaxtd reproduce` takes the time to learn one."""
    td, starts = workloads.narrow(1, 64)
    centre, h = starts.mean(axis=0), float(td.h)
    weights = np.random.default_rng(1).normal(size=(9, 9))
    rough = jaxtd.Transform.made_for(
        td, lambda theta: h * jnp.tanh(weights @ (theta - centre)), jaxtd.Report("pde", h=h)
    )
    directions = np.random.default_rng(0).normal(size=(8, 9))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for sharp in (False, True):

        def claim_at(h, sharp=sharp):
            return jaxtd.nonlinear_bound(td.with_h(h), rough.with_h(h), centre, 0.05, sharp=sharp)

        refused = claim_at(h / 10)
        assert not refused.applies
        small = h / 100 * refused["delta_limit"] / refused["least_delta"]
        claim = claim_at(small)
        edge = claim["centre"] + 0.05 * directions
        defect = np.linalg.norm(td.residual(rough, edge), axis=1).max() * small / h
        assert claim["least_delta"] >= defect

        zs = claim["centre"] + claim["start_radius"] * directions
        ts = np.r_[0, np.geomspace(1e-8, 2, 32)] * claim["time"]
        run = jaxtd.simulate(td.with_h(small), rough.with_h(small).inverse(zs), ts)
        assert np.all(claim.measure(run.theta) <= claim.bound_at(ts))
        assert claim.bound < 0.025
