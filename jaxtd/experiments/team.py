"""Keeping the processes of a `jax.distributed` run in step.

A solve spans every device, so all processes make the same calls in the same order, and they must
all hear of a failure that only one of them met. Alone, a process is a team of one.
"""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


def is_writer() -> bool:
    """Whether this is the one process that touches the results folder."""
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Each process's `value`, which JSON must be able to hold."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(np.max(process_allgather(np.int64(len(text)))))
    rows = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(np.asarray(row).tobytes()) for row in rows]


def together(action: Callable[..., Any], *arguments: Any) -> Any:
    """`action(*arguments)`, which raises in every process if it does in any."""
    try:
        result = action(*arguments)
    except Exception as error:
        gather(str(error) or type(error).__name__)
        raise
    for index, failure in enumerate(gather(None)):
        if failure is not None:
            raise RuntimeError(f"Process {index} stopped: {failure}")
    return result


def by_writer(action: Callable[..., Any], *arguments: Any) -> Any:
    """`action(*arguments)` in the writer alone. Every process gets its result, or its failure."""
    return gather(together(action if is_writer() else lambda *_: None, *arguments))[0]
