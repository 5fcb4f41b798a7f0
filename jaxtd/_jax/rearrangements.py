"""NumPy's forms of the JAX primitives that only rearrange an array's entries."""

from collections.abc import Callable

import numpy as np

# Each takes the equation's parameters, and then its operands.
REARRANGEMENTS: dict[str, Callable[..., np.ndarray | list[np.ndarray]]] = {
    "broadcast_in_dim": lambda p, x: np.broadcast_to(
        np.expand_dims(x, tuple({*range(len(p["shape"]))} - {*p["broadcast_dimensions"]})),
        p["shape"],
    ),
    "concatenate": lambda p, *xs: np.concatenate(xs, p["dimension"]),
    "reshape": lambda p, x: (x.transpose(p["dimensions"]) if p["dimensions"] else x).reshape(
        p["new_sizes"]
    ),
    "rev": lambda p, x: np.flip(x, p["dimensions"]),
    "slice": lambda p, x: x[
        *map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim), ...
    ],
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "squeeze": lambda p, x: x.squeeze(tuple(p["dimensions"])),
    "stack": lambda p, *xs: np.stack(xs, p["axis"]),
    "tile": lambda p, x: np.tile(x, p["reps"]),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
    "unstack": lambda p, x: [
        np.moveaxis(x, p["axis"], 0)[i, ...] for i in range(x.shape[p["axis"]])
    ],
}
