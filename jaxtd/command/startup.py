"""JAX's global settings for the command: float64, compilation, GPUs and `jax.distributed`."""

import importlib.util
import ipaddress
import os
import socket
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

CACHE_BYTES = 2**29
_GPU_FLAGS = {
    # Autotuning picks kernels by timing them, so two compilations could round differently.
    "--xla_gpu_autotune_level": "0",
    # Processes would wait for each other's share of it, even from one that found its code cached.
    "--xla_gpu_shard_autotuning": "false",
}


def start_jax() -> None:
    """Turn on float64, and keep compiled code on disk unless the user has arranged that."""
    import jax
    import platformdirs

    jax.config.update("jax_enable_x64", True)
    if importlib.util.find_spec("jax_plugins"):  # It holds JAX's support for GPUs.
        os.environ["XLA_FLAGS"] = with_gpu_flags(os.environ.get("XLA_FLAGS", ""))
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("jaxtd", appauthor=False) / "compiled"
        trim_cache(folder, CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # XLA would keep a cache of its own there on a GPU, and stop if it could not write to it.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        # Where the folder can't be used, JAX compiles as usual, but warns for every function.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # JAX skips whatever compiles in under a second, which here is most of the wait.
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def with_gpu_flags(flags: str) -> str:
    """The user's `XLA_FLAGS`, and those of ours that they do not set."""
    ours = [f"{name}={value}" for name, value in _GPU_FLAGS.items() if name not in flags]
    # XLA reads a value that does not begin with a flag as the name of a file of flags.
    return " ".join([*ours, flags]).strip() if flags.strip()[:2] in ("", "--") else flags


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
    listening = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    coordinator = coordinator if listening else reachable(coordinator)
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        local_device_ids=own_gpus(os.environ),
        cluster_detection_method="deactivate",
        coordinator_bind_address=listening or coordinator,
    )


def reachable(coordinator: str) -> str:
    """HOST:PORT, with this machine's address on the network if HOST is its name for itself.

    Debian and Ubuntu resolve a machine's own name to 127.0.1.1, which no other machine can reach.
    """
    import psutil

    host, _, port = coordinator.rpartition(":")
    try:
        resolved = ipaddress.ip_address(socket.gethostbyname(host))
    except OSError:  # It is an IPv6 address, or a name that JAX will report.
        return coordinator
    if not resolved.is_loopback or host.lower() in ("localhost", str(resolved)):
        return coordinator
    states = psutil.net_if_stats()
    addresses = [
        each.address
        for name, interface in psutil.net_if_addrs().items()
        if name in states and states[name].isup
        for each in interface
        if each.family == socket.AF_INET and not ipaddress.ip_address(each.address).is_loopback
    ]
    if len(addresses) > 1:
        raise ValueError(
            f"{host} means {resolved} on this machine, which other machines can't reach. Give "
            f"--coordinator the address that they can ({' or '.join(addresses)}), or localhost if "
            "all processes run here."
        )
    return f"{addresses[0]}:{port}" if addresses else coordinator


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This task's share of the GPUs that SLURM shows to all tasks on a node, or None for all.

    Each task would else reserve 75% of every one. JAX's own detection gives each task one GPU, even
    a task that has a node to itself, and fails where SLURM has already divided them.
    """
    divided = environment.keys() & {"JAX_LOCAL_DEVICE_IDS", "SLURM_GPUS_PER_TASK"}
    if divided or not environment.keys() >= {"SLURM_LOCALID", "SLURM_GTIDS"}:
        return None
    tasks = len(environment["SLURM_GTIDS"].split(","))
    gpus = len(environment.get("CUDA_VISIBLE_DEVICES", "").split(","))
    if tasks == 1 or gpus == 1:
        return None
    return list(range(int(environment["SLURM_LOCALID"]) % gpus, gpus, tasks))
