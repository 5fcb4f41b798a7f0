"""jaxtd's choices for a GPU, made on a CPU, and what the code that it lowers for CUDA must lack."""

import contextlib
import re
from unittest import mock

import jax

from jaxtd._jax.jaxprs import equations

_PRETENDING = jax.make_user_context(False)  # It keeps these traces apart from those for a CPU.


@contextlib.contextmanager
def as_on_a_gpu():
    with _PRETENDING(True), mock.patch("jax.default_backend", lambda: "gpu"):
        yield


def lowered(call):
    """The StableHLO of `call()` for CUDA, which must have no host callback. Nothing compiles."""
    with as_on_a_gpu():
        traced = jax.jit(lambda: call()).trace()
        assert not any("callback" in x.primitive.name for x in equations(traced.jaxpr)), "callback"
        return traced.lower(lowering_platforms=("cuda",)).as_text()


def faults(text, *sizes):
    """What is slow or inexact on a GPU. No array may have two axes whose lengths are in `sizes`."""
    found = set()
    for line in re.findall(r"stablehlo\.(?:dot_general|convolution).*", text):
        if re.search(r"[x<]f32>", line) and "HIGHEST" not in line:
            found.add("a float32 product of default precision")
    for shape in set(re.findall(r"tensor<((?:\d+x)+)", text)):
        if sum(int(length) in sizes for length in shape[:-1].split("x")) > 1:
            found.add(f"an array of shape {shape[:-1]}")
    return found
