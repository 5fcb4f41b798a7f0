"""The Bellman equation that a rule's mean update is made of: rewards, successors and weights."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.tracing import on_device
from ..base.checks import is_traced
from ..processes.experience import Experience
from ..processes.operator import Dense, Operator, Sparse, operator_of


class Bellman(eqx.Module):
    """d, r and γP. For action values d and r are over pairs, and P leads from pairs to states."""

    weights: Float[Array, " n"]
    rewards: Float[Array, " n"]
    discounted: Operator

    @classmethod
    def of(cls, experience: Experience) -> Self:
        """The Bellman equation of the target policy's chain, with the weights of `experience`."""
        chain = experience.target
        if not is_traced((moves := chain.moves, chain.discount)):
            moves = chain.host_moves()
            discounted = operator_of(float(chain.discount) * moves.matrix(~moves.ends))
            return cls(on_device(experience.shares), chain.rewards, discounted)
        entries = jnp.where(moves.ends, 0, chain.discount * moves.probability)
        if isinstance(chain.split()[0], Dense):
            zeros = jnp.zeros((moves.size, moves.size))
            discounted = Dense(zeros.at[moves.source, moves.target].add(entries))
        else:
            order = jnp.argsort(moves.source)
            where = (jnp.asarray(x, np.int32)[order] for x in (moves.source, moves.target))
            discounted = Sparse(entries[order], *where, size=moves.size)
        # What would be refused if tracing did not hide it gives NaN.
        valid = True if experience.valid is None else experience.valid
        return cls(jnp.where(valid, experience.shares, np.nan), chain.rewards, discounted)
