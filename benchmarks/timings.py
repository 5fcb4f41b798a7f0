"""Every feature at three sizes: python benchmarks/timings.py [WORD ...]

With words it times the features whose names hold one of them. Rows are printed as they come, and
replace those of the same name in docs/timings.md.
"""

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
from features import chains, commands, flows, pictures, rules, theory
from measuring import forget_peak, launched, mebibytes, once, timed

import jaxtd

CASES = chains.CASES | flows.CASES | rules.CASES | theory.CASES | pictures.CASES | commands.CASES
PAGE = Path(__file__).parents[1] / "docs" / "timings.md"
HEADER = "| Feature | Sizes | First call, s | Later call, s | Peak, MiB |\n" + "|---" * 5 + "|\n"
SEEDS = 101, 102


def in_python(name, size):
    """The later call has other numbers. Memory is what the calls add to the process."""
    make, compiled = CASES[name].make, []
    first = make(size, SEEDS[0])
    forget_peak()
    before, (seconds, _) = mebibytes("VmRSS"), once(first)
    peak, later = mebibytes("VmHWM") - before, make(size, SEEDS[1])
    jax.monitoring.register_event_duration_secs_listener(
        lambda kind, *_, **__: compiled.append(kind)
    )
    again = min(once(later)[0], timed(later, 0.1)[0]) if seconds < 10 else once(later)[0]
    return seconds, again, peak, sum(kind.endswith("compile_duration") for kind in compiled)


def through_the_command(name, size):
    """The first run finds the compilation cache empty, and the second finds what that left."""
    runs, cache = [], str(Path("cache").absolute())
    for seed in SEEDS:
        arguments, code = CASES[name].make(size, seed)
        command = [sys.executable, "-m", "jaxtd", *arguments]
        runs.append(launched(command, ".", code, JAX_COMPILATION_CACHE_DIR=cache))
    return runs[0][0], runs[1][0], runs[0][1], 0


def measure(name, size):
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", jaxtd.ReadingNote)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return (through_the_command if name in commands.CASES else in_python)(name, size)


def two_digits(seconds):
    return np.format_float_positional(seconds, 2, fractional=False, trim="-")


def row(name, processes):
    _, unit, sizes = CASES[name]
    figures = [processes.submit(measure, name, size).result() for size in sizes]
    first, later, peak, compiled = zip(*figures, strict=True)
    cells = [
        " · ".join(f"{size:,}" for size in sizes) + f" {unit}" if unit else "",
        *(" · ".join(map(two_digits, column)) for column in (first, later)),
        " · ".join(f"{x:.0f}" for x in peak),
    ]
    if any(compiled):
        cells[2] += f" (compiles {max(compiled)})"
    return f"| {name} | {' | '.join(cells)} |\n"


def record(name, line):
    text, _, table = PAGE.read_text(encoding="utf-8").partition(HEADER)
    rows = {old.split("|")[1].strip(): old for old in table.splitlines(keepends=True)}
    rows[name] = line
    PAGE.write_text(text + HEADER + "".join(rows.get(key, "") for key in CASES), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    words = parser.parse_args().words or [""]
    # Each measurement forks from a process that has imported everything and compiled nothing.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["features.imports"])
    print(HEADER, end="")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        for name in CASES:
            if any(word in name for word in words):
                record(name, line := row(name, processes))
                print(line, end="", flush=True)


if __name__ == "__main__":
    main()
