"""Experience replay: a user's own log of transitions, for `sample` to learn from."""

from types import ModuleType
from typing import TypeAlias, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from .._jax.tracing import on_device
from ..base.checks import is_traced, real_array
from ..base.labelled import is_pandas, label_key
from ..processes.inputs import listed
from ..processes.mrp import MRP
from .ends import ends_and_cuts, flag
from .sources import Rows

Column: TypeAlias = Array | np.ndarray

_GAP, _UNKNOWN = -1, -2
_GAPS = ("", "None", "nan", "<NA>")  # None and NaN, also after NumPy has made text of them


class Transitions(eqx.Module):
    """Logged transitions, in order, with one entry of each argument for each.

    States are given by the chain's labels, which are 0 to n − 1 by default. As in `read_log`, a
    transition ends its episode if it enters a terminal state, is marked in `terminated`, or is
    marked in `ends` (a done column) and not in `truncated`. Its next state is then not needed.
    Without these flags, it ends where the chain's own transition does.

    A transition out of a terminal state, or into or out of a gap (None or NaN), teaches nothing.
    After a truncation, or where the next one starts from another state, traces are cleared and
    n-step returns stop short.

    >>> log = Transitions(states=[0, 1], rewards=[0.0, 1.0], next_states=[1, 0])
    """

    states: Column
    rewards: Float[Array, " row"]
    next_states: Column
    ends: Bool[Column, " row"]
    cuts: Bool[Column, " row"]
    _flagged: bool = eqx.field(static=True, repr=False)

    def __init__(
        self,
        states: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        ends: ArrayLike | None = None,
        *,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
    ) -> None:
        flags = {"ends": ends, "terminated": terminated, "truncated": truncated}
        given = {"states": states, "rewards": rewards, "next_states": next_states}
        aligned = _aligned(given | {name: x for name, x in flags.items() if x is not None})
        self.rewards = real_array("rewards", aligned.pop("rewards"))
        columns = {name: (jnp if is_traced(x) else np).asarray(x) for name, x in aligned.items()}
        for name, column in columns.items():
            if column.ndim != 1 or not column.size or column.shape != self.rewards.shape:
                raise ValueError(
                    f"{name} has shape {column.shape} and rewards {self.rewards.shape}: each must "
                    "be a list with one entry for each transition, and not empty."
                )
        self.states, self.next_states = columns["states"], columns["next_states"]
        none = np.zeros(self.rewards.shape, bool)
        done, ended, cut = (_flags(name, columns.get(name, none)) for name in flags)
        if terminated is not None and truncated is None:
            cut = done  # Whatever is done and has not terminated was cut off.
        self.ends, self.cuts = ends_and_cuts(done, ended, cut)
        self._flagged = ends is not None or terminated is not None

    def __len__(self) -> int:
        return len(self.rewards)

    def rows(self, chain: MRP, traced: bool = False) -> Rows:
        """The log in the state numbers of `chain`, with its discount.

        `traced` says whether the log or the chain is.
        """
        numpy = cast(ModuleType, jnp if traced else np)
        state = _numbers("states", self.states, chain)
        target = _numbers("next_states", self.next_states, chain)
        if numpy is np:
            _require_known("states", self.states, state == _UNKNOWN, chain)
            _require_known(
                "next_states", self.next_states, (target == _UNKNOWN) & ~self.ends, chain
            )
        terminal = numpy.asarray(chain.terminal)
        ends, unclear = self.ends | ((target >= 0) & terminal[numpy.maximum(target, 0)]), False
        if not self._flagged:
            own, unclear = (x & ~self.cuts for x in _chain_ends(numpy, chain, state, target))
            ends |= own
        if numpy is np and np.any(unclear):
            raise ValueError(
                f"The chain sometimes ends on the transition of the log's row {np.argmax(unclear)} "
                "and sometimes goes on. Give the log's done column as ends."
            )
        # Tracing allows no refusal, so what would be refused ends its run as not finite.
        wrong = (state == _UNKNOWN) | ((target == _UNKNOWN) & ~ends) | unclear
        idle = (state < 0) | ((target < 0) & ~ends) | terminal[numpy.maximum(state, 0)]
        linked = numpy.append((state[1:] == target[:-1]) & ~idle[1:], False)
        linked &= ~(ends | self.cuts | idle)
        # An idle row's TD error is 0 + V(s) − V(s). Its ratio of 0 stops other rules too.
        ratio = None if numpy is np and not idle.any() else numpy.where(idle, 0.0, 1.0)
        rewards = numpy.where(wrong, np.nan, numpy.where(idle, 0, self.rewards))
        discount = numpy.where(idle, 1, numpy.where(ends, 0, chain.discount))
        state = numpy.maximum(state, 0).astype(np.uint32)
        target = numpy.where(idle | (target < 0), state, target).astype(np.uint32)
        return on_device(Rows(state, rewards, discount, target, linked, ratio))


def _aligned(columns: dict[str, ArrayLike]) -> dict[str, ArrayLike]:
    """With each Series in the order of the first. Shifted slices, as s[:-1] and s[1:], are so."""
    series = {name: column for name, column in columns.items() if is_pandas(column)}
    for name, column in series.items():
        first, own = next(iter(series.values())).index, column.index
        if own.equals(first) or (own.is_monotonic_increasing and first.is_monotonic_increasing):
            continue
        if not own.is_unique or len(own) != len(first) or (own.get_indexer(first) < 0).any():
            raise ValueError(
                f"{name} has another index than {next(iter(series))}, so their rows can't be "
                "matched. Give both the same index, or pass .to_numpy() to go by position."
            )
        columns[name] = column.reindex(first)
    return columns


def _flags(name: str, column: Column) -> Bool[Column, " row"]:
    if is_traced(column) or column.dtype == bool:
        return column != 0
    numeric = column.dtype.kind in "iuf"
    texts, codes = np.unique(column if numeric else column.astype(str), return_inverse=True)
    values = np.array([flag(str(text)) for text in texts])[codes]
    if np.isnan(values).any():
        row = np.isnan(values).argmax()
        raise ValueError(f"{name}[{row}] is {column.tolist()[row]!r}, but must be true or false.")
    return values == 1


def _numbers(name: str, column: Column, chain: MRP) -> Column:
    """The number of each state, or `_GAP` or `_UNKNOWN`."""
    labels = chain.states
    if is_traced(column):
        if labels != tuple(range(len(labels))):
            raise TypeError(
                f"The log's {name} are traced, so the chain's states can't have labels."
            )
        return jnp.where((column >= 0) & (column < len(labels)), column, _UNKNOWN).astype(int)
    index = {label: number for number, label in enumerate(labels)}
    entries = np.asarray(column).tolist()
    numbers = np.array([index.get(label, _UNKNOWN) for label in entries])
    if (others := np.flatnonzero(numbers == _UNKNOWN)).size:
        by_text = dict.fromkeys(_GAPS, _GAP) | {label_key(x): i for x, i in index.items()}
        numbers[others] = [by_text.get(label_key(entries[i]), _UNKNOWN) for i in others]
    return numbers


def _require_known(name: str, column: Column, unknown: Column, chain: MRP) -> None:
    if unknown.any():
        row, labels = int(unknown.argmax()), chain.states
        raise ValueError(
            f"The log's {name}[{row}] is {column.tolist()[row]!r}, which is not one of the "
            f"chain's states {listed(range(len(labels)), labels)}."
        )


def _chain_ends(
    numpy: ModuleType, chain: MRP, state: Column, target: Column
) -> tuple[Column, Column]:
    """The rows whose transition is always an end in the chain, and those where it may be one."""
    own, size = chain.moves, chain.moves.size
    source, reached, ends = map(numpy.asarray, (own.source, own.target, own.ends))
    possible = (numpy.asarray(own.probability) > 0) & ~numpy.asarray(chain.terminal)[reached]
    if numpy is np and not (possible & ends).any():
        return np.zeros(state.size, bool), np.zeros(state.size, bool)

    def among(keys: Column, chosen: Column, wanted: Column) -> Column:
        keys = numpy.sort(numpy.where(possible & chosen, keys, size**2))
        return numpy.append(keys, size**2)[numpy.searchsorted(keys, wanted)] == wanted

    pairs = source.astype(np.int64) * size + reached
    logged = numpy.where(target < 0, -1, state.astype(np.int64) * size + target)
    goes_on = among(pairs, ~ends, logged)
    # A chain read without the final observations does not know where its ends lead.
    ending = among(pairs, ends, logged) | (~goes_on & among(source, ends, state))
    return ending & ~goes_on, ending & goes_on
