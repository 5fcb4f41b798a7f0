"""`jaxtd plot`: draw the figures of a folder of results again, without computing anything."""

import argparse
from pathlib import Path

from .options import assignments, showing_progress
from .startup import start_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="one that jaxtd run wrote")
    parser.add_argument("--out", metavar="DIR", help="where they go (default: FOLDER/figures)")
    parser.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="show this value of a swept key, and not its first; repeatable",
    )
    parser.add_argument(
        "--inputs",
        metavar="DIR",
        help="the folder with the experiment's data file and modules, which are then run",
    )


def execute(options: argparse.Namespace) -> int:
    at = assignments("--at", options.at)
    if not Path(options.folder).is_dir():
        raise FileNotFoundError(f"There is no folder {options.folder}.")
    start_jax()
    from ..experiments.figures import draw_figures

    with showing_progress(True):
        files = draw_figures(options.folder, options.out, at=at, inputs=options.inputs)
    print(*files, f"Drew {len(files):,} figures, each as PNG and PDF.", sep="\n")
    return 0
