"""`jaxtd inspect`: say what the chain in a file is, and how far from reversible."""

import argparse
import re
from pathlib import Path
from typing import Any

from .startup import start_jax


def _column_or_flag(text: str) -> str | bool:
    return {"true": True, "false": False}.get(text.lower(), text)


_Options = dict[str, dict[str, Any]]  # `add_argument` takes keywords of many types.

# The keywords of `read_matrix` and `read_log`, with the argparse settings of each.
_SHARED: _Options = {
    "discount": {"type": float, "help": "γ, which h depends on (default: 0.9)"},
    "terminal": {"action": "append", "metavar": "STATE", "help": "ends an episode; repeatable"},
    "sheet": {"help": "a sheet of an xlsx file, or an array of an npz file"},
    "separator": {"help": "the mark between cells, if the file is ambiguous"},
    "decimal": {"help": "the mark before decimals, if the file is ambiguous"},
    "encoding": {"help": "the encoding of a text file (default: UTF-8)"},
}
_MATRIX: _Options = {
    "rewards": {"metavar": "COLUMN", "help": "a column that holds rewards"},
    "states": {"nargs": "+", "metavar": "LABEL", "help": "labels, for a file that has none"},
    "transposed": {
        "action": argparse.BooleanOptionalAction,
        "help": "each column holds the transitions out of a state",
    },
    "counts": {"action": "store_true", "help": "the entries are counts"},
}
_LOG: _Options = {
    "state": {"metavar": "COLUMN", "help": "the column of states"},
    "next_state": {"metavar": "COLUMN", "help": "with this, each row is one transition"},
    "reward": {"metavar": "COLUMN", "help": "the column of rewards"},
    "episode": {"metavar": "COLUMN", "help": "the column that tells sequences apart"},
    "done": {
        "metavar": "COLUMN",
        "type": _column_or_flag,
        "help": "the column that marks ends, or true or false for each episode's last row",
    },
    "truncated": {"metavar": "COLUMN", "help": "the column that marks truncated episodes"},
    "time": {
        "metavar": "COLUMN",
        "type": _column_or_flag,
        "help": "the column that orders the rows, or false to read from the top",
    },
    "missing": {"action": "extend", "nargs": "+", "metavar": "TEXT", "help": "how a gap is spelt"},
    "count": {"metavar": "COLUMN", "help": "how often each transition occurred"},
    "probability": {"metavar": "COLUMN", "help": "the probability of each transition"},
    "reward_on": {"choices": ("arriving", "leaving"), "help": "when a sequence's reward is paid"},
    "rare": {"type": int, "metavar": "N", "help": "name states left fewer times (default: 10)"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a CSV, TSV, xlsx, NumPy or Matrix Market file")
    groups = {"any file": _SHARED, "a transition matrix": _MATRIX, "a log (give --state)": _LOG}
    for title, keywords in groups.items():
        group = parser.add_argument_group(title)
        for keyword, settings in keywords.items():
            group.add_argument(_flag(keyword), default=argparse.SUPPRESS, **settings)


def execute(options: argparse.Namespace) -> int:
    shared, matrix, log = (
        {key: value for key, value in vars(options).items() if key in keywords}
        for keywords in (_SHARED, _MATRIX, _LOG)
    )
    if matrix and log:
        raise ValueError(
            f"{_flag(next(iter(matrix)))} is for a matrix and {_flag(next(iter(log)))} for a log: "
            "give only one kind."
        )
    if not Path(options.file).is_file():
        raise FileNotFoundError(f"There is no file {options.file}.")
    start_jax()
    from ..processes.description import describe
    from ..readers.read import read_log, read_matrix

    try:
        chain = (read_log if log else read_matrix)(options.file, **shared, **matrix, **log)
    except ValueError as error:
        raise ValueError(_for_the_command(str(error))) from error
    print(f"{options.file}: {describe(chain)}")
    return 0


def _for_the_command(message: str) -> str:
    """Add to a reader's error the command's options for the keywords that its last line names."""
    message = message.replace("use read_log", "give --state COLUMN")
    named = dict.fromkeys(re.findall(r"(\w+)=", message.rpartition("\n")[2]))
    options = [f"{key}= is {_flag(key)}" for key in named if key in _SHARED | _MATRIX | _LOG]
    return f"{message} Here {', '.join(options)}." if options else message


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
