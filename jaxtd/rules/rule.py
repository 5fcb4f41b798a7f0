"""The abstract learning rule: a mean update and a one-sample update, for any value function."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from .._jax.frozen import Recording
from .._jax.tracing import known, unless_traced
from ..base.checks import is_traced, real_array, require_float64
from ..base.labelled import Labels, by_label, is_pandas, label_key
from ..dynamics.parameters import Parameters
from ..processes.experience import Experience, Transition
from ..processes.process import Process
from ..values.linear import Linear, Tabular
from ..values.rows import WithFeatures
from ..values.value import Value
from . import errors
from .direction import Direction
from .expected_update import Bellman
from .pointwise import Pointwise, padded, pointwise, suits_kernel
from .value_flow import ValueFlow

Update = tuple[tuple[Direction, ...], PyTree]


class Rule(ValueFlow):
    """A rule that learns the values V(θ) of a chain's states.

    A subclass gives `mean_signal`, the u in the mean update θ̇ = ∇Vᵀu, and `sampled_update`, the
    update on one transition. It then works in `simulate`, `mean_path`, `sample`, `equilibria` and
    the plots. Its stiff part follows from `mean_signal`.

    Args:
        process: an `MRP`, or the result of `MDP.under`.
        value: the value function.
        weights: d, the share of the updates that each state gets. By default it is the share of
            visits, which is μ unless the process has a behaviour policy.
        weight_decay: λ, which adds −λθ to θ̇.
    """

    process: Process
    value: Value
    true_values: Float[Array, " n"]
    weight_decay: Float[Array, ""]
    _bellman: Bellman | None
    _experience: Experience | None

    successors: ClassVar[int] = 1  # independent successors of a state in one sampled update

    def __init__(
        self,
        process: Process,
        value: Value,
        *,
        weights: ArrayLike | None = None,
        weight_decay: ArrayLike = 0.0,
    ) -> None:
        self._begin(process, state_values(process, value), process.true_values, weight_decay)
        self._experience = _one_step(type(self).__name__, process).weighted(weights)
        self._bellman = Bellman.of(self._experience)

    @abc.abstractmethod
    def mean_signal(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        """The u in θ̇ = ∇Vᵀu, from the values of all states. For TD it is d·δ."""

    @abc.abstractmethod
    def sampled_update(self, v: Pointwise, transition: Transition) -> Direction:
        """The update of θ on one transition, before the step size and any importance ratio."""

    @property
    def weights(self) -> Float[Array, " n"]:
        """d, the share of the updates that each state gets."""
        return self.bellman.weights

    @property
    def bellman(self) -> Bellman:
        """The weights d, the rewards r and the discounted transition matrix γP."""
        assert self._bellman is not None
        return self._bellman

    @property
    def is_affine(self) -> bool:
        """Whether it is one of jaxtd's own rules, whose field is a matrix times x plus a vector."""
        return self._built_in and isinstance(self.value, Linear | Tabular)

    def td_errors(
        self, values: Float[Array, " n"], targets: Float[Array, " n"] | None = None
    ) -> Float[Array, " n"]:
        """δ = r + γPV − V at each state. `targets` replaces the V of the next states."""
        later = self._backup(values if targets is None else targets)
        return self.bellman.rewards + self.bellman.discounted @ later - values

    def predecessors(self, signal: Float[Array, " n"]) -> Float[Array, " n"]:
        """γPᵀ·signal: what reaches each state if each passes its entry on to its successors."""
        return self.bellman.discounted.transposed_times(signal, len(signal))

    def expected(self, function: Callable[[Transition], Array]) -> Float[Array, " n"]:
        """The mean of `function` over the transitions out of each state. It gets them as arrays."""
        chain = self.experience().target
        moves = jax.tree.map(jnp.asarray, chain.moves)
        discount = jnp.where(moves.ends, 0, chain.discount)
        every = Transition(moves.source, chain.move_rewards, discount, moves.target, ~moves.ends)
        terms = jnp.where(moves.probability > 0, moves.probability * function(every), 0)
        return jax.ops.segment_sum(terms, moves.source, moves.size)

    def value_error(self, theta: Parameters) -> Float[Array, "*batch"]:
        """‖V − V*‖ as a root mean square under d, for one θ, an array of them or a run."""
        return errors.value_error(self.value, self.true_values, self.weights, self._points(theta))

    def bellman_error(self, theta: Parameters) -> Float[Array, "*batch"]:
        """‖δ‖ as a root mean square under d, where δ is each state's expected TD error."""
        return errors.bellman_error(self.value, *self._errors(), self._points(theta))

    def projected_bellman_error(self, theta: Parameters) -> Float[Array, "*batch"]:
        """‖Πδ‖ likewise, where Π projects on the span of ∇V. It is 0 at TD's fixed points."""
        return errors.projected_error(self.value, *self._errors(), self._points(theta))

    def require_accuracy(self, error: float) -> None:
        """Fail if rounding in V*, which grows like 1/(1 − γ), costs the field more than `error`."""
        rewards = self._rewards()
        if rewards is None or is_traced(pair := (self.true_values, rewards)):
            return
        values, rewards = (np.abs(np.asarray(x)).max() for x in pair)
        if 1e-16 * values > error * rewards:
            raise ValueError(
                f"The true values are {values / rewards:.0e} times the rewards, so float64 holds "
                f"the field only to {1e-16 * values / rewards:.0e} of the rewards, where {error:g} "
                "is needed. Lower the discount, or subtract the mean reward from every reward."
            )

    def in_order(self, name: str, theta: ArrayLike) -> ArrayLike:
        """A Series, or a DataFrame's columns, matched to a table's states or to named features."""
        value = self.value
        if isinstance(value, Tabular | Linear) and is_pandas(theta):
            labels = value._columns or () if isinstance(value, Linear) else self._labels()
            if set(map(label_key, theta.T.index)) & set(map(label_key, labels)):
                return by_label(name, theta.T, labels).T
        return theta

    def experience(self) -> Experience:
        """Where the transitions of the sampled rule come from."""
        assert self._experience is not None
        return self._experience

    def for_sampling(self, independent: bool) -> Self:
        """The rule as a compiled loop of sampled updates should see it."""
        if self._built_in:
            return self._for_sampling(independent)._replaced(value=padded(self.value))
        bare, state = self.bare(), np.uint32(0)
        transition = Transition(state, np.zeros(()), np.ones(()), state, np.bool(True))  # pyright: ignore[reportArgumentType]
        if self.successors > 1:
            transition = transition._replace(second=transition)
        recording = Recording.of(_one_update, bare, np.zeros(self.value.size), transition)
        return bare._replaced(_recording=recording)

    def why_no_log(self) -> str | None:
        """The reason that a log of states and rewards can't stand in for the chain, if any."""
        if self.successors > 1:
            name = type(self).__name__
            return f"{name} needs two independent successors of a state, and a log holds one."
        if self.experience().on_policy:
            return None
        return (
            "A log fixes which transitions are seen and how often, and holds no importance ratios, "
            "so the rule can have neither weights nor a behaviour policy."
        )

    def suits_kernel(self, runs: int, projected: bool) -> bool:
        """Whether XLA can compile the updates of this many runs into one function."""
        return self._built_in and suits_kernel(self.value, runs, projected)

    def pointwise(self, theta: Float[Array, " m"], in_kernel: bool) -> Pointwise:
        """V at `theta` on single states."""
        return pointwise(self.value, theta, in_kernel)

    @property
    def has_memory(self) -> bool:
        """Whether the sampled rule carries anything along a trajectory, such as a trace."""
        return False

    def initial_memory(self, v: Pointwise) -> PyTree:
        """The trace, or other memory, before the first transition."""

    def update(
        self, v: Pointwise, further: PyTree, transition: Transition, memory: PyTree
    ) -> Update:
        """The direction for each vector that learns from one transition, and the next memory."""
        return (transition.importance * self.sampled_update(v, transition),), memory

    @unless_traced
    def __repr__(self) -> str:
        if self.process is None:  # It is `bare`.
            return eqx.tree_pformat(self)
        value = f"{type(self.value).__name__}(size={self.value.size})"
        numbers = [f"{name}={x.item():.12g}" for name, x in self._numbers().items()]
        return f"{type(self).__name__}({', '.join([repr(self.process), value, *numbers])})"

    def _numbers(self) -> dict[str, Array]:
        """The public fields that hold one number."""
        names = (field.name for field in dataclasses.fields(self) if field.name[0] != "_")
        fields = {name: getattr(self, name) for name in names}
        return {name: x for name, x in fields.items() if eqx.is_array(x) and not x.ndim}

    def _begin(self, process: Process, value: Value, true_values: Array, decay: ArrayLike) -> None:
        """Set the fields that every rule has. TD and the control rules build the rest their way."""
        self.process, self.value, self.true_values = process, value, true_values
        self.weight_decay = rate("weight_decay", decay)
        self._bellman = self._experience = None

    def _backup(self, values: Float[Array, " n"]) -> Float[Array, " state"]:
        """The value of each next state."""
        return values

    def _errors(self) -> tuple[errors.TDErrors, errors.Weights]:
        """The function V ↦ δ, as a pytree that `jit` can take as an argument, and d."""
        bellman = self.bellman  # TD builds it anew at each use.
        bare = self.bare()._replaced(_bellman=bellman)
        return jax.tree_util.Partial(type(self).td_errors, bare), bellman.weights

    def _influence(self) -> Float[Array, " n"]:
        return self.weights + self.predecessors(self.weights)

    def _rewards(self) -> Array | None:
        return None if self._bellman is None else self._bellman.rewards

    def _labels(self) -> Labels:
        return state_labels(self.process)

    def _without_extras(self) -> Self:
        # The chain's labels and number of transitions would each compile anew.
        return self._replaced(process=None, _experience=None)

    def _for_sampling(self, independent: bool) -> Self:
        return self._replaced(process=None, _experience=None, _bellman=None, true_values=None)


def rate(name: str, value: ArrayLike, *, positive: bool = False) -> Float[Array, ""]:
    """One number of a rule as an array, so that it batches and differentiates."""
    number = real_array(name, value)
    if number.ndim:
        raise ValueError(
            f"{name} must be one number, not an array of shape {number.shape}. For several, pass a "
            "list of rules."
        )
    if known(number) <= 0 if positive else known(number) < 0:
        raise ValueError(f"{name} is {value}, but must be {'above' if positive else 'at least'} 0.")
    return number


def state_labels(process: Process) -> Labels:
    """The labels of the states, which are their numbers by default."""
    return getattr(process.chain or process, "states", range(len(process.true_values)))


def state_values(process: Process, value: Value) -> Value:
    """`value` with its rows in the order of the states, refused unless it fits `process`."""
    require_float64()
    if not isinstance(process, Process):
        hint = " For an MDP, pass mdp.under(policy)." * hasattr(process, "under")
        raise TypeError(
            f"process must be an MRP or RawProcess, not {type(process).__name__}.{hint}"
        )
    if not isinstance(value, Value):
        raise TypeError(
            f"value must be Tabular, Linear, Formula or Network, not {type(value).__name__}. "
            "Wrap a model as Network(model, features)."
        )
    if value.actions is not None:
        raise ValueError(
            f"value gives action values for {value.actions} actions, but a rule on a chain learns "
            "one value for each state. Use QLearning or ExpectedSARSA with an MDP."
        )
    if isinstance(value, WithFeatures) and value.labelled:
        value = value.for_states(state_labels(process))
    if value.state_count != len(process.true_values):
        raise ValueError(
            f"The value function gives values for {value.state_count} states, but the process "
            f"has {len(process.true_values)}. Features need one row for each state."
        )
    return value


def _one_step(name: str, process: Process) -> Experience:
    experience = process.experience()
    if experience is None:
        raise TypeError(
            f"{name} needs a chain's transitions, and a {type(process).__name__} gives only the "
            "matrix A of TD. Pass an MRP."
        )
    if experience.steps is not None or experience.trace is not None:
        raise ValueError(
            f"{name} is a one-step rule, but the process is that of n-step TD or TD(λ). Pass its "
            "chain."
        )
    return experience


def _one_update(rule: Rule, theta: Array, transition: Transition) -> PyTree:
    """One sampled update of a user's rule, which is traced to check it and to key `jit`'s cache."""
    v = rule.pointwise(theta, False)
    memory = rule.initial_memory(v) if rule.has_memory else None
    directions, memory = rule.update(v, v.parameters, transition, memory)
    if not all(isinstance(each, Direction) for each in directions):
        raise TypeError(
            f"{type(rule).__name__}.sampled_update must return a sum of multiples of "
            "v.gradient(state), such as v.td_error(transition) * v.gradient(transition.state)."
        )
    return [v.added(v.parameters, each) for each in directions], memory
