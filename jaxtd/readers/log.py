"""A chain estimated from logged moves: P[s, t] is the share of the moves out of s that reach t."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from . import limits
from .chain import Chain
from .header import named_columns
from .labels import loose, shown, typed
from .numbers import numbers
from .sequences import note_ends, steps
from .table import Table

_MISSING = ("na", "n/a", "nan", "null", "none", "#n/a", "?", "-")


def moves_in(
    table: Table,
    notes: list[str],
    names: Mapping[str, str],
    *,
    terminal: Sequence[Hashable] = (),
    reward_on: str | None = None,
    rare: float = 10,
    decimal: str | None = None,
) -> Chain:
    """Total weight and mean reward of each move. `names` maps `read_log`'s options to columns."""
    body, columns, others = named_columns(table, notes, names)
    pairs = "next_state" in columns
    labelled = [columns[key] for key in ("state", "next_state") if key in columns]
    codes, states = _coded(labelled, limits.STATES)
    size = len(states)
    _note_doubtful(states, notes)
    if pairs:
        leaving = arriving = np.arange(len(body.cells))
    else:
        episodes = _coded([columns["episode"]])[0][:, 0] if "episode" in columns else None
        leaving, arriving = steps(body, episodes, others, notes)
    ends = {str(end) for end in terminal}
    ended = np.array([str(state) in ends for state in states])
    within = ~ended[codes[leaving, 0]]
    leaving, arriving = leaving[within], arriving[within]
    if not leaving.size:
        raise ValueError("it holds no move from one state to a next, other than out of terminal.")
    note_ends(others, leaving, arriving, ended[codes[:, -1]], notes)
    where = codes[leaving, 0], codes[arriving, -1]

    weights = np.ones(leaving.size)
    kind = "count" if "count" in columns else "probability"
    if kind in columns:
        column = columns[kind].part(leaving)
        weights = numbers(column, kind, decimal)[:, 0]
        if (weights < 0).any():
            raise ValueError(f"{column.first(weights < 0)}, but a {kind} can't be negative.")
    chain = Chain(csr_array((weights, where), shape=(size, size)), states)
    chain.matrix.eliminate_zeros()
    if "reward" in columns:
        if not pairs and reward_on is None:
            notes.append(
                "took each reward as paid on arriving at its row's state. Confirm that with "
                'reward_on="arriving", or pass reward_on="leaving".'
            )
        column = columns["reward"].part(leaving if reward_on == "leaving" else arriving)
        paid = numbers(column, "reward", decimal)[:, 0]
        totals = csr_array((weights * paid, where), shape=(size, size))
        chain.rewards = totals * chain.matrix.power(-1)
    _note_evidence(chain, ended, 0 if "probability" in columns else rare, notes)
    return chain


def _coded(columns: list[Table], most: int = limits.CELLS) -> tuple[np.ndarray, list[Hashable]]:
    """The number of each cell's label, [row, column], and the labels in sorted order."""
    for column in columns:
        if (column.cells == "").any():
            raise ValueError(
                f"{column.first(column.cells == '')}, but needs a label. Fill it in, or remove the "
                "row. A sequence can be split at a gap with episode=."
            )
    codes, texts = pd.factorize(np.hstack([column.cells for column in columns]).ravel())
    limits.require_at_most(len(texts), most, "states")
    merged, labels = pd.factorize(np.array(typed(texts), object), sort=True)
    return merged[codes].reshape(-1, len(columns)), labels.tolist()


def _note_doubtful(states: list[Hashable], notes: list[str]) -> None:
    alike = defaultdict(list)
    for state in states:
        alike[loose(str(state))].append(state)
    if twins := [state for group in alike.values() if len(group) > 1 for state in group]:
        notes.append(f"kept {shown(twins)} as different states, though they look alike.")
    if missing := [state for key in _MISSING for state in alike.get(key, [])]:
        notes.append(f"took {shown(missing)} as a state, and not as a missing value.")


def _note_evidence(chain: Chain, ended: np.ndarray, rare: float, notes: list[str]) -> None:
    """Say which rows of P rest on little or nothing. Those with nothing become terminal."""
    seen, states = chain.matrix.sum(axis=1), chain.states
    chain.terminal = [states[i] for i in np.flatnonzero((seen == 0) & ~ended).tolist()]
    if chain.terminal:
        notes.append(
            f"states never left, and so taken as terminal, with value 0: {shown(chain.terminal)}. "
            "If they do end episodes, name them in terminal=."
        )
    if (stuck := np.flatnonzero((seen > 0) & (chain.matrix.diagonal() == seen))).size:
        notes.append(
            "states never left for another, so absorbing, and terminal if they pay nothing: "
            f"{shown(states[i] for i in stuck.tolist())}."
        )
    if (few := np.flatnonzero((seen > 0) & (seen < rare))).size:
        few = few[np.argsort(seen[few], kind="stable")]
        notes.append(
            f"states seen too rarely for a good estimate, with fewer than {rare:g} moves out: "
            f"{shown(states[i] for i in few)}. The first has {seen[few[0]]:g}."
        )
