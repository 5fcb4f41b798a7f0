"""The list of all checks, and the runner that saves their table and figures."""

import csv
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...base.files import replacing
from ...plots.canvas import save
from . import convergence, nonlinear_conditions, sampled_td, transformation, ultimate_bounds
from .findings import Check, Entries, Finding, Picture, Row

CHECKS: tuple[Check, ...] = (
    convergence.flows,
    transformation.general_flow,
    transformation.example,
    transformation.example_equilibria,
    transformation.existence,
    ultimate_bounds.ultimate_bound,
    ultimate_bounds.linear_remainder,
    ultimate_bounds.largest_h,
    ultimate_bounds.example_bound,
    ultimate_bounds.learned_bound,
    ultimate_bounds.energy_offset,
    nonlinear_conditions.kernel,
    transformation.operators,
    sampled_td.algorithm,
    convergence.lemmas,
    convergence.mean_rate,
    sampled_td.sampled_flow,
    sampled_td.finite_time,
    nonlinear_conditions.geometry,
    nonlinear_conditions.divergence,
    nonlinear_conditions.other_algorithms,
)


def reproduce(
    checks: Iterable[Check], out: str | os.PathLike[str], keep_going: bool = True
) -> Iterator[Row]:
    """Yield each row once it is computed, and write `reproduction.csv` and `figures/` in `out`.

    A check that raises an error gives a row that disagrees, unless `keep_going` is false.
    """
    folder, rows = Path(out), []
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for check in checks:
        for entry in _guarded(check) if keep_going else check():
            if isinstance(entry, Picture):
                save(entry.ax, folder / "figures" / entry.name)
            else:
                rows.append(entry.cells())
                yield entry
    # Spreadsheets need the byte-order mark to read θ.
    with (
        replacing(folder / "reproduction.csv") as path,
        path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


def _guarded(check: Check) -> Entries:
    try:
        yield from check()
    except Exception as error:
        failure = Finding(f"{type(error).__name__}: {error}", False)
        yield Row(check.__name__, "The check runs to its end", [failure])
