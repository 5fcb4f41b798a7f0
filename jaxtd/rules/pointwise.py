"""Per-sample values and gradients, V(s) and ∇V(s), in the forms that XLA compiles best on a CPU."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._jax.indexing import entry
from ..base.checks import is_traced
from ..processes.experience import Transition
from ..values.linear import Linear, Tabular
from ..values.network import Network
from ..values.value import Value
from .direction import Direction, Index, Number, OneHot, Sum, Term, stepped

_ROW = 4  # XLA uses vector instructions for rows of this length, and scalars for short flat ones.
_BLOCK = 16  # More than `_FEW` features are summed in blocks of this many.
_FEW = 24
_WRITTEN_OUT = 256  # A written-out sum of more features compiles too slowly.
_SUMMED = 2048  # entries over all runs. XLA hands a sum of twice as many to a library.

Find = Callable[[PyTree], tuple[Sequence[Direction], PyTree]]


@dataclasses.dataclass(frozen=True)
class Pointwise(abc.ABC):
    """V(θ) on single states, as a rule's `sampled_update` gets it. `v(state)` is V(s).

    Attributes:
        parameters: θ in the form that is fastest to update.
    """

    parameters: PyTree

    def __call__(self, state: Index) -> Float[Array, ""]:
        return self.value_at(self.parameters, state)

    def td_error(self, transition: Transition) -> Float[Array, ""]:
        """δ = r + γV(s′) − V(s)."""
        onward = transition.discount * self(transition.next_state)
        return transition.reward + onward - self(transition.state)

    def gradient(self, state: Index) -> Direction:
        """∇V(s)."""
        return Direction((Term(1.0, state, None),))

    def derivative(self, state: Index, vector: PyTree) -> Float[Array, ""]:
        """∇V(s)·vector."""
        return jax.jvp(lambda x: self.value_at(x, state), (self.parameters,), (vector,))[1]

    def curvature(self, state: Index, vector: PyTree) -> Direction:
        """∇²V(s)·vector."""
        return Direction((Term(1.0, state, vector),))

    def at(self, parameters: PyTree) -> Self:
        """The same function at other parameters."""
        return dataclasses.replace(self, parameters=parameters)

    @abc.abstractmethod
    def value_at(self, parameters: PyTree, state: Index) -> Float[Array, ""]:
        """V(s), plainly enough to be differentiated."""

    @abc.abstractmethod
    def action_values(self, state: Index, actions: int) -> Float[Array, " actions"]:
        """The values of the pairs of one state."""

    def sums(self, directions: Sequence[Direction]) -> list[Sum]:
        """Each direction with its gradients computed."""
        found: dict[tuple[int, int], PyTree] = {}
        for _, state, vector in (term for each in directions for term in each.terms):
            if (key := (id(state), id(vector))) not in found:
                found[key] = vector if state is None else self._derivative_of(state, vector)
        settle = self._settling(list(found.values()))
        return [
            [(settle(x.factor), found[id(x.state), id(x.vector)]) for x in each.terms]
            for each in directions
        ]

    def added(self, tree: PyTree, direction: Direction) -> PyTree:
        """tree + direction."""
        return stepped(tree, 1.0, self.sums([direction])[0])

    def means(self, find: Find, members: PyTree, count: int) -> tuple[list[Sum], PyTree]:
        """The mean over a minibatch of each of the `count` directions that `find` gives a member.

        One backward pass finds them, without forming each member's gradient. The rest of what
        `find` returns is stacked.
        """

        def one(copies: tuple[PyTree, ...], member: PyTree) -> tuple[Number, PyTree]:
            directions, rest = find(member)
            pairs = zip(copies, directions, strict=True)
            return sum(self.at(copy)._potential(direction) for copy, direction in pairs), rest

        def mean(copies: tuple[PyTree, ...]) -> tuple[Array, PyTree]:
            potentials, rest = jax.vmap(one, (None, 0))(copies, members)
            return jnp.mean(potentials), rest

        means, rest = jax.grad(mean, has_aux=True)((self.parameters,) * count)
        return [[(1.0, each)] for each in means], rest

    def _potential(self, direction: Direction) -> Float[Array, ""]:
        """A number whose gradient in `parameters` is `direction`."""

        def one(state: Index | None, vector: PyTree) -> Array:
            if state is None:
                products = jax.tree.map(jnp.vdot, self.parameters, vector)
                return jnp.asarray(sum(jax.tree.leaves(products)))
            if vector is None:
                return self.value_at(self.parameters, state)
            return self.derivative(state, vector)

        return jnp.asarray(sum(factor * one(*rest) for factor, *rest in direction.terms))

    def _derivative_of(self, state: Index, vector: PyTree) -> PyTree:
        gradient = jax.grad(lambda parameters: self.value_at(parameters, state))
        if vector is None:
            return gradient(self.parameters)
        return jax.jvp(gradient, (self.parameters,), (vector,))[1]

    def _settling(self, vectors: list[PyTree]) -> Callable[[Number], Number]:
        return lambda factor: factor


@dataclasses.dataclass(frozen=True)
class _Differentiated(Pointwise):
    one: Callable[[PyTree, Index], Array]
    row: Callable[[PyTree, Index, int], Array]

    def value_at(self, parameters: PyTree, state: Index) -> Float[Array, ""]:
        return self.one(parameters, state)

    def action_values(self, state: Index, actions: int) -> Float[Array, " actions"]:
        return self.row(self.parameters, state, actions)

    def _settling(self, vectors: list[PyTree]) -> Callable[[Number], Number]:
        """No array is updated until every gradient has read it."""
        firsts = [leaf.ravel()[0] for leaf in jax.tree.leaves(vectors) if leaf.size]
        read = _settled(total := sum(firsts), total)  # once, however many factors wait for it
        return lambda factor: _settled(factor, read)


@dataclasses.dataclass(frozen=True)
class _LinearInTheta(Pointwise):
    def __call__(self, state: Index) -> Float[Array, ""]:
        return _settled(self._read(state), state)

    def derivative(self, state: Index, vector: PyTree) -> Float[Array, ""]:
        return self.at(vector)(state)

    def curvature(self, state: Index, vector: PyTree) -> Direction:
        return Direction(())

    def means(self, find: Find, members: PyTree, count: int) -> tuple[list[Sum], PyTree]:
        """The gradients are known, so no backward pass is needed."""

        def terms_of(member: PyTree) -> tuple[list[tuple[Term, ...]], PyTree]:
            directions, rest = find(member)
            return [each.terms for each in directions], rest

        def mean(factor: Number, states: Array | None, vectors: PyTree) -> tuple[Number, PyTree]:
            factors = jnp.asarray(factor)
            if states is None:
                return 1 / len(factors), jnp.tensordot(factors, vectors, 1)
            return 1 / len(factors), self._gradients_times(states, factors)

        found, rest = jax.vmap(terms_of)(members)
        return [[mean(*term) for term in terms] for terms in found], rest

    @abc.abstractmethod
    def _gradients_times(self, states: Array, factors: Float[Array, " batch"]) -> PyTree:
        """Σ factor · ∇V(state) over a minibatch."""

    @abc.abstractmethod
    def _read(self, state: Index) -> Float[Array, ""]: ...


@dataclasses.dataclass(frozen=True)
class _Features(_LinearInTheta):
    features: Float[Array, "n rows row"]

    def value_at(self, parameters: PyTree, state: Index) -> Float[Array, ""]:
        return jnp.sum(entry(self.features, state) * parameters)

    def td_error(self, transition: Transition) -> Float[Array, ""]:
        here, there = (entry(self.features, x) for x in (transition.state, transition.next_state))
        change = _total((transition.discount * there - here) * self.parameters)
        return _settled(transition.reward + change, transition.reward)

    def action_values(self, state: Index, actions: int) -> Float[Array, " actions"]:
        rows = entry(self.features.reshape(-1, actions, *self.parameters.shape), state)
        return _settled(jax.vmap(_total)(rows * self.parameters), state)

    def _read(self, state: Index) -> Float[Array, ""]:
        return _total(entry(self.features, state) * self.parameters)

    def _gradients_times(self, states: Array, factors: Float[Array, " batch"]) -> PyTree:
        return jnp.tensordot(factors, entry(self.features, states), 1)

    def _derivative_of(self, state: Index, vector: PyTree) -> PyTree:
        # Reading φ(s) again is faster than keeping it, and `minimum` stops XLA from sharing reads.
        return entry(self.features, jnp.minimum(state, len(self.features) - 1))


@dataclasses.dataclass(frozen=True)
class _Table(_LinearInTheta):
    in_kernel: bool

    def value_at(self, parameters: PyTree, state: Index) -> Float[Array, ""]:
        return entry(parameters, state)

    def td_error(self, transition: Transition) -> Float[Array, ""]:
        onward = transition.discount * self._read(transition.next_state)
        return _settled(
            transition.reward + onward - self._read(transition.state), transition.reward
        )

    def action_values(self, state: Index, actions: int) -> Float[Array, " actions"]:
        return _settled(entry(self.parameters.reshape(-1, actions), state), state)

    def _gradients_times(self, states: Array, factors: Float[Array, " batch"]) -> OneHot:
        return OneHot(lambda table, amount: table.at[states].add(amount * factors))

    def _read(self, state: Index) -> Float[Array, ""]:
        return entry(self.parameters, state)

    def _derivative_of(self, state: Index, vector: PyTree) -> OneHot:
        def add(vector: Array, amount: Number) -> Array:
            if self.in_kernel:
                return _written(vector, state, entry(vector, state) + amount)
            return vector.at[state].add(amount)

        return OneHot(add)


def pointwise(value: Value, theta: Float[Array, " m"], in_kernel: bool) -> Pointwise:
    """V at `theta` on single states. Only a `Formula` computes every value to give one."""
    if isinstance(value, Linear):
        return _Features(_folded(theta), _folded(value.features))
    if isinstance(value, Tabular):
        return _Table(theta, in_kernel)
    if not isinstance(value, Network):
        return _Differentiated(
            theta,
            lambda theta, state: entry(value(theta), state),
            lambda theta, state, actions: entry(value(theta).reshape(-1, actions), state),
        )
    # A network's arrays stay apart, since splitting and joining θ would cost more than the step.
    shaped = value._split(theta)

    def arrays(parameters: PyTree) -> list[Array]:
        return jax.tree.map(lambda array, like: array.reshape(like.shape), parameters, shaped)

    return _Differentiated(
        jax.tree.map(_paired, shaped),
        lambda parameters, state: value._entry(arrays(parameters), state),
        lambda parameters, state, actions: value._action_values(arrays(parameters), state, actions),
    )


def padded(value: Value) -> Value:
    """`value` with the features of zeros that `pointwise` would otherwise add in every call."""
    if not isinstance(value, Linear) or is_traced(value) or not _padding(value.size):
        return value
    return Linear(np.pad(np.asarray(value.features), [(0, 0), (0, _padding(value.size))]))


def suits_kernel(value: Value, runs: int, projected: bool) -> bool:
    """Whether the updates of this many runs call no library, so that XLA can compile them whole."""
    sums = projected or (isinstance(value, Linear) and value.size > _WRITTEN_OUT)
    return isinstance(value, Linear | Tabular) and not (sums and runs * value.size > _SUMMED)


def _settled(number: Number, before: Number) -> Array:
    """`number`, which XLA must now work out once, and after the finite number `before`.

    Otherwise it works δ out again for each use, and so has to copy θ before updating it. It never
    repeats a division, and can't tell that this one is by 1.
    """
    return number / (1 + 0 * jnp.float64(before))


def _total(terms: Float[Array, "rows row"]) -> Float[Array, ""]:
    """The sum, written out. XLA's own is a scalar loop, or a call to a library, and slower."""
    if terms.size > _FEW:
        blocks = terms.reshape(-1, _BLOCK // _ROW, _ROW)
        terms = _pairwise(blocks) if terms.size <= _WRITTEN_OUT else blocks.sum(axis=0)
    return _pairwise(_pairwise(terms))


def _pairwise(terms: Array) -> Array:
    """The sum over the first axis, as a tree, so that its additions can overlap."""
    parts = list(terms)
    while len(parts) > 1:
        parts = [*parts[2:], parts[0] + parts[1]]
    return parts[0]


@jax.custom_batching.custom_vmap
def _written(vector: Array, index: Array, number: Array) -> Array:
    """`vector.at[index].set(number)`. Several runs write in turn, since a kernel has no scatter."""
    return jax.lax.dynamic_update_index_in_dim(vector, number, index, 0)


@_written.def_vmap
def _written_in_turn(
    runs: int, batched: list[bool], vectors: Array, indices: Array, numbers: Array
) -> tuple[Array, bool]:
    vectors = vectors if batched[0] else jnp.broadcast_to(vectors, (runs, *vectors.shape))

    def write(run: Array, vectors: Array) -> Array:
        place = run.astype(indices.dtype), entry(indices, run)
        return jax.lax.dynamic_update_slice(vectors, entry(numbers, run)[None, None], place)

    return jax.lax.fori_loop(0, runs, write, vectors), True


def _padding(size: int) -> int:
    return -size % (_ROW if size <= _FEW else _BLOCK)


def _folded(array: Array) -> Array:
    """The last axis, padded with zeros and cut into rows."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, _padding(array.shape[-1]))]
    return jnp.pad(array, padding).reshape(*array.shape[:-1], -1, _ROW)


def _paired(array: Array) -> Array:
    """Rows of even length cut into pairs, which XLA updates with vector instructions."""
    if array.ndim < 2 or array.shape[-1] % 2:
        return array
    return array.reshape(*array.shape[:-1], -1, 2)
