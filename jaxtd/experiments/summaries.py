"""Tables with a row for each piece, and the summaries that are printed after a run.

A start that did not finish is counted by its outcome, and is part of no median.
"""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..solvers.outcome import Outcome, tally
from .experiment import file_name

ERRORS = ("value_error", "bellman_error", "projected_bellman_error")
DISTANCES = ("distance", "transformed_distance")
REPORTED = ("residual", "smallest_stretch", "largest_stretch", "warning", "failure")
_ROWS = 24
_SHOWN = ["objective", "finished", "gain", "gain_in_theta", "residual"]
_OUTCOMES = [kind.name.lower() for kind in Outcome]


def transform_table(data: xr.Dataset) -> pd.DataFrame:
    """Counts of outcomes, and median gains and largest distances."""
    if "outcome" not in data:  # Every piece failed.
        return _rows(data, {"failure": data.failure})
    columns = {name: data[name] for name in ("objective", "h") if name not in data.dims}
    columns |= _counts(data) | {"with_gain": data.gain.count("start")}
    columns |= {name: _median(data[name]) for name in ("gain", "gain_in_theta")}
    columns |= {name: _median(_largest(data, name)) for name in DISTANCES}
    return _rows(data, columns | {name: data[name] for name in REPORTED})


def rule_table(data: xr.Dataset, pooled: Sequence[str] = ()) -> pd.DataFrame:
    """Counts of outcomes, and median errors at the end. The `pooled` axes count as more starts."""
    first = data.isel(dict.fromkeys(pooled, 0), drop=True)
    if "outcome" not in data:
        return _rows(first, {"failure": first.failure})
    starts = ["start", *pooled]
    columns = {"run": data.run.max(pooled) if pooled else data.run, **_counts(data, starts)}
    names = [name for kind in ("", "average_") for x in ERRORS if (name := kind + x) in data]
    columns |= {name: _median(final(data, name), starts) for name in names}
    return _rows(first, columns | {"failure": first.failure})


def final(data: xr.Dataset, name: str) -> xr.DataArray:
    """A rule's error at its last saved time, or NaN for a start that did not finish."""
    is_last = data.ts.notnull() & data.ts.shift(time=-1).isnull()
    return data[name].where(is_last, 0).sum("time", skipna=False).where(data.ok)


def transform_summary(data: xr.Dataset) -> list[str]:
    """The lines that are printed of the transformations."""
    table, count, horizons = transform_table(data), data.sizes["start"], data.ts.max("time")
    shown = table.filter([*data.failure.dims, *_SHOWN])
    same = (data.outcome.isel(start=-1) >= 0).equals(data.outcome.isel(start=0) >= 0)
    starts = f"{count:,} held-out start{'s' * (count > 1)}" if same else "the held-out starts"
    until = f", to t = {float(horizons.max()):g}" * bool(horizons.min() == horizons.max())
    lines = [
        f"Median gains over {starts}{until}",
        _text(shown.rename(columns={"gain_in_theta": "gain in θ"})),
        *_slopes(data),
        *grouped("Warning", texts(data, "warning")),
        *_unfinished(table),
    ]
    if unresolved := int((table.finished - table.with_gain).sum()):
        lines.append(f"Starts too near the solver's error to give a gain: {unresolved:,}")
    return lines


def rule_summary(data: xr.Dataset) -> list[str]:
    """The lines that are printed of the rules."""
    pooled = ["seed"] * ("seed" in data.dims)
    table = rule_table(data, pooled)
    unseen = [name for name in _OUTCOMES[1:] if not table[name].to_numpy().any()]
    shown = table.drop(columns=["failure", *unseen])
    shown.columns = [x.removesuffix("_error") if x.endswith(ERRORS) else x for x in shown.columns]
    seeds = f" of {data.sizes['seed']:,} seeds" if data.sizes.get("seed", 1) > 1 else ""
    heading = f"Errors at the end, as medians over the finished starts{seeds}"
    return [heading, _text(shown), *_unfinished(table)]


def texts(data: xr.Dataset, name: str) -> dict[str, str]:
    """The text in a variable for each piece that has one, by the piece's name."""
    variable, found = data[name], {}
    for index in map(tuple, np.argwhere(variable.values != "")):
        point = {str(axis): variable[index][axis].item() for axis in variable.dims}
        # The first release stored no names, and each of its pieces depends on every swept key.
        own = (
            data.piece[index].item()
            if "piece" in data
            else file_name(point.pop("transform"), point)
        )
        found[own] = variable[index].item()
    return found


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


def _rows(data: xr.Dataset, columns: Mapping[str, xr.DataArray]) -> pd.DataFrame:
    """One row for each piece. A swept key that a piece does not depend on is left empty."""
    axes = [str(axis) for axis in data.failure.dims]
    table = xr.Dataset(columns).reset_coords(drop=True).to_dataframe(axes).reset_index()
    if "piece" not in data:
        return table
    names = pd.Series(data.piece.values.ravel())
    for key in axes[1:]:
        if not (used := names.str.contains(f",{key}=", regex=False)).all():
            table[key] = table[key].where(used)
    return table.drop(np.flatnonzero(names.duplicated()).tolist()).reset_index(drop=True)


def _counts(data: xr.Dataset, axes: str | Sequence[str] = "start") -> dict[str, xr.DataArray]:
    return {kind.name.lower(): (data.outcome == kind).sum(axes) for kind in Outcome}


def _unfinished(table: pd.DataFrame) -> list[str]:
    outcomes = np.repeat(list(Outcome), [table[name].sum() for name in _OUTCOMES])
    return [f"Not every start finished: {tally(outcomes)}"] * bool(outcomes.any())


def _text(table: pd.DataFrame) -> str:
    return table.to_string(index=False, max_rows=_ROWS, na_rep="-", float_format="{:.3g}".format)


def _largest(data: xr.Dataset, name: str) -> xr.DataArray:
    return data[name].where(data.ts.notnull(), 0).max("time", skipna=False).where(data.ok)


def _slopes(data: xr.Dataset) -> list[str]:
    """The order in h of each distance, where h and the seed are all that is swept."""
    if set(data.failure.dims) - {"seed"} != {"transform", "h"}:
        return []
    before, after = (_largest(data, name) for name in DISTANCES)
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


def _median(values: xr.DataArray, axes: str | Sequence[Hashable] = "start") -> xr.DataArray:
    # NumPy warns of a median over nothing but NaN, which here is simply unknown.
    known = values.notnull().any(axes)
    return values.where(known, 0).median(axes).where(known)
