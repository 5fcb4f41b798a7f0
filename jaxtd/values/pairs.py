"""Action values Q(s, a) as the state values of the chain of state-action pairs.

The pair of state s and action a has the index s·A + a, where A is the number of actions.
"""

import itertools

import equinox as eqx
import jax
from jaxtyping import Array, Float

from ..base.labelled import Labels
from .linear import Linear
from .network import Network
from .rows import WithFeatures
from .value import Value, of_any_theta


def over_pairs(value: object, states: int | Labels, actions: int | Labels) -> Value:
    """`value` with one entry for each pair. `states` and `actions` are their numbers or labels.

    A `Network`, `Linear` or `Tabular` stays one, and so keeps its fast methods.
    """
    states, actions = (range(x) if isinstance(x, int) else x for x in (states, actions))
    pairs = len(states) * len(actions)
    if not isinstance(value, Value):
        raise TypeError(
            f"value must be Tabular, Linear, Formula or Network, not {type(value).__name__}. "
            f"Wrap a model as Network(model, features, actions={len(actions)})."
        )
    if isinstance(value, WithFeatures) and value.labelled:
        if value.actions is not None:
            value = value.for_states(states)
        elif value.state_count >= pairs:
            value = value.for_states(list(itertools.product(states, actions)))
    if value.actions is None and value.state_count == pairs:
        return value
    if (value.state_count, value.actions) != (len(states), len(actions)):
        raise ValueError(_mismatch(value, len(states), len(actions)))
    if isinstance(value, Network):
        return value._replaced(actions=None, state_count=pairs)
    if isinstance(value, Linear):
        return Linear(value.features.reshape(pairs, -1))
    return _Flattened(value=value, size=value.size, state_count=pairs, smoothness=value.smoothness)


class _Flattened(Value):
    """The rows of any action values, one after another."""

    value: Value
    size: int = eqx.field(static=True)
    state_count: int = eqx.field(static=True)
    smoothness: int = eqx.field(static=True)

    @of_any_theta
    def __call__(self, theta: Float[Array, "*batch m"]) -> Float[Array, "*batch n"]:
        return jax.lax.collapse(self.value(theta), 0, 2)


def _mismatch(value: Value, states: int, actions: int) -> str:
    needed = f"the MDP has {states} states and {actions} actions"
    if value.actions is not None:
        return (
            f"value gives action values for {value.state_count} states and {value.actions} "
            f"actions, but {needed}."
        )
    return (
        f"value gives {value.state_count} values, but {needed}, so it needs {states * actions}: "
        f"one for each pair, at the index s·{actions} + a. Use Tabular({states * actions}), a row "
        f"of features for each pair, or Network(model, features, actions={actions})."
    )
