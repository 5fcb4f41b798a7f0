"""Computing one piece of an experiment: make T, compare the flows, and label the result."""

import dataclasses
from typing import Any

import numpy as np
import xarray as xr

from ..base.team import together
from ..dynamics.bracket import Field
from ..dynamics.regions import Box, Trajectories
from ..dynamics.td import TD
from ..simulation.compare import compare
from ..simulation.comparison import Comparison
from ..transforms.affine import affine_transform
from ..transforms.learning import learn_transform
from ..transforms.report import Report
from ..transforms.transform import Transform
from . import schema as s
from .experiment import Experiment, Piece
from .setting import Setting, draw_starts, experiment_setting, stream
from .sizes import require_room
from .user_code import bound

_AXES = ("start", "time", "parameter")
_FIGURES = ("residual", "smallest_stretch", "largest_stretch", "separation")


def compute(
    experiment: Experiment, piece: Piece, progress: bool | None
) -> tuple[xr.Dataset, Transform | None]:
    """The results of `piece`, and its T if that is one that can be saved."""
    one = experiment.at(**piece.point)
    # Processes agree after each stage, so that none enters a solve that another has given up.
    setting = together(experiment_setting, one)
    together(require_room, experiment, setting.td.value.size)
    transform = together(_transform, one, piece.transform, setting.td, progress)
    made_here = transform if isinstance(transform, Transform) else None
    if made_here and made_here.report.interrupted:
        raise KeyboardInterrupt
    remainder = one.keep.trajectories and one.keep.remainder
    options = one.solver.arguments() | {"remainder": remainder, "progress": progress}
    td, starts, ts = setting
    result = together(lambda: compare(td, transform, starts, ts, **options))
    variables = _comparison(result) | _problem(setting)
    variables |= _report(made_here.report if made_here else Report("given"), bool(made_here))
    dataset = xr.Dataset(variables, {"ts": ("time", ts), "state": _labels(td)})
    return dataset if one.keep.trajectories else dataset.drop_dims("parameter"), made_here


def _transform(one: Experiment, name: str, td: TD, progress: bool | None) -> Field:
    table = one.transforms[name]
    if isinstance(table, s.Function):
        return bound(table, one.home)(td)
    if isinstance(table, s.Affine):
        return affine_transform(td, table.least_squares)
    if table.box:
        region = Box(table.box.low, table.box.high)
    else:
        region = Trajectories(draw_starts(one, td.value, training=True), one.times.horizon)
    key = stream(one.seed, "learning")
    return learn_transform(td, region, key=key, progress=progress, **table.arguments("box"))


def _comparison(result: Comparison) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(result) if field.name != "ts"]
    arrays = {name: getattr(result, name) for name in [*names, "ok"]}
    why = arrays.pop("why_no_remainder")
    return {
        name: (_AXES[: array.ndim], np.asarray(array))
        for name, array in arrays.items()
        if array is not None
    } | {"why_no_remainder": why or ""}


def _problem(setting: Setting) -> dict[str, Any]:
    td = setting.td
    return {
        "h": float(td.h),
        "parameter_count": td.value.size,
        "starts": (("start", "parameter"), setting.starts),
        "true_values": ("state", np.asarray(td.process.true_values)),
    }


def _report(report: Report, known: bool) -> dict[str, Any]:
    useless = report.held_out and not report.helps
    singular = report.invertible is False or report.folds
    return {name: float(getattr(report, name)) for name in _FIGURES} | {
        "objective": report.objective,
        "report": str(report) if known else "",
        "warning": report.verdict if useless or singular or report.obstruction else "",
    }


def _labels(td: TD) -> np.ndarray:
    chain = td.process.chain
    labels = chain.states if chain else range(td.value.state_count)
    numbered = all(isinstance(label, int) and abs(label) < 2**63 for label in labels)
    return np.array([label if numbered else str(label) for label in labels])
