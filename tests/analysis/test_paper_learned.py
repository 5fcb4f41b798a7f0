import jax
import numpy as np

import jaxtd
from benchmarks import workloads


def test_theorem_4_2_holds_for_a_learned_t_on_a_narrow_network_at_a_small_enough_h():
    td, starts = workloads.narrow(1, 256)
    centre, h = starts.mean(axis=0), float(td.h)
    region = jaxtd.Trajectories(starts, 300)
    learned = jaxtd.learn_transform(td, region, key=jax.random.key(0), objective="pde", effort=0.1)
    directions = np.random.default_rng(0).normal(size=(8, 9))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for sharp in (False, True):

        def claim_at(h, sharp=sharp):
            return jaxtd.nonlinear_bound(td.with_h(h), learned.with_h(h), centre, 0.05, sharp=sharp)

        refused = claim_at(h / 10)
        assert not refused.applies
        small = h / 100 * refused["delta_limit"] / refused["least_delta"]
        claim = claim_at(small)
        edge = claim["centre"] + 0.05 * directions
        defect = np.linalg.norm(td.residual(learned, edge), axis=1).max() * small / h
        assert claim["least_delta"] >= defect

        zs = claim["centre"] + claim["start_radius"] * directions
        ts = np.r_[0, np.geomspace(1e-8, 2, 32)] * claim["time"]
        run = jaxtd.simulate(td.with_h(small), learned.with_h(small).inverse(zs), ts)
        assert np.all(claim.measure(run.theta) <= claim.bound_at(ts))
        assert claim.bound < 0.025
