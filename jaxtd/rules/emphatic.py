"""Emphatic TD(0) (Sutton, Mahmood and White 2016; Sutton and Barto 2018, section 11.8).

    F ← 1 + γρF,    θ ← θ + αρFδ∇V(s),    θ̇ = ∇Vᵀdiag(f)δ,    f = (I − γPᵀ)⁻¹d

F is the follow-on trace, whose ρ is that of the previous step. Its mean at a state is f/d.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from .._jax.indexing import entry
from .._jax.tracing import on_device
from ..processes.bellman import bellman_system, values_for
from ..processes.experience import Transition
from ..processes.inputs import listed, require_concrete
from ..processes.process import Process
from ..values.value import Value
from .direction import Direction
from .pointwise import Pointwise
from .rule import Rule, Update


class EmphaticTD(Rule):
    """TD with each state weighted by its emphasis. It takes the arguments of `Rule`.

    Markov sampling keeps the follow-on trace. Independent draws are weighted by f/d.

    Attributes:
        emphasis: f, which is not normalised.
    """

    emphasis: Float[Array, " n"]
    _per_draw: Float[Array, " n"] | None  # f/d, in a loop of independent draws

    def __init__(
        self,
        process: Process,
        value: Value,
        *,
        weights: ArrayLike | None = None,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        super().__init__(process, value, weights=weights, weight_decay=weight_decay)
        require_concrete("EmphaticTD's weights", self.weights)
        chain = self.experience().target
        system = chain.host_moves(), float(chain.discount), np.asarray(chain.terminal)
        visits = values_for(*bellman_system(*system), self.weights, trans=True)
        self.emphasis, self._per_draw = on_device(visits), None

    def mean_signal(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        return self.emphasis * self.td_errors(values)

    def sampled_update(self, v: Pointwise, transition: Transition) -> Direction:
        return v.td_error(transition) * v.gradient(transition.state)

    def update(self, v: Pointwise, further: None, transition: Transition, memory: PyTree) -> Update:
        if self._per_draw is None:
            follow_on = transition.weight + memory
            memory = transition.discount * transition.linked * transition.ratio * follow_on
        else:
            follow_on = entry(self._per_draw, transition.state)
        return (transition.ratio * follow_on * self.sampled_update(v, transition),), memory

    def initial_memory(self, v: Pointwise) -> PyTree:
        return jnp.zeros(())

    @property
    def has_memory(self) -> bool:
        return self._per_draw is None

    def _influence(self) -> Float[Array, " n"]:
        return self.emphasis + self.predecessors(self.emphasis)

    def _for_sampling(self, independent: bool) -> Self:
        bare = super()._for_sampling(independent)
        if not independent:
            return bare
        require_concrete("EmphaticTD with independent draws", self.emphasis)
        emphasis, weights = np.asarray(self.emphasis), np.asarray(self.weights)
        if (unseen := np.flatnonzero((emphasis > 0) & (weights == 0))).size:
            raise ValueError(
                f"States {listed(unseen, self._labels())} have emphasis but no weight, so "
                'independent draws would never update them. Pass sampling="markov".'
            )
        return bare._replaced(_per_draw=on_device(emphasis / np.where(weights, weights, 1)))

    def _why_no_energy(self) -> str:
        return (
            "its mean flow is that of TD(process, value, weights=rule.emphasis), run "
            "rule.emphasis.sum() times as fast. Transform that TD instead."
        )
