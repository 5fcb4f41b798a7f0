"""Access to the fields of a result as NumPy arrays, for jaxtd's own results and stored datasets."""

from collections.abc import Hashable, Mapping
from types import EllipsisType
from typing import Protocol, Self, TypeVar, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ..sampling.sampled_run import SampledRun
from ..simulation.compare import Comparison
from ..simulation.simulate import Run
from .marks import escaped

_T = TypeVar("_T")


@runtime_checkable
class Dataset(Protocol):
    """What the plots use of an `xarray.Dataset`. Importing xarray would delay every first plot."""

    @property
    def data_vars(self) -> object: ...

    @property
    def dims(self) -> Mapping[Hashable, int]: ...

    def transpose(self, *dim: Hashable | EllipsisType) -> Self: ...


Result = Comparison | Run | SampledRun | Dataset


def has(result: object, name: str) -> bool:
    return getattr(result, name, None) is not None


def field(result: object, name: str) -> np.ndarray:
    """The field `name` as an array. The fields of a list of results are stacked."""
    if isinstance(result, list | tuple):
        return np.stack([field(one, name) for one in result])
    if not has(result, name):
        reason = "remainder" in name and getattr(result, "why_no_remainder", None)
        raise ValueError(
            f"This plot needs the field {name!r}, which this {type(result).__name__} lacks. "
            + (f"It has no remainder: {reason}" if reason else "See which result the plot takes.")
        )
    return np.asarray(getattr(result, name))


def theta_label(result: object) -> str:
    """The legend entry of a comparison's θ, or of that of the first in a list."""
    first = result[0] if isinstance(result, list | tuple) else result
    # A dataset has a name for each piece, which is empty where the piece failed.
    names = np.ravel(np.asarray(getattr(first, "flow_name", ""))).tolist()
    return escaped(next((x for x in names if x and isinstance(x, str)), "TD")) + r", $\theta$"


def by_legend_suffix(results: _T | Mapping[str, _T]) -> dict[str, _T]:
    """Each result, keyed by the suffix of its legend entries: ", NAME" in a dict, and else none."""
    if not isinstance(results, Mapping) or isinstance(results, Dataset):
        return {"": cast(_T, results)}
    if not results:
        raise ValueError("result is an empty dict: give at least one comparison.")
    return {f", {escaped(name)}": result for name, result in results.items()}


def finished_only(values: np.ndarray, ok: np.ndarray) -> np.ndarray:
    """`values` with NaN throughout each start that failed."""
    return np.where(ok.reshape(ok.shape + (1,) * (values.ndim - ok.ndim)), values, np.nan)


class ResultArrays:
    """The fields of one problem in a result, with the starts on the first axis."""

    def __init__(self, result: Result, problem: int | None = None) -> None:
        self.result, ok = result, field(result, "ok") == 1
        if ok.ndim == 1 and problem is None:
            self._index = ()
        elif ok.ndim == 2 and (problem in range(len(ok)) or (problem is None and len(ok) == 1)):
            self._index = (problem or 0,)
        else:
            raise ValueError(
                f"This plot shows one problem, but result.ok has shape {ok.shape} and problem is "
                f"{problem!r}. From [problem, start] choose one with problem=INDEX, and from a "
                "dataset with .sel or .isel. For [start] alone, leave problem out."
            )
        self.ok, self.ts = ok[self._index], self.axis("ts")

    def axis(self, name: str) -> np.ndarray:
        """The times or steps of the saves, which problems may share or each have their own."""
        values = field(self.result, name)
        return values[self._index] if values.ndim > 1 else values

    def raw(self, name: str) -> np.ndarray:
        """A field, [start, ...], failed starts included as far as they got."""
        return field(self.result, name)[self._index]

    def finished(self, name: str) -> np.ndarray:
        """A field, [start, ...], with NaN for the starts that failed."""
        return finished_only(self.raw(name), self.ok)


def chosen_starts(ok: np.ndarray, starts: ArrayLike | None, most: int) -> tuple[list[int], str]:
    """The indices in `starts`, or else the first `most`, and a note on all the starts."""
    total, failed = ok.size, np.sum(~ok)
    chosen = list(range(min(most, total))) if starts is None else np.ravel(starts).tolist()
    if not chosen or not all(type(i) is int and 0 <= i < total for i in chosen):
        raise ValueError(f"starts must hold indices from 0 to {total - 1}, not {starts!r}.")
    notes = [f"{len(chosen)} of {total:,} starts shown"] * (len(chosen) < total)
    return chosen, ", ".join(notes + [f"{failed:,} of {total:,} failed"] * bool(failed))


def strays_note(stray: np.ndarray) -> str:
    """A line on the starts that the axes do not hold, to add to a note."""
    return f"\n{stray.sum():,} out of view" * bool(stray.any())


def starts_note(oks: Mapping[str, np.ndarray], what: str = "median and quartiles") -> str:
    """A note on how many starts a band covers and how many failed. `oks` is keyed by suffix."""
    sizes = " and ".join(f"{size:,}" for size in dict.fromkeys(ok.shape[-1] for ok in oks.values()))
    lines = [] if sizes == "1" else [f"{what} over {sizes} starts"]
    lines += [
        f"{np.sum(~ok):,} of {ok.size:,} failed and left out{name}"
        for name, ok in oks.items()
        if not ok.all()
    ]
    return "\n".join(lines)
