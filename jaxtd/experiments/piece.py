"""What the pieces of rules and of transformations share: their axes, starts and true values."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from jaxtyping import ArrayLike

from ..rules.rule import Rule
from .construction import Setting
from .experiment import Experiment

# Data variables as `xr.Dataset` takes them: a scalar, or the names of its axes and an array.
Variables = Mapping[str, float | str | tuple[str | tuple[str, ...], np.ndarray]]

_AXES = ("start", "time", "parameter")


def by_start(arrays: Mapping[str, ArrayLike | None]) -> Variables:
    """The arrays that are not None, with their axes named start, time and parameter."""
    return {
        name: (_AXES[: np.ndim(array)], np.asarray(array))
        for name, array in arrays.items()
        if array is not None
    }


def labelled(one: Experiment, setting: Setting, variables: Variables) -> xr.Dataset:
    """A piece's results, with its starts and true values."""
    rule = setting.td
    problem = {
        "parameter_count": rule.value.size,
        "starts": (("start", "parameter"), setting.starts),
        "true_values": ("state", np.asarray(rule.true_values)),
    }
    dataset = xr.Dataset({**variables, **problem}, {"state": state_labels(rule)})
    return dataset if one.keep.trajectories else dataset.drop_dims("parameter")


def state_labels(rule: Rule) -> np.ndarray:
    """The labels of the states, as netCDF can hold them. Pairs are numbered s·A + a."""
    chain = getattr(rule.process, "chain", None)
    labels = chain.states if chain else range(rule.value.state_count)
    numbered = all(isinstance(label, int) and abs(label) < 2**63 for label in labels)
    return np.array([label if numbered else str(label) for label in labels])


def nearly_equal(one: ArrayLike, other: ArrayLike) -> bool:
    """Whether two arrays differ by no more than the rounding of another machine."""
    one, other = np.asarray(one), np.asarray(other)
    size = np.abs(one[np.isfinite(one)]).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, 1e-9 * size, equal_nan=True)
