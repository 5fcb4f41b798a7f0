"""Chunked execution: a long compiled loop runs as short calls, between which Python sees Ctrl-C."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..base import distributed

_SECONDS = 0.25  # the aim for one call


class ChunkLength:
    """How many steps the next call should take. Where the loop is cut changes no result."""

    def __init__(self, steps: int) -> None:
        self.steps, self._compiled = steps, False

    @contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        """Around a call that takes `steps` steps and waits for their result."""
        began = time.perf_counter()
        yield
        # Several processes must make the same calls, so they go by the slowest.
        seconds = max(distributed.gather(time.perf_counter() - began, "sampling"))
        fitting = max(1, int(steps * _SECONDS / max(seconds, 1e-5)))
        # A first call includes compiling, and a short one is mostly overhead.
        too_slow = self._compiled and seconds > _SECONDS
        self.steps, self._compiled = fitting if too_slow else max(self.steps, fitting), True
