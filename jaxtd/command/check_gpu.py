"""`jaxtd gpu`: check a GPU's results against the CPU's, and time it against diffrax."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ..base.files import replacing

WORKER = [sys.executable, "-m", "jaxtd.command.gpu_worker"]
_CHECKS_SHARE = 0.4  # of the time. The races share the rest, and whatever the checks leave.
_TRIAL_STARTS, _TRIAL_SCALE = 4, 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for gpu.md")
    parser.add_argument("--starts", type=int, metavar="N", help="in each race (default: 4096)")
    parser.add_argument(
        "--minutes", type=float, default=9.5, metavar="M", help="the time limit (default: 9.5)"
    )
    parser.add_argument(
        "--trial", action="store_true", help="tiny races, which also run without a GPU"
    )


def execute(options: argparse.Namespace) -> int:
    end = time.monotonic() + 60 * options.minutes
    count, scale = (_TRIAL_STARTS, _TRIAL_SCALE) if options.trial else (4096, 1.0)
    count = count if options.starts is None else options.starts
    if count < 1 or not 0 < options.minutes <= 24 * 60:
        raise ValueError("--starts must be at least 1, and --minutes above 0 and at most 1440.")
    # This process starts no backend, so that each worker in turn has all of the GPU's memory.
    from ..benchmark.records import Records, report
    from ..benchmark.workloads import RACES

    table = Path(options.out) / "gpu.md"
    with replacing(table) as temporary, tempfile.TemporaryDirectory() as folder:
        temporary.touch()  # A folder that can't be written should fail before the work.
        records, arguments = Records(Path(folder)), [folder, str(count), str(scale)]
        run_until(end, ["device"], arguments)
        if not (device := records.load("device", "found")):
            raise RuntimeError(f"JAX did not start ({records.why_missing('device', 'all')}).")
        if device["backend"] == "cpu" and not options.trial:
            raise RuntimeError(
                "JAX sees no GPU. Install jaxtd[cuda], or jaxtd[cuda12] for a driver before 580. "
                "--trial runs a small version on the CPU."
            )
        stages = [(["reference", "checks"], _CHECKS_SHARE)]
        stages += [([name], 1 / (len(RACES) - i)) for i, name in enumerate(RACES)]
        for tasks, share in stages:
            seconds = share * (end - time.monotonic())
            print(f"Running {tasks[-1]}, for at most {seconds:.0f} s", file=sys.stderr, flush=True)
            run_until(time.monotonic() + seconds, tasks, arguments)
        text, passed = report(records, count, scale)
        temporary.write_text(text, encoding="utf-8")
    print(f"{text}\nSaved in {table}")
    return int(not passed)


def run_until(end: float, tasks: Sequence[str], arguments: Sequence[str]) -> None:
    """Run a worker for each task at once, and stop those that have not ended at the time `end`."""
    with ExitStack() as stack:
        workers = []
        for task in tasks:
            environment = os.environ | ({"JAX_PLATFORMS": "cpu"} if task == "reference" else {})
            worker = subprocess.Popen(
                [*WORKER, task, *arguments], stdin=subprocess.PIPE, env=environment
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        with suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(max(end - time.monotonic(), 0))
