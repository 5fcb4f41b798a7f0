"""Trainable parameters: which of a model's arrays learn, and so make up θ."""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from .._jax.jaxprs import Traced, has_gradient

_HAIKU_AVERAGE = {"average", "counter", "hidden"}

Filter = PyTree[bool | Callable[[object], bool]] | type


def learning_leaves(model: PyTree, traced: Traced) -> list[bool]:
    """For each leaf, whether it has a gradient and is no running statistic or other state.

    `traced` is the jaxpr of one state's value, whose first inputs are the model's arrays.
    """
    reached = iter(has_gradient(traced))
    pairs = zip(jax.tree.leaves(model), _parameters(model), strict=True)
    return [eqx.is_array(x) and next(reached) and free for x, free in pairs]


def chosen_leaves(model: PyTree, trainable: Filter) -> list[bool]:
    """For each leaf, whether an equinox filter, or a class such as `nnx.Param`, selects it."""
    if isinstance(trainable, type):
        parts = _parts(model, lambda node: isinstance(node, trainable))
        return [isinstance(part, trainable) for part in parts for _ in jax.tree.leaves(part)]

    def spread(choice: object, part: PyTree) -> list[object]:
        return [choice(leaf) if callable(choice) else choice for leaf in jax.tree.leaves(part)]

    choices, structure = jax.tree.flatten(trainable)
    try:
        parts = structure.flatten_up_to(model)
    except (ValueError, TypeError) as error:
        raise ValueError(
            "trainable must be True, a function of one array, or a tree of those shaped like the "
            f"model, as for eqx.partition: {error}"
        ) from error
    chosen = list(itertools.chain.from_iterable(map(spread, choices, parts)))
    if wrong := [choice for choice in chosen if not isinstance(choice, bool | np.bool_)]:
        raise TypeError(f"trainable must give True or False for each array, not {wrong[0]!r}.")
    return list(map(bool, chosen))


def places(model: PyTree, learns: Sequence[bool]) -> tuple[int | None, ...]:
    """For each leaf, the number of the piece of θ that fills it, or None if it stays fixed.

    flax nnx ties weights by using one variable twice, and both uses get the same piece.
    """
    names = [
        (id(part) if _is_variable(part) else -number, index)
        for number, part in enumerate(_parts(model, _is_variable))
        for index in range(len(jax.tree.leaves(part)))
    ]
    pieces: dict[tuple[int, int], int] = {}
    return tuple(
        pieces.setdefault(name, len(pieces)) if chosen and eqx.is_inexact_array(leaf) else None
        for name, leaf, chosen in zip(names, jax.tree.leaves(model), learns, strict=True)
    )


def _parameters(tree: PyTree) -> Iterator[bool]:
    """For each leaf, False if the library that made it marks it as state."""
    for part in _parts(tree, lambda node: _is_state(node) or _has_collections(node)):
        if _has_collections(part):
            for path, _ in jax.tree.leaves_with_path(part):
                yield path[0] == jax.tree_util.DictKey("params")
        else:
            yield from (not _is_state(part) for _ in jax.tree.leaves(part))


def _has_collections(node: PyTree) -> bool:
    """Whether these are the variables of a flax linen module, such as params and batch_stats."""
    return (
        type(node).__name__ in ("dict", "FrozenDict")
        and "params" in node
        and all(isinstance(collection, Mapping) for collection in node.values())
    )


def _is_state(node: PyTree) -> bool:
    if _is_variable(node):
        return not isinstance(node, sys.modules["flax.nnx"].Param)
    if isinstance(node, Mapping):
        return set(node) == _HAIKU_AVERAGE
    return isinstance(node, eqx.nn.State | eqx.nn.StateIndex)


def _is_variable(node: PyTree) -> bool:
    nnx = sys.modules.get("flax.nnx")  # Whoever has such a model has imported it.
    return nnx is not None and isinstance(node, nnx.Variable)


def _parts(tree: PyTree, whole: Callable[[object], bool]) -> list[PyTree]:
    return jax.tree.leaves(tree, is_leaf=whole)
