"""The process that an experiment's `[process]` table describes."""

from pathlib import Path
from typing import Any

import gymnasium
from jaxtyping import PRNGKeyArray

from ..processes import chains
from ..processes.gym import from_gymnasium
from ..processes.mrp import MRP
from ..processes.process import Process
from ..processes.raw import RawProcess
from ..readers.read import read_log, read_matrix
from . import schema as s
from .user_code import bound

_DIRECT = {"ring": chains.ring, "random-walk": chains.random_walk, "chain": MRP, "raw": RawProcess}


def make_process(table: Any, home: Path, key: PRNGKeyArray) -> Process:
    """The process of `table`, whose files and modules are in `home`."""
    match table:
        case s.Gymnasium():
            with gymnasium.make(table.env, **table.arguments()["options"]) as env:
                return from_gymnasium(env, table.discount, table.policy)
        case s.Garnet():
            return chains.garnet(**table.arguments("seed"), key=key)
        case s.File():
            read = read_log if isinstance(table, s.LogFile) else read_matrix
            return read(home / table.path, **table.arguments("path"))
        case s.OwnProcess():
            process = bound(table, home)(**table.arguments("function", "options"))
            if not isinstance(process, Process):
                raise TypeError(
                    f"{table.function} must return an MRP or RawProcess, not "
                    f"{type(process).__name__}."
                )
            return process
    return _DIRECT[table.kind](**table.arguments())
