"""Choosing a subcommand, and turning whatever goes wrong into one message and an exit code."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from . import stopping


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code.

    Without `arguments` it is the process's own program, which a signal ends at once.
    """
    if arguments is None:
        stopping.stop_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A log in a legacy encoding has no θ.
    options = _parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return options.action(options)
        except KeyboardInterrupt as interrupt:
            _say("interrupted.", interrupt)
            return stopping.INTERRUPTED
        except Exception as error:
            if options.debug:
                raise
            _say(f"error: {str(error) or type(error).__name__}", error)
            if arguments is None and isinstance(error, ConnectionError):
                stopping.leave(1)
            return 1


def _parser() -> argparse.ArgumentParser:
    import importlib.metadata  # These come late, so that signals are handled from the start.

    from . import init_experiment as init
    from . import inspect_file as inspect
    from . import reproduce_papers as reproduce
    from . import run_experiment as run

    parser = argparse.ArgumentParser(
        prog="jaxtd",
        description="Study temporal-difference learning as a transformed gradient flow.",
        epilog="Start with: jaxtd run frozen-lake --out results",
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("jaxtd"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    modules = {"run": run, "init": init, "inspect": inspect, "reproduce": reproduce}
    for name, module in modules.items():
        summary = str(module.__doc__).partition(": ")[2]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.add_argument(
            "--debug", action="store_true", help="stop at the first error, with its traceback"
        )
        command.set_defaults(action=module.execute)
    return parser


def _say(message: str, cause: BaseException) -> None:
    print(f"jaxtd: {message}", *getattr(cause, "__notes__", ()), sep="\n", file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"jaxtd: note: {message}", file=sys.stderr)
