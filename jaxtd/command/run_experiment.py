"""`jaxtd run`: run an experiment, or carry on with one that was stopped."""

import argparse
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..experiments.bundled import bundled_names
from .startup import join_processes, start_jax
from .stopping import shutdown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", help=f"a TOML file, or one of: {', '.join(bundled_names())}")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument("--no-figures", action="store_true", help="draw nothing")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    group = parser.add_argument_group("several processes", "Give all three to each process.")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    group.add_argument("--processes", type=int, metavar="N", help="how many there are")
    group.add_argument("--process-id", type=int, metavar="I", help="from 0, which alone writes")


def execute(options: argparse.Namespace) -> int:
    from ..experiments.reading import read_experiment
    from ..experiments.sizes import require_memory_for

    experiment, several = read_experiment(options.experiment), _several_processes(options)
    require_memory_for(experiment)
    start_jax()
    if several:
        # JAX aborts a process whose coordinator has gone, so process 0 is the last to exit.
        shutdown.seconds = 0 if options.process_id else 0.5
        join_processes(options.coordinator, options.processes, options.process_id)
    from ..experiments.runner import resuming_note, run_experiment

    shutdown.note = "" if options.process_id else resuming_note(options.out)
    with _showing_progress(not (options.quiet or options.process_id)):
        results = run_experiment(
            experiment,
            options.out,
            figures=not options.no_figures,
            keep_going=not options.debug,
            progress=False if options.quiet else None,
        )
    if results is None:
        return 0
    print(results)
    print(f"Saved in {options.out}")
    if failed := len(results.failures):
        raise RuntimeError(
            f"{failed:,} of {experiment.piece_count():,} pieces failed. The same command tries "
            "them again, and --debug shows where."
        )
    return 0


def _several_processes(options: argparse.Namespace) -> bool:
    given = [x is not None for x in (options.coordinator, options.processes, options.process_id)]
    if any(given) and not all(given):
        raise ValueError("Give --coordinator, --processes and --process-id together.")
    if any(given) and not re.fullmatch(r".+:\d+", options.coordinator):
        raise ValueError(f"--coordinator must be HOST:PORT, not {options.coordinator!r}.")
    return any(given)


@contextmanager
def _showing_progress(show: bool) -> Iterator[None]:
    """Print a line as each piece begins, above the bars."""
    from tqdm.contrib.logging import logging_redirect_tqdm

    log = logging.getLogger("jaxtd")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO if show else logging.WARNING)
    try:
        with logging_redirect_tqdm([log]):
            yield
    finally:
        log.handlers, log.propagate = [], True
        log.setLevel(logging.NOTSET)
