"""Semi-gradient TD (Sutton 1988; Sutton and Barto 2018, sections 9.3, 9.4 and 12.2).

    δ = r + γV(s′) − V(s),    θ ← θ + αδ∇V(s)

Its mean is θ̇ = ∇VᵀA(V* − V), where A = D(I − γP) = S + hΩ has a symmetric and a skew part. n-step
TD, TD(λ) and off-policy weights change only A.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from .._jax.tracing import known
from ..base.checks import count, is_traced
from ..dynamics.flow import LinearForm, State
from ..dynamics.gradient_system import GradientSystem
from ..processes.algorithm import Algorithm
from ..processes.experience import Experience, Transition
from ..processes.inputs import fraction
from ..processes.operator import Dense, Operator
from ..processes.process import Process
from ..values.linear import Linear, Tabular
from ..values.value import Value
from .direction import Direction
from .expected_update import Bellman
from .pointwise import Pointwise
from .rule import Rule, Update, state_values


class TD(Rule, GradientSystem):  # pyright: ignore[reportIncompatibleVariableOverride]
    """θ̇ = −𝒮(θ) + 𝒜(θ), the mean flow of TD.

    𝒮 = ∇VᵀS(V − V*) + λθ is the gradient of E = ½‖V − V*‖²_S + ½λ‖θ‖², where λ is `weight_decay`,
    and 𝒜 = −∇VᵀhΩ(V − V*).

    It is on-policy TD(0) by default. With an `MRP`, `steps=n` gives n-step TD, `trace=λ` gives
    TD(λ), and `weights` [n] updates the states in those proportions instead of by μ (off-policy).

    Every method takes one θ, or any array of them with the parameters on its last axis.

    Attributes:
        process: the `MRP` or `RawProcess` it was made from. For another algorithm it is an
            `Algorithm`, which holds that algorithm's A, and the `MRP` as `chain`.
        value: the value function V.
        h: the size of the skew part. It is the process's, unless `with_h` changed it.

    Example:
        >>> td = TD(RawProcess([[2, 1.1], [0.9, 1]], [0, 0]), Tabular(2))
        >>> velocity = td.field([1.0, 0.0])
    """

    h: Float[Array, ""]
    symmetric: Operator
    rotation: Operator
    _matrix: Operator | None = eqx.field(repr=False)  # A, once `prepared` has added its parts
    _trace: Float[Array, ""] | None = eqx.field(repr=False)  # λ, in a loop of sampled updates

    def __init__(
        self,
        process: Process,
        value: Value,
        steps: int = 1,
        trace: float = 0.0,
        weights: ArrayLike | None = None,
        *,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        value = state_values(process, value)
        if count("steps", steps) > 1 or fraction("trace", trace) or weights is not None:
            process = Algorithm(process, steps, trace, weights)
        self._begin(process, value, process.true_values, weight_decay)
        self.symmetric, self.rotation, self.h = process.split()
        self._matrix = self._trace = None

    def __check_init__(self) -> None:
        for name in ("__call__", "mean_signal", "sampled_update"):
            if getattr(type(self), name) is not getattr(TD, name):
                raise TypeError(
                    f"{type(self).__name__} replaces TD's {name}, but TD's closed form, energy and "
                    "theorems would still be those of plain TD. Subclass Rule instead."
                )

    def mean_signal(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        return self.operator @ (self.true_values - values)

    def sampled_update(self, v: Pointwise, transition: Transition) -> Direction:
        return v.td_error(transition) * v.gradient(transition.state)

    def update(self, v: Pointwise, further: None, transition: Transition, memory: PyTree) -> Update:
        """With an accumulating trace z ← ρ(γλz + ∇V(s)), which is cleared where a path breaks."""
        if self._trace is None:
            return super().update(v, further, transition, memory)
        trace = v.added(memory, transition.weight * v.gradient(transition.state))
        decay = self._trace * transition.discount * transition.linked * transition.ratio
        direction = transition.ratio * v.td_error(transition) * Direction.along(trace)
        return (direction,), jax.tree.map(lambda x: decay * x, trace)

    def initial_memory(self, v: Pointwise) -> PyTree:
        return jax.tree.map(jnp.zeros_like, v.parameters)

    @property
    def has_memory(self) -> bool:
        return self._trace is not None

    @property
    def operator(self) -> Operator:
        """A = S + hΩ."""
        return self._matrix or self.symmetric + self.rotation.scaled(self.h)

    def energy_at(self, theta: State) -> Float[Array, ""]:
        error = self.value(theta) - self.true_values
        return (error @ (self.symmetric @ error) + self.weight_decay * theta @ theta) / 2

    def gradient_at(self, theta: State) -> State:
        return self.weight_decay * theta - self._through(self.symmetric, theta)

    def rotation_at(self, theta: State) -> State:
        return self._through(self.rotation, theta)

    def prepared(self) -> Self:
        return self._replaced(_matrix=self.operator)

    def linear_form(self) -> LinearForm | None:
        if not isinstance(self.value, Linear | Tabular) or float(self.weight_decay):
            return None
        return LinearForm(
            self.value.features if isinstance(self.value, Linear) else None,
            lambda: self.symmetric.matrix() + float(self.h) * self.rotation.matrix(),
            self.symmetric.entries.size,
            self.true_values,
        )

    def reduced(self) -> Self:
        """The same flow on m + 1 states, if there are many more and the features are linear.

        With Ψ = [Φ, V*], V − V* = Ψ(θ, −1). So ΨᵀMΨ stands for M, and the last unit vector for V*.
        V*'s size moves from Ψ to that vector, where the tolerance can see it.
        """
        value = self.value
        if not isinstance(value, Linear) or value.state_count < 2 * value.size + 64:
            return self
        parts = _projected((self.symmetric, self.rotation), value.features, self.true_values)
        (symmetric, rotation), target = parts
        unit = Linear(np.eye(value.size + 1, value.size))
        return self._replaced(
            value=unit, symmetric=symmetric, rotation=rotation, true_values=target, _matrix=None
        )

    def experience(self) -> Experience:
        """That of the chain it was made from, or of the one that `with_h` stands for."""
        process = self.process
        if (experience := process.experience()) is None:
            lack = (
                "no transitions"
                if process.chain is None
                else "an A of its own, and so no known rule"
            )
            raise TypeError(
                f"td's process is a {type(process).__name__}, which has {lack} to sample. Make it "
                "from an MRP, or follow its flow with simulate or mean_path."
            )
        if is_traced(own := process.irreversibility):
            return experience._replace(valid=self.h == own)
        if known(self.h) == float(own):
            return experience
        if is_traced(self.h) or process is not experience.target:
            raise ValueError(
                "td's h was changed by with_h, and no chain is known to have its A: that takes "
                "on-policy TD(0), and an h that is not traced. Sample TD(mrp.with_h(h), ...)."
            )
        chain = experience.target.with_h(self.h)
        return Experience(chain, chain)

    def why_no_log(self) -> str | None:
        if self.experience().target is not self.process.chain:
            return (
                "A log fixes which transitions are seen, so td can't have an h changed by with_h."
            )
        return super().why_no_log()

    @property
    def bellman(self) -> Bellman:
        if self._bellman is not None:
            return self._bellman
        if self.process.experience() is None:
            raise TypeError(
                f"This needs a chain's transitions, and a {type(self.process).__name__} "
                "gives only the matrix A. Use energy, or make the TD from an MRP."
            )
        return Bellman.of(self.experience())

    def _through(self, operator: Operator, theta: State) -> State:
        values, velocity = self._outputs(theta)
        return velocity(operator @ (self.true_values - values))

    def _influence(self) -> Float[Array, " n"]:
        magnitudes = eqx.tree_at(lambda each: each.entries, self.operator, replace_fn=jnp.abs)
        return magnitudes @ jnp.ones(self.output_count)

    def _rewards(self) -> Array | None:
        chain = self.process and self.process.chain
        return chain and chain.rewards

    def _with_h(self, h: Array | np.ndarray) -> Self:
        return self._replaced(h=h, _matrix=None)

    def _require_skew_part(self, h: Array) -> None:
        if (
            not is_traced((h, self.rotation))
            and float(h)
            and not np.asarray(self.rotation.entries).any()
        ):
            raise ValueError("The process is reversible, so it has no skew part Ω to scale.")

    def _why_not_smooth(self) -> str:
        return (
            "R^h needs three continuous derivatives of the value function, and this one has "
            f"{self.smoothness}: it has kinks, as ReLU does, or can't be shown to have "
            "none. Use a smooth activation, such as jax.nn.tanh, gelu or softplus, or make it "
            "with smoothness=3 if you know that it is smooth."
        )

    def _for_sampling(self, independent: bool) -> Self:
        experience = self.process.experience()
        trace = experience and experience.trace
        bare = super()._for_sampling(independent)
        return bare._replaced(h=None, symmetric=None, rotation=None, _trace=trace)


@jax.jit
def _projected(
    operators: tuple[Operator, ...], features: Float[Array, "n m"], values: Float[Array, " n"]
) -> tuple[list[Dense], Float[Array, " m+1"]]:
    size = jnp.abs(values).max()
    size = jnp.where(size > 0, size, 1)
    columns = jnp.vstack([features.T, values / size])
    images = (jax.lax.map(lambda column, x=x: x @ column, columns) for x in operators)
    return [Dense(columns @ image.T) for image in images], size * jnp.eye(len(columns))[-1]
