"""`jaxtd reproduce`: check each result of the two papers by a computation."""

import argparse
from collections import Counter

from .startup import start_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the folder for the table and the figures"
    )


def execute(options: argparse.Namespace) -> int:
    start_jax()
    from ..theorems.checks.catalogue import CHECKS, reproduce

    verdicts: Counter[str] = Counter()
    for row in reproduce(CHECKS, options.out, keep_going=not options.debug):
        print(row, flush=True)
        verdicts[row.verdict] += 1
    print(
        f"\n{verdicts.total()} results: {verdicts['agrees']} agree, {verdicts['erratum']} are "
        f"listed errata, {verdicts['DISAGREES']} disagree. Saved in {options.out}"
    )
    return int(verdicts["DISAGREES"] > 0)
