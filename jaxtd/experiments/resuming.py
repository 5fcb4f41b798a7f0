"""Checkpoint validation: which saved pieces a resumed run can keep.

The same tables and files can stand for another problem than when a folder was begun: a later
release may read a log as another chain, or a module that the user's own imports may have changed.
So the saved numbers are compared with the problem as it is now.
"""

from pathlib import Path

import jax
import numpy as np
import xarray as xr

from ..rules.td import TD
from ..simulation.simulate import simulate
from ..transforms import storage
from ..transforms.report import Report
from ..transforms.transform import load_transform
from .construction import Setting, setting_of
from .experiment import Experiment
from .identity import provenance
from .inventory import Inventory, Saved
from .piece import nearly_equal, state_labels
from .rule_piece import speeds
from .transform_piece import REPORT_SCALARS

_STARTS = 8  # This many starts are solved again, to compare the flows.
_NOISE = 1000  # Two solves of one problem may differ by this many times the tolerance.
_KINK_TOLERANCE = 1e-5


class OtherProblem(Exception):
    """A piece is intact, but was computed for another problem."""


def finished_pieces(inventory: Inventory) -> dict[str, str]:
    """The name under which each piece of the experiment is saved, if it is saved intact.

    Of the pieces that checksums cover, only the first of each table is compared with the problem.
    """
    experiment, folder = inventory.experiment, inventory.folder
    finished, compared, solved = {}, set(), False
    # If the sweep has moved on from every saved piece, one still shows what the folder is about.
    files = inventory.identity["inputs"].keys()
    others = [(None, x) for x in inventory.unused() if x.origin.inputs.keys() <= files]
    for name, saved in inventory.found.items() or others[:1]:
        intact = True
        if not (saved.checked and saved.origin.table in compared):
            data, one = folder.load(saved.name), experiment.with_tables(saved.origin.settings)
            setting = setting_of(one)
            try:
                compare_arrays(data, setting)
                if one.transforms:
                    path = folder.transform_file(saved.name)
                    intact, report = _stored_report(data, path, setting)
                    # Without a T, only the flows show the stationary distribution, by a solve.
                    upgraded = not saved.checked or data.versions != provenance()["versions"]
                    if intact and report is None and upgraded and not solved:
                        solved = _compare_flows(data, one, setting)
                    intact = intact and (saved.checked or _scalars_agree(data, setting, report))
            except OtherProblem as difference:
                raise FileExistsError(_refusal(inventory, saved, str(difference))) from None
        if saved.checked:
            compared.add(saved.origin.table)
        if name and intact:
            finished[name] = saved.name
    return finished


def _refusal(inventory: Inventory, saved: Saved, difference: str) -> str:
    folder, inputs = inventory.folder, " or ".join(saved.origin.inputs) or "the data or model"
    opens = " load_results still opens it." if folder.results.exists() else ""
    return (
        f"{folder.path} holds results for another problem than this experiment now gives, so "
        f"nothing was written. In the piece {saved.name}, {difference} Either this release of "
        f"jaxtd reads {inputs} differently, as its changelog says, or something that your "
        "functions use has changed. Choose another folder, or give the old problem back with keys "
        f"such as value.trainable or process.done.{opens}"
    )


def compare_arrays(data: xr.Dataset, setting: Setting) -> None:
    """Raise `OtherProblem` unless a piece has the sizes, values and starts of `setting`."""
    td, starts, _ = setting
    if (size := data.sizes.get("parameter", int(data.parameter_count))) != td.value.size:
        raise OtherProblem(f"θ has {size:,} parameters, and now it has {td.value.size:,}.")
    if not nearly_equal(data.true_values.values, td.true_values):
        raise OtherProblem("the process has other states or true values than it has now.")
    if "starts" in data and not nearly_equal(data.starts.values, starts):
        raise OtherProblem("the starts are not those that are drawn now.")
    # At a fixed point the speed is rounding alone, which differs between machines.
    if "initial_speed" in data and not np.allclose(
        data.initial_speed, speeds(setting), 1e-7, 1e-12 * np.abs(starts).max(), equal_nan=True
    ):
        raise OtherProblem("the rule's update at the starts is not what it is now.")


def _stored_report(data: xr.Dataset, path: Path, setting: Setting) -> tuple[bool, Report | None]:
    """Whether the piece's T is intact, and its report if it has one that can be loaded."""
    if not data.report.item():
        return True, None
    assert isinstance(setting.td, TD)
    try:
        storage.read(path, setting.td.value, None)
    except storage.MisfitError:  # It holds the weights of the user's own network.
        return True, None
    except (FileNotFoundError, ValueError):
        return False, None
    try:
        return True, load_transform(path, setting.td).report
    except ValueError as error:
        raise OtherProblem(f"T does not fit the problem: {error}") from None


def _compare_flows(data: xr.Dataset, one: Experiment, setting: Setting) -> bool:
    """Solve again from a few starts. False if none had finished, so that nothing was compared."""
    td, starts, ts = setting
    if not (chosen := np.flatnonzero(data.ok.values)[:_STARTS]).size:
        return False
    old, options = data.isel(start=chosen), one.solver.arguments()

    @jax.jit  # A traced solve stays in this process, which alone has the folder.
    def solve(starts: jax.Array) -> list[jax.Array | None]:
        return [simulate(td, starts, ts, flow, **options).theta for flow in ("td", "gradient")]

    theta, gradient = map(np.asarray, solve(starts[chosen]))
    errors = np.abs(np.linalg.norm(theta - gradient, axis=-1) - old.distance.values)
    if "gradient" in old:
        errors = np.maximum(errors, np.linalg.norm(gradient - old.gradient.values, axis=-1))
    tolerance = max(one.solver.rtol, _KINK_TOLERANCE * ("error" in old or not td.value.smoothness))
    noise = tolerance * np.linalg.norm(theta, axis=-1).max(axis=1) + options.get("atol", 0)
    if np.median(errors.max(axis=1) - _NOISE * noise) > 0:
        raise OtherProblem("the flows are not those that the process and value function give now.")
    return True


def _scalars_agree(data: xr.Dataset, setting: Setting, report: Report | None) -> bool:
    """Whether the scalars and labels of a piece have their expected values.

    The first release wrote no checksum that covers them.
    """
    td, known = setting.td, report or Report("given")
    assert isinstance(td, TD)
    expected = {"parameter_count": td.value.size, "state": state_labels(td)}
    if report or not data.report.item():
        expected |= {name: getattr(known, name) for name in (*REPORT_SCALARS, "objective")}
    same = all(data[name].variable.equals(_like(data[name], x)) for name, x in expected.items())
    return same and nearly_equal(data.h.values, td.h)


def _like(variable: xr.DataArray, values: object) -> xr.Variable:
    return xr.Variable(variable.dims, np.asarray(values))
