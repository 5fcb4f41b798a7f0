"""The results of an experiment: the dataset, a table with a row for each piece, and a summary."""

import dataclasses
import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ..solvers.outcome import Outcome, tally
from .experiment import file_name
from .netcdf import read_dataset

_ROWS = 24
_SHOWN = ["objective", "finished", "gain", "gain_in_theta", "residual"]
_DISTANCES = ("distance", "transformed_distance")
_REPORTED = ("residual", "smallest_stretch", "largest_stretch", "warning", "failure")
_REQUIRED_VARIABLES = (
    "ts",
    "h",
    "objective",
    "outcome",
    "ok",
    "gain",
    "gain_in_theta",
    *_DISTANCES,
    *_REPORTED,
)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Results:
    """What `run_experiment` found.

    Attributes:
        dataset: the contents of results.nc. It has the fields of `Comparison`, after an axis for
            the transformations and one for each key of the sweep.
    """

    dataset: xr.Dataset

    @property
    def table(self) -> pd.DataFrame:
        """The contents of summary.csv. Gains and distances are medians over finished starts."""
        data = self.dataset
        columns = {name: data[name] for name in ("objective", "h") if name not in data.dims}
        columns |= {kind.name.lower(): (data.outcome == kind).sum("start") for kind in Outcome}
        columns["with_gain"] = data.gain.count("start")
        columns |= {name: _median(data[name]) for name in ("gain", "gain_in_theta")}
        columns |= {name: _median(self._largest(name)) for name in _DISTANCES}
        columns |= {name: data[name] for name in _REPORTED}
        return xr.Dataset(columns).to_dataframe(data.failure.dims).reset_index()

    @property
    def failures(self) -> dict[str, str]:
        """The error of each piece that failed, by its name. Starts that diverge fail no piece."""
        return self._texts("failure")

    def __repr__(self) -> str:
        data, table = self.dataset, self.table
        outcomes = data.outcome.values
        shown = table.filter([*data.failure.dims, *_SHOWN]).rename(
            columns={"gain_in_theta": "gain in θ"}
        )
        lines = [
            f"Median gains over {data.sizes['start']:,} held-out "
            f"start{'s' * (data.sizes['start'] > 1)}, to t = {float(data.ts[-1]):g}",
            shown.to_string(index=False, max_rows=_ROWS, na_rep="-", float_format="{:.3g}".format),
            *self._slopes(),
            *grouped("Warning", self._texts("warning")),
            *grouped("Failed", self.failures),
        ]
        if (outcomes > Outcome.FINISHED).any():
            lines.append(f"Not every start finished: {tally(outcomes[outcomes >= 0])}")
        if unresolved := int((table.finished - table.with_gain).sum()):
            lines.append(f"Starts too near the solver's error to give a gain: {unresolved:,}")
        return "\n".join(lines)

    def _largest(self, name: str) -> xr.DataArray:
        return self.dataset[name].max("time", skipna=False).where(self.dataset.ok)

    def _texts(self, name: str) -> dict[str, str]:
        variable = self.dataset[name]
        found = {}
        for index in np.argwhere(variable.values != ""):
            one = variable[tuple(index)]
            point = {str(axis): one[axis].item() for axis in variable.dims}
            found[file_name(point.pop("transform"), point)] = one.item()
        return found

    def _slopes(self) -> list[str]:
        """The order in h of each distance, where h and the seed are all that is swept."""
        if set(self.dataset.failure.dims) - {"seed"} != {"transform", "h"}:
            return []
        before, after = map(self._largest, _DISTANCES)
        curves = {"TD": before} | {
            f"z ({name})": after.sel(transform=name) for name in after["transform"].values
        }
        slopes = []
        for name, curve in curves.items():
            middle = _median(curve, [axis for axis in curve.dims if axis != "h"])
            known = middle[(middle > 0) & (middle.h > 0)]
            if known.size > 1:
                slopes.append(f"{name} {np.polyfit(np.log(known.h), np.log(known), 1)[0]:.2f}")
        return [f"Slope of log distance against log h: {', '.join(slopes)}"] if slopes else []


def load_results(path: str | os.PathLike[str]) -> Results:
    """The results in a results.nc, or in the folder that holds one."""
    file = Path(path, "results.nc") if Path(path).is_dir() else Path(path)
    dataset = read_dataset(file)
    if "transform" not in dataset.dims:
        raise ValueError(f"{file} is one piece of an experiment. Load its results.nc.")
    if lacking := [name for name in _REQUIRED_VARIABLES if name not in dataset.variables]:
        raise ValueError(f"{file} lacks the variables {lacking}. Open it with xarray.")
    return Results(dataset)


def grouped(heading: str, texts: Mapping[str, str]) -> list[str]:
    """One line for each distinct text, which names the pieces that have it."""
    pieces: dict[str, list[str]] = {}
    for name, text in texts.items():
        pieces.setdefault(text, []).append(name)
    lines = [
        f"{heading}, {names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}: {text}"
        for text, names in pieces.items()
    ]
    return lines[:_ROWS] + [f"and {len(lines) - _ROWS:,} others"] * (len(lines) > _ROWS)


def _median(values: xr.DataArray, axes: str | Sequence[Hashable] = "start") -> xr.DataArray:
    # NumPy warns of a median over nothing but NaN, which here is simply unknown.
    known = values.notnull().any(axes)
    return values.where(known, 0).median(axes).where(known)
