"""The command's entry point, which parses arguments and turns errors into exit codes."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence

from . import stopping


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code.

    Without `arguments` it reads `sys.argv`, and SIGINT or SIGTERM then ends the process at once.
    """
    if arguments is None:
        stopping.stop_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # Legacy encodings can't print θ.
    options = _parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return options.action(options)
        except KeyboardInterrupt as interrupt:
            _print_error("interrupted.", interrupt)
            return stopping.INTERRUPTED
        except Exception as error:
            if options.debug:
                raise
            _print_error(f"error: {str(error) or type(error).__name__}", error)
            if arguments is None and isinstance(error, ConnectionError):
                stopping.exit_now(1)
            return 1


def _parser() -> argparse.ArgumentParser:
    import importlib.metadata  # Imported here, so that signal handlers are installed first.

    from . import (
        check_gpu,
        init_experiment,
        inspect_file,
        plot_results,
        reproduce_papers,
        run_experiment,
    )

    parser = argparse.ArgumentParser(
        prog="jaxtd",
        description="Study temporal-difference learning as a transformed gradient flow.",
        epilog="Start with: jaxtd run frozen-lake --out results",
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("jaxtd"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    modules = {
        "run": run_experiment,
        "plot": plot_results,
        "init": init_experiment,
        "inspect": inspect_file,
        "reproduce": reproduce_papers,
        "gpu": check_gpu,
    }
    for name, module in modules.items():
        summary = str(module.__doc__).partition(": ")[2]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.add_argument(
            "--debug", action="store_true", help="stop at the first error, with its traceback"
        )
        command.set_defaults(action=module.execute)
    return parser


def _print_error(message: str, cause: BaseException) -> None:
    print(f"jaxtd: {message}", *getattr(cause, "__notes__", ()), sep="\n", file=sys.stderr)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"jaxtd: note: {message}", file=sys.stderr)
