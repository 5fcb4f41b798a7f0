"""The clock and the scales that every benchmark uses. Memory is read on Linux."""

import os
import re
import subprocess
import time
from pathlib import Path

import jax


def once(call):
    """The seconds of one call, and its result."""
    begun = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - begun, result


def timed(call, budget=0.5):
    """The least seconds of as many calls as fit in the budget, at least one, and the result."""
    seconds = []
    while sum(seconds) < budget:
        elapsed, result = once(call)
        seconds.append(elapsed)
    return min(seconds), result


def launched(arguments, folder, expect=0, **environment):
    """The seconds and the peak MiB of a new process, which must exit with the code `expect`."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL if expect else None}
    begun, peak = time.perf_counter(), 0
    with subprocess.Popen(arguments, cwd=folder, env=os.environ | environment, **quiet) as process:
        # The peak that `wait4` gives would start from that of this process.
        while process.poll() is None:
            peak = max(peak, mebibytes("VmHWM", process.pid))
            time.sleep(0.005)
    if process.returncode != expect:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return time.perf_counter() - begun, peak


def mebibytes(kind, process="self"):
    """A process's memory now, `"VmRSS"`, or at its peak, `"VmHWM"`. It is 0 once that has ended."""
    found = re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def forget_peak():
    Path("/proc/self/clear_refs").write_text("5")
