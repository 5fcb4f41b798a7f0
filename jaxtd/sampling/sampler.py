"""Markov and independent sampling, with n-step returns and importance weights."""

from types import ModuleType
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._jax.indexing import entry
from .._jax.tracing import on_device
from ..processes.experience import Experience, Transition
from ..processes.inputs import listed
from .draws import Bits, Seeds, bits_at, substream
from .sources import Replay, Row, Source, Walk


class Sampler(eqx.Module):
    """Transitions with their importance weights. What is None is left out of the compiled step.

    Attributes:
        lookahead: the n of n-step returns.
        scale: the weight of each state's updates.
        paired: whether each transition comes with a second one out of its state.
    """

    source: Source
    lookahead: Int[Array, ""] | None
    scale: Float[Array, " n"] | None
    independent: bool = eqx.field(static=True)
    paired: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        numpy: ModuleType,
        experience: Experience,
        independent: bool,
        paired: bool,
        replay: Replay | None,
    ) -> Self:
        """With NumPy it refuses what is wrong. With `jax.numpy` that makes every update NaN."""
        chain, valid, scale = experience.chain, experience.valid, None
        if independent and (trace := experience.trace) is not None:
            if numpy is np:
                raise ValueError(
                    f"trace={float(trace):g} carries credit along one trajectory, which "
                    'independent samples are not. Pass sampling="markov".'
                )
            valid = trace == 0 if valid is None else valid & (trace == 0)
        if experience.weights is not None and not independent:
            scale = _importance(experience, numpy)
        if valid is not None:
            scale = jnp.where(valid, jnp.ones(chain.moves.size) if scale is None else scale, np.nan)
        origin = experience.shares if independent and replay is None else None
        source = Walk(numpy, chain, origin, experience.ratios) if replay is None else replay
        return cls(source, experience.steps, scale, independent, paired)

    def begin(self, seeds: Seeds, step: Array | int, member: Array | int = 0) -> Row:
        """A row that owes nothing to earlier steps, for one member of a minibatch."""
        return self.source.begin(*self._bits(seeds, step, 0), member=member)

    def after(self, seeds: Seeds, step: Array, row: Row) -> Row:
        """The row of the next step."""
        if self.independent:
            return self.begin(seeds, step + 1)
        return self.source.for_next_update(row, *self._bits(seeds, step, 1))

    def transition(self, seeds: Seeds, step: Array, row: Row) -> Transition:
        """The transition of one step."""
        first = self.source[row] if self.lookahead is None else self._n_step(seeds, step, row)
        if self.scale is not None:
            first = first._replace(weight=entry(self.scale, first.state))
        if self.paired:
            other = self.source.beside(row, bits_at(substream(seeds[0], 0), step))
            first = first._replace(second=self.source[other])
        return first

    def _n_step(self, seeds: Seeds, step: Array, row: Row) -> Transition:
        """n transitions as one, each later one weighted by its importance ratio."""

        def extend(ahead: Array, carry: tuple[Transition, Row]) -> tuple[Transition, Row]:
            so_far, row = carry[0], self.source.after(carry[1], *self._bits(seeds, step, ahead))
            more = self.source[row]
            longer = so_far._replace(
                reward=so_far.reward + so_far.discount * more.ratio * more.reward,
                discount=so_far.discount * more.ratio * more.discount,
                next_state=more.next_state,
                linked=more.linked,
            )
            return jax.tree.map(lambda *x: jnp.where(so_far.linked, *x), longer, so_far), row

        return jax.lax.fori_loop(1, self.lookahead, extend, (self.source[row], row))[0]

    def _bits(self, seeds: Seeds, step: Array | int, ahead: Array | int) -> list[Bits]:
        """On one trajectory, later steps read the bits that were looked ahead to: no buffer."""
        stride = self.lookahead if self.independent and self.lookahead is not None else 1
        return [bits_at(seed, step * stride + ahead) for seed in seeds]


def _importance(experience: Experience, numpy: ModuleType) -> Float[Array, " n"]:
    """weights/μ, which turns visits in proportion to μ into updates in proportion to weights."""
    chain = experience.chain
    visits, weights = numpy.asarray(chain.stationary), numpy.asarray(experience.weights)
    unseen = (weights > 0) & (visits == 0)
    if numpy is np and unseen.any():
        raise ValueError(
            f"weights is positive on states {listed(np.flatnonzero(unseen), chain.states)}, which "
            'one trajectory does not keep visiting. Pass sampling="independent".'
        )
    return on_device(numpy.where(unseen.any(), np.nan, weights / numpy.where(visits, visits, 1)))
