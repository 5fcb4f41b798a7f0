"""Dynamic import of the `module:function` references in an experiment."""

import functools
import importlib
import importlib.util
import json
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from .experiment import Input
from .schema import Call, suggestion

UserFunction = Callable[..., Any]  # It is imported by name, so its types are unknown.

_PREFIX = "jaxtd_experiment_"
_CLOCK_SLACK = 2  # seconds, by which the times of files and processes may be off


def require_function(reference: str, home: Path) -> None:
    """Refuse a `reference` that is sure to fail, without running any of its code."""
    name, _, attribute = reference.partition(":")
    if (beside := home / f"{name}.py").is_file():
        source = beside.read_text("utf-8", errors="replace")
        if not re.search(rf"\b{attribute}\b|import \*", source):
            hint = suggestion(attribute, re.findall(r"(?m)^(?:def|class) (\w+)", source))
            raise ValueError(f"{beside} has no function {attribute!r}. {hint}")
        return
    with _searching(home):
        top = name.partition(".")[0]  # Looking for a submodule would run its package.
        if top not in sys.modules and not importlib.util.find_spec(top):
            raise ValueError(_lacking(reference, home))


def source_file(reference: str, home: Path) -> Path:
    """The file that defines the module of `reference`: the one in `home`, or an installed one."""
    name = reference.partition(":")[0]
    if (beside := home / f"{name}.py").is_file():
        return beside
    try:
        with _searching(home):
            spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        spec = None
    if spec is None or not spec.has_location:
        raise ImportError(_lacking(reference, home))
    return Path(str(spec.origin))


def bound(call: Call, module: Input, home: Path) -> UserFunction:
    """The function that `call` names, with its options filled in. This runs its `module`."""
    function = _resolve(call.function, module, home)
    return _with_options(function, json.dumps(call.options)) if call.options else function


def describe(error: BaseException) -> str:
    """An error as its type and message, with the line of the user's module that raised it."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_PREFIX)
    ]
    return f"{type(error).__name__}{''.join(places[-1:])}: {error}"


def _lacking(reference: str, home: Path) -> str:
    name = reference.partition(":")[0]
    return f"{reference!r} needs the file {home / name}.py, or an installed module {name}."


@functools.cache
def _with_options(function: UserFunction, options: str) -> UserFunction:
    """One object for each function and options, since JAX compiles again for a new one."""
    return functools.partial(function, **json.loads(options))


def _resolve(reference: str, source: Input, home: Path) -> UserFunction:
    (name, _, attribute), path = reference.partition(":"), source.path
    with _searching(home):
        module = _module(name, source, beside=path == home / f"{name}.py")
    if not callable(function := getattr(module, attribute, None)):
        others = [key for key in dir(module) if key[0] != "_" and callable(getattr(module, key))]
        raise ImportError(f"{path} has no function {attribute!r}. {suggestion(attribute, others)}")
    return function


@contextmanager
def _searching(home: Path) -> Iterator[None]:
    sys.path.insert(0, str(home))
    try:
        yield
    finally:
        sys.path.remove(str(home))


@functools.cache
def _module(name: str, source: Input, beside: bool) -> types.ModuleType:
    """Run each version of a file once.

    `import` would give the old code after an edit, or another folder's module of the same name.
    So it serves only for an installed module that has not changed since this process began.
    """
    path = source.path
    if not beside and (path.suffix != ".py" or _older_than_this_process(path)):
        return importlib.import_module(name)
    module = types.ModuleType(f"{_PREFIX}{abs(hash(source))}")
    module.__file__ = str(path)
    module.__package__ = name if path.stem == "__init__" else name.rpartition(".")[0]
    sys.modules[module.__name__] = module  # Dataclasses, so equinox modules, look themselves up.
    exec(compile(source.contents, path, "exec"), vars(module))
    return module


def _older_than_this_process(path: Path) -> bool:
    began = psutil.Process().create_time() - _CLOCK_SLACK
    return path.exists() and max(path.stat().st_mtime, path.stat().st_ctime) < began
