"""One piece of an experiment: make T, compare the flows, and label the result's axes."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np
import xarray as xr
from jaxtyping import ArrayLike

from ..base import distributed, interrupts
from ..dynamics.bracket import Field
from ..dynamics.regions import Box, Trajectories
from ..rules.td import TD
from ..simulation.compare import Comparison, compare
from ..transforms.affine import affine_transform
from ..transforms.learning import learn_transform
from ..transforms.report import Report
from ..transforms.transform import Transform
from . import schema as s
from .construction import Setting, draw_starts, key_for, setting_of
from .experiment import Experiment, Piece
from .input_files import function_of
from .sizes import require_memory_for

# Data variables as `xr.Dataset` takes them: a scalar, or the names of its axes and an array.
_Variables = Mapping[str, float | str | tuple[str | tuple[str, ...], np.ndarray]]

_AXES = ("start", "time", "parameter")
REPORT_SCALARS = ("residual", "smallest_stretch", "largest_stretch", "separation")


@distributed.together()
def compute(
    experiment: Experiment, piece: Piece, progress: bool | None
) -> tuple[xr.Dataset, Transform | None]:
    """The results of `piece`, and its T if that is one that can be saved."""
    one = experiment.at(**piece.point)
    td, starts, ts = setting = setting_of(one)
    require_memory_for(experiment, td.value.size)
    transform = _transform(one, piece.transform, td, progress)
    interrupted = isinstance(transform, Transform) and transform.report.interrupted
    if interrupted or interrupts.pressed():  # `learn_transform` answers Ctrl-C by returning.
        raise KeyboardInterrupt
    transform = distributed.agreed(transform)
    if jax.process_count() > 1:
        _require_agreement(setting, transform)
    saved = transform if isinstance(transform, Transform) else None
    remainder = one.keep.trajectories and one.keep.remainder
    options = one.solver.arguments() | {"remainder": remainder, "progress": progress}
    result = compare(td, transform, starts, ts, **options)
    report = _report(saved.report if saved else Report("given"), bool(saved))
    variables = {**_comparison(result), **_problem(setting), **report}
    dataset = xr.Dataset(variables, {"ts": ("time", ts), "state": state_labels(td)})
    return dataset if one.keep.trajectories else dataset.drop_dims("parameter"), saved


def _transform(one: Experiment, name: str, td: TD, progress: bool | None) -> Field:
    table = one.transforms[name]
    if isinstance(table, s.Function):
        return function_of(one, table)(td)
    if isinstance(table, s.Affine):
        return affine_transform(td, table.least_squares)
    if table.box:
        region = Box(table.box.low, table.box.high)
    else:
        region = Trajectories(draw_starts(one, td.value, training=True), one.times.horizon)
    key = key_for(one.seed, "learning")
    return learn_transform(td, region, key=key, progress=progress, **table.arguments("box"))


def _require_agreement(setting: Setting, transform: Field) -> None:
    """Raise unless the problem and T equal process 0's, since the processes share the starts."""
    td, starts, _ = setting
    shifts = jax.vmap(td.checked_transform(transform))(jax.device_put(starts))
    for name, own in {"problem": td.field(starts), "T": shifts}.items():
        if not nearly_equal(own, distributed.agreed(own)):
            raise ValueError(
                f"Its {name} is not that of process 0. Your functions must give the same in every "
                "process, except that a T that is an equinox module gets process 0's arrays."
            )


def nearly_equal(one: ArrayLike, other: ArrayLike) -> bool:
    """Whether two arrays differ by no more than the rounding of another machine."""
    one, other = np.asarray(one), np.asarray(other)
    size = np.abs(one[np.isfinite(one)]).max(initial=0)
    return one.shape == other.shape and np.allclose(one, other, 0, 1e-9 * size, equal_nan=True)


def _comparison(result: Comparison) -> _Variables:
    names = [field.name for field in dataclasses.fields(result) if field.name != "ts"]
    arrays = {name: getattr(result, name) for name in [*names, "ok"]}
    why = arrays.pop("why_no_remainder")
    return {
        name: (_AXES[: array.ndim], np.asarray(array))
        for name, array in arrays.items()
        if array is not None
    } | {"why_no_remainder": why or ""}


def _problem(setting: Setting) -> _Variables:
    td = setting.td
    return {
        "h": float(td.h),
        "parameter_count": td.value.size,
        "starts": (("start", "parameter"), setting.starts),
        "true_values": ("state", np.asarray(td.process.true_values)),
    }


def _report(report: Report, known: bool) -> _Variables:
    useless = report.held_out and not report.helps
    singular = report.invertible is False or report.folds
    return {name: float(getattr(report, name)) for name in REPORT_SCALARS} | {
        "objective": report.objective,
        "report": str(report) if known else "",
        "warning": report.verdict if useless or singular or report.obstruction else "",
    }


def state_labels(td: TD) -> np.ndarray:
    """The labels of the states, as netCDF can hold them."""
    chain = td.process.chain
    labels = chain.states if chain else range(td.value.state_count)
    numbered = all(isinstance(label, int) and abs(label) < 2**63 for label in labels)
    return np.array([label if numbered else str(label) for label in labels])
