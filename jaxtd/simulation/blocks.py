"""Running one function over a batch: in vector lanes, on every core, across devices."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg  # noqa: F401  Loads the LAPACK that JAX calls, so that threadpoolctl sees it.
import threadpoolctl
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from ..base.checks import is_traced
from ..base.machine import cores
from ..base.progress import progress_bar

_ACCELERATOR_BYTES = 2**32  # working memory for one block on one device
_GROUPS = 8  # run in turn by each CPU device, so that devices seldom wait for each other


class Layout(NamedTuple):
    """How a batch is cut: `lanes` members advance together, and one call takes `block`."""

    lanes: int
    block: int
    mesh: Mesh | None
    threads: int

    def apply(self, function: Callable[[Any, Any], Any], shared: PyTree, members: PyTree) -> Any:
        """`function(shared, member)` for each member of one block."""
        return _apply(function, self.lanes, self.mesh, shared, members)

    def run(
        self, work: Callable[[Any], Any], members: PyTree, label: str, progress: bool | None
    ) -> Any:
        """`work(block)` for each block of `members`, joined along the first axis."""
        count = len(jax.tree.leaves(members)[0])
        if self.threads == 0:
            return work(members)
        members = jax.tree.map(np.asarray, members)

        def one(first: int) -> Any:
            # Every block has one shape, so one compilation: the last repeats its last member.
            index = np.minimum(np.arange(first, first + self.block), count - 1)
            with jax.enable_x64(True):  # The caller's setting may be local to its thread.
                return jax.device_get(work(jax.tree.map(lambda x: x[index], members)))

        firsts, joined = range(0, count, self.block), None
        pool = ThreadPoolExecutor(self.threads)
        # Threaded BLAS inside a step would fight these threads for the cores.
        with _thread_pools().limit(limits=1), progress_bar(label, count, progress) as bar:
            try:
                results = (pool.map if min(len(firsts), self.threads) > 1 else map)(one, firsts)
                for first, result in zip(firsts, results, strict=True):
                    if joined is None:
                        joined = jax.tree.map(
                            lambda x: np.empty((count, *x.shape[1:]), x.dtype), result
                        )
                    size = min(self.block, count - first)
                    for whole, part in zip(*map(jax.tree.leaves, (joined, result)), strict=True):
                        whole[first : first + size] = part[:size]
                    bar.update(size)
            finally:
                pool.shutdown(cancel_futures=True)
        return joined


def layout(inputs: PyTree, count: int, cpu_lanes: int, member_bytes: int) -> Layout:
    """The layout for `count` members, each needing about `member_bytes` while it runs.

    Traced `inputs` can't go to threads, so they make one block.
    """
    devices = jax.devices()
    on_cpu = devices[0].platform == "cpu"
    widest = max(1, _ACCELERATOR_BYTES // member_bytes)
    widest = min(cpu_lanes, widest) if on_cpu else widest
    if is_traced(inputs):
        return Layout(min(widest, count), count, None, threads=0)
    threads = cores() if on_cpu and len(devices) == 1 else 1
    share = 2 ** math.ceil(math.log2(math.ceil(count / (threads * len(devices)))))
    lanes = min(widest, share)
    if len(devices) == 1:
        return Layout(lanes, lanes, None, threads)
    groups = min(_GROUPS, share // lanes) if on_cpu else 1
    return Layout(lanes, lanes * groups * len(devices), Mesh(devices, ("batch",)), threads)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply(
    function: Callable[[Any, Any], Any], lanes: int, mesh: Mesh | None, shared: Any, members: Any
) -> Any:
    def on_one_device(shared: PyTree, members: PyTree) -> Any:
        each = functools.partial(function, shared)
        return jax.lax.map(each, members, batch_size=lanes if lanes > 1 else None)

    if mesh is None:
        return on_one_device(shared, members)
    whole, split = PartitionSpec(), PartitionSpec("batch")
    results = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )(shared, members)
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, whole))


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
