"""Collective communication, which keeps the processes of a `jax.distributed` run in step.

A solve spans every device, so all processes make the same calls in the same order. They must all
hear of a failure that only one of them met, and any number that decides what is called next must
come from one of them. With one process, nothing here costs anything.
"""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.collectives import all_gather, broadcast

_T = TypeVar("_T")
_FAILED, _KNOWN = "failing", "known_to_all_processes"


class ProcessLost(ConnectionError):
    """Another process no longer answers, so no further work can be shared."""


def is_writer() -> bool:
    """Whether this is process 0, which alone touches a results folder."""
    return jax.process_index() == 0


def gather(value: _T, purpose: str) -> list[_T]:
    """Each process's `value`, which JSON must be able to hold.

    It raises in all of them if one has failed instead of coming here, or came for another
    `purpose`. So a call of this before other shared work keeps that work from hanging.
    """
    if jax.process_count() == 1:
        return [value]
    purposes, values = zip(*_messages(purpose, value), strict=True)
    if _FAILED in purposes:
        index = purposes.index(_FAILED)
        raise _known_to_all(RuntimeError(f"Process {index} stopped: {values[index]}"))
    if len(set(purposes)) > 1:
        doing = ", ".join(f"process {i} is {what}" for i, what in enumerate(purposes))
        raise _known_to_all(RuntimeError(f"Every process must make the same calls, but {doing}."))
    return list(values)


def agreed(tree: _T) -> _T:
    """`tree` with the arrays and numbers that process 0 has in it, whatever their shapes."""
    if jax.process_count() == 1:
        return tree
    leaves, structure = jax.tree.flatten(tree)
    places = [i for i, leaf in enumerate(leaves) if _is_numeric(leaf)]
    packed = io.BytesIO()
    np.savez(packed, *(leaves[i] for i in places))
    sizes = gather(len(packed.getvalue()), f"sharing {len(places)} arrays")
    own = np.frombuffer(packed.getvalue(), np.uint8)
    sent = _exchanged(broadcast, own if is_writer() else np.zeros(sizes[0], np.uint8))
    with np.load(io.BytesIO(sent.astype(np.uint8).tobytes())) as arrays:
        for i, name in zip(places, arrays, strict=True):
            leaves[i] = _like(leaves[i], arrays[name])
    return jax.tree.unflatten(structure, leaves)


@contextmanager
def together() -> Iterator[None]:
    """A block that raises in every process if it does in any."""
    try:
        yield
    except Exception as error:
        alone = jax.process_count() == 1 or isinstance(error, ProcessLost)
        if not (alone or _KNOWN in vars(error)):
            _messages(_FAILED, str(_known_to_all(error)) or type(error).__name__)
        raise
    gather(None, "ending a task")


def by_writer(action: Callable[..., _T], *arguments: object) -> _T:
    """`action(*arguments)` in the writer alone. Every process gets its result, or its failure."""
    with together():
        result = action(*arguments) if is_writer() else None
    return cast(_T, gather(result, "hearing from process 0")[0])


def _messages(purpose: str, value: _T) -> list[tuple[str, _T]]:
    text = json.dumps([purpose, value]).encode()
    longest = int(np.max(_exchanged(all_gather, np.array(len(text), np.int32))))
    rows = _exchanged(all_gather, np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


def _known_to_all(error: Exception) -> Exception:
    """`error`, marked so that no enclosing `together` tells the others of it again."""
    vars(error)[_KNOWN] = True
    return error


def _exchanged(collective: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    try:
        return collective(array)
    except (RuntimeError, ValueError) as error:  # XLA's failures arrive as either.
        raise ProcessLost(f"Another process has stopped, or can't be reached: {error}") from error


def _is_numeric(leaf: object) -> bool:
    if isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return any(jnp.issubdtype(leaf.dtype, kind) for kind in (np.number, np.bool_))
    return isinstance(leaf, int | float)


def _like(leaf: object, array: np.ndarray) -> object:
    """`array` as the same kind of object as `leaf`."""
    if isinstance(leaf, jax.Array):
        return jax.device_put(array)
    if isinstance(leaf, np.ndarray):
        return array
    return array[()] if isinstance(leaf, np.generic) else array.item()
