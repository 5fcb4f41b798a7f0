"""`jaxtd run`: run an experiment, or resume or extend one."""

import argparse
import re

from ..experiments.bundled import bundled_names
from .options import assignments, showing_progress
from .startup import join_processes, start_jax
from .stopping import shutdown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", help=f"a TOML file, or one of: {', '.join(bundled_names())}")
    parser.add_argument("--out", metavar="DIR", help="the folder for the results")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a key of the file, as in times.horizon=50 or 'sweep.seed=[0,1]'; repeatable",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="list the pieces, which are done, and the size of the result; write nothing",
    )
    parser.set_defaults(usage_error=parser.error)
    parser.add_argument("--no-figures", action="store_true", help="draw nothing")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    group = parser.add_argument_group("several processes", "Give all three to each process.")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    group.add_argument("--processes", type=int, metavar="N", help="how many there are")
    group.add_argument("--process-id", type=int, metavar="I", help="from 0, which alone writes")


def execute(options: argparse.Namespace) -> int:
    from ..experiments.reading import read_experiment
    from ..experiments.sizes import require_memory_for

    if not (options.out or options.dry_run):
        options.usage_error("the following arguments are required: --out")
    experiment = read_experiment(options.experiment, assignments("--set", options.set))
    if options.dry_run:
        start_jax()
        from ..experiments.planning import plan_experiment

        print(plan_experiment(experiment, options.out))
        return 0
    out, several = str(options.out), _several_processes(options)
    require_memory_for(experiment)
    start_jax()
    if several:
        # JAX aborts a process whose coordinator has gone, so process 0 is the last to exit.
        shutdown.seconds = 0 if options.process_id else 0.5
        join_processes(options.coordinator, options.processes, options.process_id)
    from ..experiments.runner import resuming_note, run_experiment

    shutdown.note = "" if options.process_id else resuming_note(out)
    with showing_progress(not (options.quiet or options.process_id)):
        results = run_experiment(
            experiment,
            out,
            figures=not options.no_figures,
            keep_going=not options.debug,
            progress=False if options.quiet else None,
        )
    if results is None:
        return 0
    print(results)
    print(f"Saved in {out}")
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
