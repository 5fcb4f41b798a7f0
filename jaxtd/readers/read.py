"""`read_matrix` and `read_log`, which make an `MRP` from a file and warn of what they assumed."""

import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..base import checks
from ..base.labelled import shown
from ..processes import inputs
from ..processes.mrp import MRP
from .arrays import read_array
from .labels import named_terminal, terminal_names
from .layout import matrix_in
from .limits import ARRAYS
from .table import read_table
from .transition_log import LogOptions, chain_in
from .transition_matrix import probabilities

# Numbers in the order of the states, or by their labels.
ByState = ArrayLike | Mapping[str, float] | Mapping[int, float] | Mapping[Hashable, float]


class ReadingNote(UserWarning):
    """Something that a reader changed, ignored or had to assume, or too few data in a log."""


def read_matrix(
    path: str | os.PathLike[str],
    rewards: ByState | str = 0.0,
    discount: float = 0.9,
    *,
    terminal: Hashable | Iterable[Hashable] | None = None,
    start: ByState | None = None,
    states: Iterable[Hashable] | None = None,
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
            DataFrame by label, or the name of a column in the file. `rewards[s, t]` is the reward
            for the transition from s to t, even if the file is transposed.
        discount, terminal, start: as in `MRP`.
        states: labels for a file that has none, or only numbers.
        transposed: whether each column holds the transitions out of a state. By default rows do,
            and a file that looks transposed is refused.
        counts: whether the entries are counts, whose rows may have any sum.
        sheet: the name of a sheet in an xlsx file, or of an array in an npz file.
        separator, decimal: the marks between cells and before decimals, if the file is ambiguous.
        encoding: the encoding of a text file.
    """
    with _reading(path, discount) as notes:
        column = rewards if isinstance(rewards, str) else None
        if Path(path).suffix.lower() in ARRAYS:
            if column is not None:
                raise ValueError(f"rewards={column!r} names a column, but this is no table.")
            chain = read_array(Path(path), notes, sheet)
        else:
            table = read_table(Path(path), notes, sheet, separator, encoding, spaces=True)
            ends = terminal_names(terminal)
            chain = matrix_in(
                table, notes, terminal=ends, reward=column, decimal=decimal, counts=counts
            )
        if states is not None:
            named = inputs.check_labels(states, len(chain.states))
            if isinstance(chain.states[0], str) and list(named) != list(chain.states):
                raise ValueError(f"it labels its states {shown(chain.states)}: leave states out.")
            chain.states = named
        if chain.transposed is not None and transposed not in (None, chain.transposed):
            side = "columns" if chain.transposed else "rows"
            raise ValueError(f"its labels say that its {side} are left: leave transposed out.")
        transposed = chain.transposed if transposed is None else transposed
        if transposed:
            chain.matrix = chain.matrix.T
        ended = named_terminal(terminal, chain.states)
        matrix = probabilities(chain, ended, notes, counts, transposed is None)
        rewards = _rewards(rewards, ended.size) if chain.rewards is None else chain.rewards
        labels = None if isinstance(chain.states, range) else chain.states
        return MRP(matrix, rewards, discount, ended, start, labels)


def read_log(
    path: str | os.PathLike[str],
    state: str = "state",
    discount: float = 0.9,
    *,
    next_state: str | None = None,
    reward: str | None = None,
    episode: str | None = None,
    done: str | bool | None = None,
    truncated: str | None = None,
    time: str | Literal[False] | None = None,
    missing: Iterable[str | float] | str | None = None,
    count: str | None = None,
    probability: str | None = None,
    reward_on: Literal["arriving", "leaving"] | None = None,
    terminal: Hashable | Iterable[Hashable] | None = None,
    start: ByState | None = None,
    rare: int = 10,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> MRP:
    """The maximum-likelihood chain of a CSV, TSV or xlsx log, with its states in sorted order.

    A done row ends its episode: its reward counts, and nothing is bootstrapped through it. A
    truncated row is no end. Episodes restart where those of the log start.

    Args:
        state: the column of states. Alone, it is a sequence, in which each row leads to the next.
        next_state: with this column, each row is one transition. A column named next_state is used
            by default if it differs from the states that follow.
        reward: the column of rewards, which are averaged by transition. Without it they are 0.
        episode: the column that tells sequences apart. One named episode is used by default.
        done: the column that is true where an episode ends. Names such as done, dones, terminals
            and terminated are found without it. `True` makes an end of each episode's last row,
            and `False` says that no row is one.
        truncated: the column that is true where an episode was truncated, if it is not named like
            truncated or timeouts.
        time: the column that orders the rows of each episode. Without it, a sequence whose times
            fall is refused. `False` reads from the top regardless.
        missing: the spellings of a gap, besides a blank state. Transitions into and out of a gap
            are not counted.
        count, probability: a column of weights for the transitions, beside `next_state`.
        reward_on: whether in a sequence a reward is paid on `"arriving"` at its row's state or on
            `"leaving"` it. The default is leaving in a log with done flags, and else arriving.
        start: where episodes restart, in place of where the log's do.
        rare: a state with fewer transitions out than this is reported.
        discount, terminal, sheet, separator, decimal, encoding: as in `read_matrix`.
    """
    if time is True:
        raise ValueError("time must name a column, or be False to read the rows from the top.")
    given = {"state": state, "next_state": next_state, "reward": reward, "episode": episode}
    given |= {"count": count, "probability": probability}
    given |= {"done": done, "truncated": truncated, "time": time}
    names = {key: str(name) for key, name in given.items() if not isinstance(name, bool | None)}
    weighted = names.keys() & {"count", "probability"}
    if len(weighted) > (next_state is not None):
        raise ValueError("Give count or probability, not both, and only together with next_state.")
    if reward_on not in (None, "arriving", "leaving"):
        raise ValueError(f'reward_on must be "arriving" or "leaving", not {reward_on!r}.')
    options = LogOptions(
        names,
        done=done if isinstance(done, bool) else None,
        from_the_top=time is False,
        missing={str(gap) for gap in inputs.as_list(() if missing is None else missing)},
        terminal=terminal,
        reward_on=reward_on,
        rare=checks.count("rare", rare, 0),
        decimal=decimal,
    )
    with _reading(path, discount) as notes:
        log = chain_in(read_table(Path(path), notes, sheet, separator, encoding), notes, options)
        start = log.start if start is None else start
        return MRP(log.moves, log.rewards, discount, log.terminal, start, log.states)


@contextmanager
def _reading(path: str | os.PathLike[str], discount: float) -> Iterator[list[str]]:
    """Name the file in each error, and warn of the notes once reading has succeeded."""
    checks.require_float64()
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must name a file, and is a {type(path).__name__}. Save a table first, as with "
            "to_csv, or pass a transition matrix to MRP."
        )
    inputs.fraction("discount", discount)
    notes: list[str] = []
    try:
        yield notes
    except ValueError as error:
        advice = ". Save it as UTF-8, or pass encoding=." * isinstance(error, UnicodeError)
        lines = [*(f"noted first: {note}" for note in notes), f"{error}{advice}"]
        raise ValueError("\n".join(f"{path}: {line}" for line in lines)) from None
    for note in notes:
        warnings.warn(f"{path}: {note}", ReadingNote, stacklevel=4)


def _rewards(rewards: ByState, size: int) -> ByState:
    """One number stands for the same reward in every state."""
    lone = np.isscalar(rewards) or getattr(rewards, "shape", None) == ()
    return np.full(size, rewards) if lone else rewards
