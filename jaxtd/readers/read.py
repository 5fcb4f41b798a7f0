"""`read_matrix` and `read_log`: a file in, an `MRP` out, and a warning for each liberty taken."""

import os
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from ..base import checks
from ..processes import inputs
from ..processes.mrp import MRP
from ..processes.splitting import DENSE_SIZE
from .arrays import read_array
from .chain import Chain, probabilities
from .labels import shown, tidy
from .layout import matrix_in
from .limits import ARRAYS
from .log import moves_in
from .table import read_table


class ReadingNote(UserWarning):
    """Something that a reader changed, ignored or had to assume, or thin evidence in a log."""


def read_matrix(
    path: str | os.PathLike[str],
    rewards: Any = 0.0,
    discount: float = 0.9,
    *,
    terminal: Any = None,
    start: Any = None,
    states: Any = None,
    transposed: bool | None = None,
    counts: bool = False,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> MRP:
    """The chain whose transition matrix is in a CSV, TSV, xlsx, NumPy or Matrix Market file.

    Rows may hold percentages or be rounded for print. They are rescaled, with a `ReadingNote`.

    Args:
        rewards: one number, [n] or [n, n] in the order of the file's rows, a dict, Series or
            DataFrame by label, or the name of a column in the file.
        discount, terminal, start: as in `MRP`. `start` may also be a dict by label.
        states: labels for a file that has none, or only numbers.
        transposed: whether each column holds the moves out of a state. By default rows do, and a
            file that looks transposed is refused.
        counts: whether the entries are counts, whose rows may have any sum.
        sheet: the name of a sheet in an xlsx file, or of an array in an npz file.
        separator, decimal: the marks between cells and before decimals, if the file is ambiguous.
        encoding: that of a text file.
    """
    with _reading(path, discount) as notes:
        column = rewards if isinstance(rewards, str) else None
        if Path(path).suffix.lower() in ARRAYS:
            if column is not None:
                raise ValueError(f"rewards={column!r} names a column, but this is no table.")
            chain = read_array(Path(path), notes, sheet)
        else:
            table = read_table(Path(path), notes, sheet, separator, encoding, spaces=True)
            ends = _names(terminal)
            chain = matrix_in(
                table, notes, terminal=ends, reward=column, decimal=decimal, counts=counts
            )
        if states is not None:
            named = inputs.check_labels(states, len(chain.states))
            if isinstance(chain.states[0], str) and list(named) != list(chain.states):
                raise ValueError(f"it labels its states {shown(chain.states)}: leave states out.")
            chain.states = named
        if transposed:
            chain.matrix = chain.matrix.T
        if column is None:
            chain.rewards = _by_label("rewards", rewards, chain.states)
        return _process(chain, discount, terminal, start, notes, counts, transposed is None)


def read_log(
    path: str | os.PathLike[str],
    state: str = "state",
    discount: float = 0.9,
    *,
    next_state: str | None = None,
    reward: str | None = None,
    episode: str | None = None,
    count: str | None = None,
    probability: str | None = None,
    reward_on: str | None = None,
    terminal: Any = None,
    start: Any = None,
    rare: int = 10,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> MRP:
    """The maximum-likelihood chain of a CSV, TSV or xlsx log, with its states in sorted order.

    A `ReadingNote` names the states seen too rarely, and those never left, which become terminal.

    Args:
        state: the column of states. Alone, it is a sequence read from the top.
        next_state: with this column, each row is one move.
        reward: the column of rewards, which are averaged for each move. Without it they are 0.
        episode: the column that tells sequences apart. It does not make their ends terminal.
        count, probability: a column of weights for the moves, beside `next_state`.
        reward_on: whether in a sequence a reward is paid on `"arriving"` at its row's state, as is
            assumed, or on `"leaving"` it.
        rare: a state with fewer moves out than this is reported.
        discount, terminal, start, sheet, separator, decimal, encoding: as in `read_matrix`.
    """
    given = {"state": state, "next_state": next_state, "reward": reward, "episode": episode}
    given |= {"count": count, "probability": probability}
    names = {option: str(name) for option, name in given.items() if name is not None}
    weighted = names.keys() & {"count", "probability"}
    if len(weighted) > (next_state is not None):
        raise ValueError("Give count or probability, not both, and only together with next_state.")
    if reward_on not in (None, "arriving", "leaving"):
        raise ValueError(f'reward_on must be "arriving" or "leaving", not {reward_on!r}.')
    rare = checks.count("rare", rare, 0)
    with _reading(path, discount) as notes:
        table = read_table(Path(path), notes, sheet, separator, encoding)
        ends = _names(terminal)
        chain = moves_in(
            table, notes, names, terminal=ends, reward_on=reward_on, rare=rare, decimal=decimal
        )
        if len(chain.states) <= DENSE_SIZE:
            chain.matrix = chain.matrix.toarray()
        return _process(chain, discount, terminal, start, notes, probability is None, False)


@contextmanager
def _reading(path: str | os.PathLike[str], discount: float) -> Iterator[list[str]]:
    """Name the file in each error, and warn of the notes once reading has succeeded."""
    checks.require_float64()
    inputs.fraction("discount", discount)
    notes: list[str] = []
    try:
        yield notes
    except ValueError as error:
        advice = ". Save it as UTF-8, or pass encoding=." * isinstance(error, UnicodeError)
        before = "".join(f"\nBefore that, the reader noted: {note}" for note in notes)
        raise ValueError(f"{path}: {error}{advice}{before}") from None
    for note in notes:
        warnings.warn(f"{path}: {note}", ReadingNote, stacklevel=4)


def _process(
    chain: Chain,
    discount: float,
    terminal: Any,
    start: Any,
    notes: list[str],
    counts: bool,
    may_be_transposed: bool,
) -> MRP:
    ended = inputs.terminal_mask(chain.terminal, chain.states)
    if terminal is not None:
        own = {str(label): label for label in chain.states}
        named = [own.get(n, n) if isinstance(n, str) else n for n in _names(terminal)]
        ended |= inputs.terminal_mask(named, chain.states)
    matrix = probabilities(chain, ended, notes, counts, may_be_transposed)
    rewards = np.zeros(ended.size) if chain.rewards is None else chain.rewards
    if start is not None:
        start = _by_label("start", start, chain.states, absent=0.0)
    labels = None if isinstance(chain.states, range) else chain.states
    return MRP(matrix, rewards, discount, ended, start, labels)


def _names(terminal: Any) -> list[Any]:
    names = [] if terminal is None else inputs.as_list(terminal)
    return [tidy(name) if isinstance(name, str) else name for name in names]


def _by_label(name: str, value: Any, states: Sequence[Hashable], absent: Any = None) -> Any:
    """`value` in the order of `states`. Labelled data is never taken by position."""
    if isinstance(value, pd.DataFrame):
        columns = {label: _by_label(name, column, states) for label, column in value.items()}
        return np.transpose(_by_label(name, columns, states))
    if not isinstance(value, Mapping | pd.Series):
        lone = not scipy.sparse.issparse(value) and np.ndim(value) == 0
        return np.full(len(states), value) if lone else value
    given = {tidy(str(label)): entry for label, entry in value.items()}
    if unknown := given.keys() - set(map(str, states)):
        raise ValueError(
            f"{name} names {shown(sorted(unknown))}, but the states are {shown(states)}."
        )
    if absent is None and (lacking := [state for state in states if str(state) not in given]):
        raise ValueError(f"{name} has nothing for the states {shown(lacking)}: give each a value.")
    return [given.get(str(state), absent) for state in states]
