"""Drawing an experiment's figures, after a run or again from its folder."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from .. import plots
from ..base.checks import require_float64
from . import schema as s
from .experiment import Experiment
from .folder import Folder
from .identity import changed_inputs, identity
from .input_files import read_inputs
from .results import Results, load_results
from .rule_figures import rule_drawings
from .transform_figures import transform_drawings
from .value_figures import may_have_grid, value_drawings

_log = logging.getLogger(__name__)
_BUNDLED = f"{__package__}.bundled."


def draw_figures(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    at: Mapping[str, object] | None = None,
    inputs: str | os.PathLike[str] | None = None,
) -> list[Path]:
    """Draw the figures of a folder of results again, solving nothing, and return the PNG files.

    Args:
        folder: one that `run_experiment` wrote.
        out: where the figures go. The default is `figures` in that folder.
        at: the point of the sweep to show, such as `{"h": 0.01}`, in place of the first.
        inputs: the folder that has the experiment's data file and modules. A few figures of a
            transformation, such as the energy, evaluate the problem, and are left out if that
            needs a file that is not found. Data are looked for in the current folder by default,
            but your modules are run only if you give this.
    """
    require_float64()
    place = Folder(Path(folder))
    if not place.results.exists():
        raise FileNotFoundError(f"There is no file {place.results}. Run the experiment to its end.")
    results = load_results(place.results)
    recorded = json.loads(results.dataset.attrs["experiment"])
    experiment = Experiment.model_validate(recorded, context=Path(inputs or ".").absolute())
    digests = json.loads(results.dataset.attrs["inputs"])
    experiment, lacking = _with_inputs(experiment, digests, may_run=inputs is not None)
    if lacking:
        _log.warning("The figures that evaluate the problem are left out. %s", lacking)
    return draw(experiment, results, place, Path(out or place.figures), at, not lacking)


def draw(
    experiment: Experiment,
    results: Results,
    folder: Folder,
    out: Path,
    at: Mapping[str, object] | None = None,
    has_problem: bool = True,
) -> list[Path]:
    """Save the figures for one point of the sweep, and for each swept key.

    A file's name ends with the keys that are held fixed in it.
    """
    given = {key: x for key, x in experiment.point(at or {}).items() if key in (at or ())}
    drawings = []
    if (data := results.transforms) is not None and "outcome" in data:
        drawings += transform_drawings(experiment, data, given, folder if has_problem else None)
    if (data := results.rules) is not None and "outcome" in data:
        drawings += rule_drawings(experiment, data, given)
    if has_problem:
        drawings += value_drawings(experiment, results, given)
    return [plots.save(drawing(), out / name)[0] for name, drawing in drawings]


def _with_inputs(
    experiment: Experiment, digests: Mapping[str, str], may_run: bool
) -> tuple[Experiment, str]:
    """The experiment with the files that its problem is made from, or the reason that it can't be.

    The results may come from someone else, so no code that they name runs unasked.
    """
    if may_have_grid(experiment):  # The values of every rule are drawn.
        needed = experiment
    elif experiment.transforms:
        needed = experiment.of(next(p for p in experiment.pieces() if p.section == "transforms"))
    else:
        return experiment, ""
    problem = needed.model_copy(update={"transforms": {}})
    code = [call.function for call in problem.calls() if not call.function.startswith(_BUNDLED)]
    if isinstance(problem.process, s.Gymnasium):
        code += [str(env) for env in experiment.values_of("process.env") if ":" in str(env)]
    way_out = "Give the folder of the experiment's files, with --inputs or inputs=."
    if code and not may_run:
        return experiment, f"They would run {code[0]}. {way_out}"
    try:
        problem = problem.holding(read_inputs(problem))
    except (OSError, ImportError) as error:
        return experiment, f"{error}. {way_out}"
    if edited := changed_inputs(digests, identity(problem)["inputs"]):
        return experiment, f"Since the run, {edited[0]} have changed."
    return experiment.holding(problem.inputs), ""
