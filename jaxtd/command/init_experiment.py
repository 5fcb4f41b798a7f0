"""`jaxtd init`: write a commented experiment file, to edit."""

import argparse
import shlex
from pathlib import Path

from ..experiments.bundled import bundled_file, bundled_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        default="frozen-lake",
        help=f"the experiment to copy: {', '.join(bundled_names())} (default: %(default)s)",
    )
    parser.add_argument("--out", metavar="FILE", help="the file to write (default: NAME.toml)")


def execute(options: argparse.Namespace) -> int:
    if options.name not in bundled_names():
        from ..experiments.schema import suggestion

        raise ValueError(
            f"{options.name!r} is not a bundled experiment. "
            f"{suggestion(options.name, bundled_names())} To name the file, use --out."
        )
    path = Path(options.out or f"{options.name}.toml")
    try:
        with path.open("xb") as file:
            file.write(bundled_file(options.name).read_bytes())
    except FileExistsError:
        raise FileExistsError(f"{path} exists already. Choose another name with --out.") from None
    print(f"Wrote {path}. Edit it, then: jaxtd run {shlex.quote(str(path))} --out results")
    return 0
