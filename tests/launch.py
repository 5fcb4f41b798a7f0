"""Python in processes of its own, which see none of the user's JAX settings, caches or proxies."""

import os
import socket
import subprocess
import sys
from pathlib import Path

# JAX has no setting for the address of its CPU collectives, which is otherwise the host's.
ON_LOOPBACK = """
import functools, sys
import jax
from jaxlib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
"""
COMMAND_ON_LOOPBACK = ON_LOOPBACK + "from jaxtd.command import main; sys.exit(main())"
# For tiny solves that are compared within a tolerance, where optimising costs more than it saves.
QUICK_COMPILING = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def start(folder, *arguments, **variables):
    """Run Python with `arguments` in `folder`, which is also its home."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("JAX_") and "proxy" not in name.lower()
    }
    places = {"HOME": folder, "XDG_CACHE_HOME": folder / "cache"}
    places["PYTHONPATH"] = Path(__file__).parents[1]
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=inherited | places | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def finish(*processes):
    """The output and exit code of each. None is left running."""
    try:
        return [(process.communicate(timeout=300)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def wait_for(process, text):
    """Read the output of `process` up to a line that has `text`."""
    seen = []
    for line in process.stdout:
        if text in line:
            return
        seen.append(line)
    raise AssertionError(f"It ended without printing {text!r}:\n{''.join(seen)}")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"
