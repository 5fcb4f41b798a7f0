"""The piece of a transformation: make T, and compare the flows with and without it."""

import dataclasses

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float

from ..base import distributed, interrupts
from ..dynamics.bracket import Field
from ..dynamics.regions import Box, Trajectories
from ..rules.td import TD
from ..simulation.compare import Comparison, compare
from ..transforms.affine import affine_transform
from ..transforms.learning import learn_transform
from ..transforms.neural.settings import LearningSettings
from ..transforms.report import Report
from ..transforms.transform import Transform
from . import schema as s
from .construction import Setting, draw_starts
from .experiment import Experiment
from .input_files import function_of
from .piece import Variables, by_start, labelled, nearly_equal
from .process_construction import key_for

REPORT_SCALARS = ("residual", "smallest_stretch", "largest_stretch", "separation")


def run_transform(
    one: Experiment, setting: Setting, progress: bool | None
) -> tuple[xr.Dataset, Transform | None]:
    """The results of an experiment's one transformation, and its T if that can be saved."""
    td, starts, ts = setting
    assert isinstance(td, TD)
    transform = _transform(one, td, float(ts[-1]), progress)
    interrupted = isinstance(transform, Transform) and transform.report.interrupted
    if interrupted or interrupts.pressed():  # `learn_transform` answers Ctrl-C by returning.
        raise KeyboardInterrupt
    transform = distributed.agreed(transform)
    if jax.process_count() > 1:
        _require_agreement(td, starts, transform)
    saved = transform if isinstance(transform, Transform) else None
    remainder = one.keep.trajectories and one.keep.remainder
    options = one.solver.arguments() | {"remainder": remainder, "progress": progress}
    result = compare(td, transform, starts, ts, **options)
    report = _report(saved.report if saved else Report("given"), bool(saved))
    variables = {**_comparison(result), "h": float(td.h), **report}
    return labelled(one, setting, variables).assign_coords(ts=("time", ts)), saved


def _transform(one: Experiment, td: TD, horizon: float, progress: bool | None) -> Field:
    [table] = one.transforms.values()
    if isinstance(table, s.Function):
        return function_of(one, table)(td)
    if isinstance(table, s.Affine):
        return affine_transform(td, table.least_squares)
    if table.box:
        region = Box(table.box.low, table.box.high)
    else:
        region = Trajectories(draw_starts(one, td.value, training=True), horizon)
    key = key_for(one.seed, "learning")
    options = table.arguments("box")
    options["settings"] = LearningSettings(**options.get("settings", {}))
    return learn_transform(td, region, key=key, progress=progress, **options)


def _require_agreement(td: TD, starts: Float[np.ndarray, "start m"], transform: Field) -> None:
    """Raise unless the problem and T equal process 0's, since the processes share the starts."""
    shifts = jax.vmap(td.checked_transform(transform))(jax.device_put(starts))
    for name, own in {"problem": td.field(starts), "T": shifts}.items():
        if not nearly_equal(own, distributed.agreed(own)):
            raise ValueError(
                f"Its {name} is not that of process 0. Your functions must give the same in every "
                "process, except that a T that is an equinox module gets process 0's arrays."
            )


def _comparison(result: Comparison) -> Variables:
    names = [field.name for field in dataclasses.fields(result) if field.name != "ts"]
    arrays = {name: getattr(result, name) for name in [*names, "ok"]}
    why = arrays.pop("why_no_remainder")
    return {**by_start(arrays), "why_no_remainder": why or ""}


def _report(report: Report, known: bool) -> Variables:
    useless = report.held_out and not report.helps
    singular = report.invertible is False or report.folds
    return {name: float(getattr(report, name)) for name in REPORT_SCALARS} | {
        "objective": report.objective,
        "report": str(report) if known else "",
        "warning": report.verdict if useless or singular or report.obstruction else "",
    }
