"""Reading an experiment from a TOML file, a bundled name or a dictionary."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from .bundled import bundled_file, bundled_names
from .experiment import Experiment
from .schema import mistakes, suggestion
from .sweep import with_overrides
from .validation import check

MAX_BYTES = 2**20
# tomllib takes time and memory with the square of the number of parts in a dotted key.
_DEEP_KEY = re.compile(r"""(\.[ \t]*+([\w-]++|"([^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")

Source = Experiment | Mapping[str, object] | str | os.PathLike[str]


def read_experiment(source: Source, overrides: Mapping[str, object] | None = None) -> Experiment:
    """The checked experiment in a TOML file, a bundled name, or a dictionary of the same tables.

    Files and modules that it names are looked for beside its file, or else in the current folder.
    `overrides` gives new values by their dotted keys, as in `{"times.horizon": 50}`.
    """
    if isinstance(source, Experiment) and not overrides:
        check(source)
        return source
    if isinstance(source, Experiment):
        name, home, data = "The experiment", source.home, source.tables()
    elif isinstance(source, Mapping):
        name, home = "The experiment", Path.cwd()
        data = to_jsonable_python(dict(source), fallback=_plain)
    else:
        name = os.fspath(source)
        path = bundled_file(name) if name in bundled_names() else Path(name)
        data, home = _parsed(path), path.absolute().parent
    changes = to_jsonable_python(dict(overrides or {}), fallback=_plain)
    try:
        data = with_overrides(data, changes)
        check(experiment := Experiment.model_validate(data, context=home))
    except ValidationError as error:
        raise ValueError(f"{name} is not valid:\n  {mistakes(error, data)}") from None
    except ValueError as error:
        raise ValueError(f"{name} is not valid:\n  {error}") from None
    return experiment


def _plain(value: object) -> object:
    """An array or a NumPy scalar as Python's lists and numbers."""
    if (tolist := getattr(value, "tolist", None)) is None:
        raise TypeError(
            f"An experiment holds numbers, text, lists and tables, not {value!r}. Name a function "
            'as "module:function".'
        )
    return tolist()


def _parsed(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is neither a file nor a bundled experiment. "
            + suggestion(path.stem, bundled_names())
        )
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(
            f"{path} has {size:,} bytes, and an experiment file may have {MAX_BYTES:,}. Keep a "
            'large chain in a file of its own, with kind = "matrix".'
        )
    try:
        if _DEEP_KEY.search(text := path.read_text("utf-8-sig")):
            raise ValueError("a dotted key has more than 32 parts")
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {str(error)[:300]}") from None
