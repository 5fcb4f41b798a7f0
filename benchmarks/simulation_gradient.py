"""`jit(grad)` through a stiff `simulate`, against diffrax's checkpointed adjoint."""

import diffrax
import jax
import numpy as np
import simulation_peers as peers
import workloads
from measuring import once
from simulation_race import Curve, Row

import jaxtd


def gradient(name, options):
    """Of a linear function of θ(1000) in the start, with the tolerance traced."""
    td, (start,) = workloads.stiff(options.seed, 1)
    end = 10.0 if options.tiny else 1e3
    direction = np.random.default_rng(options.seed).normal(size=start.size)

    def ours(start, rtol):
        return direction @ jaxtd.simulate(td, start, [end], rtol=rtol, atol=rtol / 100).theta[0, 0]

    def theirs(start, rtol):
        saves = diffrax.SaveAt(t1=True)
        return direction @ peers.tsit5(td.flow(), start, end, rtol, saves, max_steps=2**15).ys[0]

    gradients = [jax.jit(jax.grad(loss)) for loss in (ours, theirs)]
    firsts = [once(lambda each=each: each(start, 1e-4))[0] for each in gradients]
    truth = np.asarray(gradients[1](start, 1e-11))
    (own, rtol), (peer, their_rtol) = (
        Curve(lambda rtol, each=each: each(start, rtol), truth).reaching(1e-4) for each in gradients
    )
    label = "diffrax Tsit5, checkpointed adjoint"
    return [
        Row(own, label, peer, f"error 1e-4: rtol {rtol:.1e}, the peer's {their_rtol:.1e}"),
        Row(firsts[0], label, firsts[1], "the first call"),
    ]


CASES = {"gradient": gradient}
