"""JAX's global settings for the command: float64, the compilation cache and `jax.distributed`."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

CACHE_BYTES = 2**29


def start_jax() -> None:
    """Turn on float64, and keep compiled code on disk unless the user has arranged that."""
    import jax
    import platformdirs

    jax.config.update("jax_enable_x64", True)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("jaxtd", appauthor=False) / "compiled"
        trim_cache(folder, CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # Where the folder can't be used, JAX compiles as usual, but warns for every function.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # JAX skips whatever compiles in under a second, which here is most of the wait.
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def trim_cache(folder: Path, limit: int) -> None:
    """Delete the oldest compiled code beyond `limit` bytes, and the empty files of a full disk.

    JAX never replaces an entry. Its own limit reads the whole folder at each write, and stops all
    writing for good once a killed process has left an entry without its time stamp.
    """
    with suppress(OSError):  # It may be read-only, or another run may be trimming it.
        entries = {path: path.stat() for path in folder.glob("*-cache")}
        for path, entry in sorted(entries.items(), key=lambda item: -item[1].st_mtime):
            limit -= entry.st_size
            if limit < 0 or not entry.st_size:
                path.unlink()


def join_processes(coordinator: str, count: int, index: int) -> None:
    """Start `jax.distributed`, listening at `coordinator` alone and not on every interface."""
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
    )
