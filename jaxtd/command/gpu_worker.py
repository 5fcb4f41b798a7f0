"""One task of `jaxtd gpu`, in a process of its own, which can be stopped at a time limit.

Its arguments are the task, a folder, the number of starts and a factor for the horizons. It saves
each result in the folder as soon as it has it.
"""

import os
import sys
import threading
from pathlib import Path

import jax
import numpy as np

from ..benchmark.agreement import checks
from ..benchmark.race import own_timings, peer_timings
from ..benchmark.records import Records
from ..benchmark.workloads import RACES, saved_times
from ..rules.td import TD
from ..simulation.simulate import simulate
from .startup import start_jax

_JUDGED = 4  # starts, whose true paths the CPU finds


def work(task: str, records: Records, count: int, scale: float) -> None:
    """Do the task `"device"`, `"reference"` or `"checks"`, or the race of that name."""

    def problem(name: str) -> tuple[TD, np.ndarray, np.ndarray]:
        make, horizon = RACES[name]
        td, starts = make(0, count)
        return td, np.asarray(starts), saved_times(scale * horizon)

    if task == "device":
        kind = f"{jax.device_count()} × {jax.devices()[0].device_kind}, with jax {jax.__version__}"
        records.save(task, "found", backend=jax.default_backend(), kind=kind)
    elif task in RACES:
        jax.config.update("jax_cuda_visible_devices", "0")  # The peer uses one card.
        if not (reference := records.load("reference", task)):
            raise RuntimeError("The CPU did not find the true paths in its share of the time.")
        arguments = *problem(task), reference["truth"]
        for side, timings in ("jaxtd", own_timings), ("peer", peer_timings):
            for timing in timings(*arguments):
                records.save(task, side, **timing._asdict())
    else:
        every = checks()
        records.save(task, "all", names=list(every))
        for name in RACES if task == "reference" else ():
            td, starts, ts = problem(name)
            records.save(
                task, name, truth=simulate(td, starts[:_JUDGED], ts, "td", 1e-10, 1e-12).theta
            )
        for name, check in every.items():
            with records.noting_failure(task, name):
                records.save(task, name, result=check.call(), tolerance=check.tolerance)


def _end_with_parent() -> None:
    """The parent holds the other end of the standard input, which closes however it ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    start_jax()
    task, folder, count, scale = sys.argv[1:]
    with (records := Records(Path(folder))).noting_failure(task, "all"):
        work(task, records, int(count), float(scale))
