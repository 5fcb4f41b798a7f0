"""Data parallelism: one function over a batch, vectorised, on every core and across devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Generic, NamedTuple, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  Loads the LAPACK that JAX calls, so that threadpoolctl sees it.
import threadpoolctl
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, PyTree

from .._jax.compiler_options import quickly_compiled
from .._jax.lapack import map_rows
from ..base import distributed, interrupts
from ..base.alignment import aligned_empty
from ..base.machine import cores, device_memory
from ..base.progress import progress_bar

_CPU_BYTES = 2**32  # the most working memory for one block on a CPU
_MEMORY_SHARE = 3  # A block gets a third of its device, which leaves a half for the result.
_GROUPS = 8  # run in turn by each CPU device, so that devices seldom wait for each other

Tree = TypeVar("Tree")
Result = TypeVar("Result")
Mask = Bool[Array | np.ndarray, " member"]


@dataclasses.dataclass(frozen=True)
class Batched(Generic[Result]):
    """A function that batches itself: it takes `shared` and a whole group of members."""

    function: Callable[[PyTree, PyTree], Result]

    def __call__(self, shared: PyTree, members: PyTree) -> Result:
        return self.function(shared, members)


class Layout(NamedTuple):
    """How a batch is divided among calls, threads and devices.

    Attributes:
        width: the batch width, which is how many members advance together in one `vmap`.
        block: how many members one compiled call takes.
        mesh: the devices, if there are several.
        threads: how many blocks run at once, or 0 under a trace.
        total: how many members the whole batch has.
        quick: whether calls are compiled with `quickly_compiled`.
    """

    width: int
    block: int
    mesh: Mesh | None
    threads: int
    total: int
    quick: bool = False

    @classmethod
    def of(cls, traced: bool, count: int, cpu_width: int, member_bytes: int) -> Self:
        """The layout for `count` members, each needing about `member_bytes` while it runs.

        A `traced` batch can't go to threads, so it makes one block. So does an empty batch.
        """
        devices = jax.devices()
        on_cpu = jax.default_backend() == "cpu"
        threads = cores() if on_cpu and len(devices) == 1 else 1
        widest = max(1, _block_bytes(traced, threads) // member_bytes)
        widest = min(cpu_width, widest) if on_cpu else widest
        if count == 0 or traced:
            return cls(min(widest, count or 1), count, None, 0, count)
        share = 2 ** math.ceil(math.log2(math.ceil(count / (threads * len(devices)))))
        # A narrow batch costs hardly more than one member, so it would not repay a second thread.
        width = min(widest, max(share, min(widest // 8, 2 ** math.ceil(math.log2(count)))))
        if len(devices) == 1:
            return cls(width, width, None, threads, count)
        groups = min(_GROUPS, math.ceil(share / width)) if on_cpu else 1
        return cls(width, width * groups * len(devices), Mesh(devices, ("batch",)), threads, count)

    def apply(
        self, function: Callable[[PyTree, PyTree], Result], shared: PyTree, members: PyTree
    ) -> Result:
        """`function(shared, member)` for each member of one block. It may be `Batched`."""
        if self.mesh is not None:
            distributed.gather(None, "solving")
            shared = jax.tree.map(_uncommitted, shared)
        compiled = _apply_quickly if self.quick else _apply
        results = compiled(function, self.width, self.mesh, shared, members)
        if self.mesh is None or jax.process_count() == 1:
            return results
        # Gathering inside the computation would abort it if one device waited long for another.
        whole = NamedSharding(self.mesh, PartitionSpec())
        return _gather(whole)(jax.block_until_ready(results))

    @property
    def traced(self) -> bool:
        """Whether the batch is being traced, and so makes one block."""
        return self.threads == 0

    @property
    def numpy(self) -> ModuleType:
        """The array library for the bookkeeping between compiled calls."""
        return jnp if self.traced else np

    @property
    def on_one_accelerator(self) -> bool:
        """Whether large arrays should stay on the device between calls, to save copying them."""
        return self.mesh is None and jax.default_backend() != "cpu"

    def budget(self, steps: int) -> np.int32 | None:
        """The limit on one call's steps. Python sees Ctrl-C only between compiled calls."""
        return None if self.traced else np.int32(steps)

    def repeat(
        self, going: Callable[[Tree], Mask], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """`step` again and again, while `going` holds for any member."""
        if self.traced:
            return jax.lax.while_loop(lambda state: going(state).any(), step, state)
        while np.asarray(going(state)).any():
            interrupts.check()
            state = step(state)
        return state

    def where(self, chosen: Mask, step: Callable[[Tree], Tree], state: Tree) -> Tree:
        """`step` for the chosen members. It may also get others, and must not change them."""
        if self.traced:

            def one_group(group: tuple[Mask, Tree]) -> Tree:
                return jax.lax.cond(group[0].any(), step, lambda state: state, group[1])

            return _map_groups(one_group, (chosen, state), self.width)
        if not (index := np.flatnonzero(chosen)).size:
            return state
        if len(index) == len(chosen) == self.block:
            return step(state if self.on_one_accelerator else jax.tree.map(np.asarray, state))
        # The chosen members fill blocks of their own, so that they hold up no others.
        state = jax.tree.map(np.array, state)
        for rows, count in self.blocks(index):
            found = step(jax.tree.map(lambda x, rows=rows: x[rows], state))
            for whole, part in zip(*map(jax.tree.leaves, (state, found)), strict=True):
                whole[rows[:count]] = np.asarray(part)[:count]
        return state

    def narrowed(self, cpu_width: int) -> "Layout":
        """This layout with a width of at most `cpu_width` on a CPU, and blocks to match."""
        width = min(self.width, cpu_width) if jax.default_backend() == "cpu" else self.width
        return self._replace(width=width, block=self.block // self.width * width)

    def blocks(self, index: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """`index` in blocks, each with the number of its members that are not padding.

        Every block has one shape, so one compilation: the last repeats its last member.
        """
        count = len(index)
        padded = np.append(index, index[-1:].repeat(-count % self.block)).reshape(-1, self.block)
        return [(row, min(self.block, count - i * self.block)) for i, row in enumerate(padded)]

    def run(
        self, work: Callable[[Tree], Result], members: Tree, label: str, progress: bool | None
    ) -> Result:
        """`work(block)` for each block of `members`, joined along the first axis in NumPy."""
        result = self.run_anywhere(work, members, label, progress)
        return result if self.traced else jax.tree.map(np.asarray, result)

    def run_anywhere(
        self, work: Callable[[Tree], Result], members: Tree, label: str, progress: bool | None
    ) -> Result:
        """As `run`, but the result of a lone block on one device stays there."""
        count = len(jax.tree.leaves(members)[0])
        if self.traced:
            return work(members)
        members = jax.tree.map(np.asarray, members)
        if count == self.block and self.mesh is None:
            with one_blas_thread():
                return jax.block_until_ready(work(members))

        def one(block: tuple[np.ndarray, int]) -> Result:
            with jax.enable_x64(True):  # The caller's setting may be local to its thread.
                result = work(jax.tree.map(lambda x: x[block[0]], members))
            return jax.tree.map(lambda x: np.asarray(x)[: block[1]], result)

        blocks, joined = self.blocks(np.arange(count)), None
        with one_blas_thread():
            if len(blocks) == 1:
                return one(blocks[0])
            with progress_bar(label, count, progress) as bar, _mapper(self.threads) as each:
                for (index, size), result in zip(blocks, each(one, blocks), strict=True):
                    if joined is None:
                        joined = jax.tree.map(functools.partial(_aligned, count), result)
                    for whole, part in zip(*map(jax.tree.leaves, (joined, result)), strict=True):
                        whole[index[0] : index[0] + size] = part
                    bar.update(size)
        return cast(Result, joined)


def one_blas_thread() -> AbstractContextManager[object]:
    """Threaded BLAS inside a step would fight other threads and processes for the cores."""
    return _thread_pools().limit(limits=1)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply(
    function: Callable[[PyTree, PyTree], Result],
    width: int,
    mesh: Mesh | None,
    shared: PyTree,
    members: PyTree,
) -> Result:
    def on_one_device(shared: PyTree, members: PyTree) -> Result:
        mapped = _map_groups if isinstance(function, Batched) else map_rows
        return mapped(functools.partial(function, shared), members, width)

    if mesh is None:
        return on_one_device(shared, members)
    whole, split = PartitionSpec(), PartitionSpec("batch")
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )(shared, members)


_apply_quickly = quickly_compiled(_apply.__wrapped__, static_argnums=(0, 1, 2))  # pyright: ignore[reportAttributeAccessIssue]


def _block_bytes(traced: bool, threads: int) -> int:
    """The working memory of one block on one device."""
    size = device_memory() // (_MEMORY_SHARE * threads)
    if jax.default_backend() == "cpu":
        size = min(size, _CPU_BYTES)
    # Processes with different memories must still make blocks of one shape.
    return size if traced else min(distributed.gather(size, "sizing a batch"))


def _uncommitted(leaf: object) -> object:
    """An array that was put on one device can't enter a computation on several."""
    return np.asarray(leaf) if isinstance(leaf, jax.Array) and leaf.committed else leaf


def _map_groups(function: Callable[[Tree], Result], members: Tree, width: int) -> Result:
    """`function` of `width` members at a time. The last group repeats its last member."""
    count = len(jax.tree.leaves(members)[0])
    if count <= width:
        return function(members)
    index = np.minimum(np.arange(count + -count % width), count - 1).reshape(-1, width)
    results = jax.lax.map(function, jax.tree.map(lambda x: x[index], members))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)


def _aligned(count: int, block: np.ndarray) -> np.ndarray:
    """An empty array for `count` members like those of `block`."""
    return aligned_empty((count, *block.shape[1:]), block.dtype)


@functools.cache
def _gather(whole: NamedSharding) -> Callable[[PyTree], PyTree]:
    return jax.jit(lambda tree: tree, out_shardings=whole)


@contextmanager
def _mapper(threads: int) -> Iterator[Callable[..., Iterator[PyTree]]]:
    """A `map` on that many threads, which drops its queue if the caller is interrupted."""
    with interrupts.threads(threads) as pool:
        yield pool.map if threads > 1 else map


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
