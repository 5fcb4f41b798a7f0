"""What this machine can hold and run at once."""

import functools
import os
from contextlib import suppress
from pathlib import Path

import psutil


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_memory(what: str, size: int, way_out: str, *, on_device: bool = False) -> None:
    """Refuse a result of `size` bytes that would not fit beside one copy of itself.

    A result that ends up `on_device`, as JAX arrays do, must fit there as well.
    """
    total, owner = host_memory(), "machine"
    if on_device and device_memory() < total:
        total, owner = device_memory(), "accelerator"
    if 2 * size > total:
        raise MemoryError(
            f"{what} would take {size / 2**30:,.1f} GiB, and this {owner} has "
            f"{total / 2**30:,.1f} GiB, of which a result may use half. {way_out}"
        )


@functools.cache
def host_memory() -> int:
    """The bytes that this process may use: the machine's, or less in a container or a batch job."""
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


@functools.cache
def device_memory() -> int:
    """The bytes that JAX may allocate on one of this process's devices."""
    import jax  # Imported here, since an experiment's size is checked before JAX loads.

    # A CPU has no statistics of its own.
    statistics = (device.memory_stats() or {} for device in jax.local_devices())
    return min(each.get("bytes_limit") or host_memory() for each in statistics)


def cgroup_limits(root: Path) -> list[int]:
    """The memory limits of the process's Linux control group and of the groups above it.

    Docker, Kubernetes and SLURM set them, and psutil does not read them.
    """
    groups, files, limits = root / "proc/self/cgroup", [], []
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 2 has one hierarchy without a name, and version 1 has one for each controller.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        mount, own = root / "sys/fs/cgroup" / controllers, Path(group.lstrip("/"))
        files += [mount / folder / name for folder in (own, *own.parents)]
    for file in files:
        with suppress(OSError, ValueError):  # A group without a limit has no file, or says "max".
            limits.append(int(file.read_text()))
    return limits
