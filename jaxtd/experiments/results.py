"""The results of an experiment: the dataset, a table with a row for each piece, and a summary."""

import dataclasses
import os
from pathlib import Path

import pandas as pd
import xarray as xr

from . import summaries
from .netcdf import read_dataset

RULE_PREFIX = "rule_"  # of the rules' variables and axes, if there are transformations too
_OF_TRANSFORMS = ("ts", "h", "objective", "outcome", "ok", "gain", "gain_in_theta")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Results:
    """What `run_experiment` found.

    Attributes:
        dataset: the contents of results.nc. Its variables begin with an axis for the
            transformations or the rules, and one for each key of the sweep.
    """

    dataset: xr.Dataset

    @property
    def transforms(self) -> xr.Dataset | None:
        """The part of `dataset` that has the fields of `Comparison`, or None if there is none."""
        data = self.dataset
        if "transform" not in data.dims:
            return None
        names = [x for x in data.data_vars if not str(x).startswith(RULE_PREFIX)]
        return data[names].drop_vars(["rule", "rule_name"], errors="ignore")

    @property
    def rules(self) -> xr.Dataset | None:
        """The part that has the rules' runs and errors, or None if there is none.

        Its first axis is `rule`, and its names are the same with and without transformations.
        """
        data = self.dataset
        if "rule" not in data.coords:
            return None
        if "transform" in data.dims:
            data = data[[x for x in data.data_vars if str(x).startswith(RULE_PREFIX)]]
            names = {str(x) for x in (*data.dims, *data.variables)} - {"rule_name"}
            data = data.rename(
                {x: x[len(RULE_PREFIX) :] for x in names if x.startswith(RULE_PREFIX)}
            )
        if "rule" in data.dims:
            return data
        return data.expand_dims("rule").assign_coords(rule_name=("rule", [data.rule_name.item()]))

    @property
    def table(self) -> pd.DataFrame:
        """summary.csv, with a row for each piece. Its medians are over the finished starts."""
        parts = {summaries.transform_table: self.transforms, summaries.rule_table: self.rules}
        tables = [table(part) for table, part in parts.items() if part is not None]
        table = pd.concat(tables, ignore_index=True)
        first = [name for name in ("transform", "rule") if name in table]
        return table.reindex(columns=[*first, *table.columns.drop(first)])

    @property
    def failures(self) -> dict[str, str]:
        """The error of each piece that failed, by its name. Starts that diverge fail no piece."""
        parts = [part for part in (self.transforms, self.rules) if part is not None]
        return {k: x for part in parts for k, x in summaries.texts(part, "failure").items()}

    def __repr__(self) -> str:
        parts = {summaries.transform_summary: self.transforms, summaries.rule_summary: self.rules}
        done = [summary(x) for summary, x in parts.items() if x is not None and "outcome" in x]
        failed = summaries.grouped("Failed", self.failures)
        return "\n".join(["\n\n".join(map("\n".join, done)), *failed])


def load_results(path: str | os.PathLike[str]) -> Results:
    """The results in a results.nc, or in the folder that holds one."""
    file = Path(path, "results.nc") if Path(path).is_dir() else Path(path)
    results = Results(dataset := read_dataset(file))
    if "transform" not in dataset.dims and "rule" not in dataset.coords:
        raise ValueError(f"{file} is one piece of an experiment. Load its results.nc.")
    required = (
        (results.transforms, (*_OF_TRANSFORMS, *summaries.DISTANCES, *summaries.REPORTED)),
        (results.rules, ("ts", "run", "outcome", "ok", "failure")),
    )
    for part, names in required:
        if part is None or ("failure" in part and (part.failure != "").all()):
            continue
        if lacking := [name for name in names if name not in part.variables]:
            raise ValueError(f"{file} lacks the variables {lacking}. Open it with xarray.")
    return results
