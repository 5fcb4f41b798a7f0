"""`run_experiment`: compute the pieces that a folder lacks, then write the joined results."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import xarray as xr

from ..base import distributed, interrupts
from ..base.checks import require_float64
from ..base.files import replacing
from ..base.progress import progress_bar
from ..transforms.transform import Transform
from .construction import setting_of
from .experiment import AXES, Experiment
from .figures import draw
from .folder import Folder
from .identity import fingerprint, identity, origins
from .input_files import read_inputs
from .inventory import Inventory
from .joining import join
from .keys import Tables
from .netcdf import write_dataset
from .reading import Source, read_experiment
from .results import Results, load_results
from .resuming import finished_pieces
from .rule_piece import run_rule
from .sizes import cell_count, require_memory_for, require_memory_for_piece
from .summaries import grouped
from .transform_piece import run_transform
from .user_code import describe

_log = logging.getLogger(__name__)


@interrupts.watching()
def run_experiment(
    experiment: Source,
    out: str | os.PathLike[str],
    *,
    figures: bool = True,
    keep_going: bool = True,
    progress: bool | None = None,
) -> Results | None:
    """Run an experiment into the folder `out`, or resume or extend it there.

    Under `jax.distributed` every process makes this call, and process 0 alone uses `out`. The
    others return None.

    Args:
        experiment: a TOML file, a bundled name or a dictionary, as in `read_experiment`.
        figures: whether to draw them.
        keep_going: whether a piece that fails is listed in `failures` instead of raising at once.
        progress: show bars. By default long work does so in a terminal.
    """
    experiment = read_experiment(experiment)
    require_float64()
    with distributed.together():
        require_memory_for(experiment)
        experiment = experiment.holding(read_inputs(experiment))
        folder = Folder(Path(out))
    if len(set(distributed.gather(fingerprint(identity(experiment)), "starting a run"))) > 1:
        raise ValueError("The processes were given different experiments, or different files.")
    with contextlib.ExitStack() as stack:
        distributed.by_writer(stack.enter_context, folder.locked())
        tables, finished = distributed.by_writer(_take_over, folder, experiment)
        experiment = experiment.with_tables(tables)
        stack.enter_context(_resumable(folder))
        progress = progress if distributed.is_writer() else False
        failures = _compute_missing(experiment, folder, finished, keep_going, progress)
        if len(failures) == experiment.piece_count():
            raise RuntimeError("\n".join(["No piece finished.", *grouped("Failed", failures)]))
        distributed.by_writer(_write_results, experiment, folder, finished, failures, figures)
        return load_results(folder.results) if distributed.is_writer() else None


def resuming_note(out: str | os.PathLike[str]) -> str:
    """What to tell a user whose run was stopped."""
    return f"Finished pieces are kept in {out}. Run this again to carry on."


@contextlib.contextmanager
def _resumable(folder: Folder) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, OSError) as stop:
        stop.add_note(resuming_note(folder.path))
        raise


def _take_over(folder: Folder, experiment: Experiment) -> tuple[Tables, dict[str, str]]:
    """The tables with the folder's defaults, and the name under which each piece is saved.

    It writes nothing until the folder is known to be this experiment's.
    """
    inventory = Inventory(folder, experiment)
    finished = finished_pieces(inventory)
    folder.begin(inventory.identity, inventory.earlier)
    if unused := len(inventory.unused()):
        _log.info("Saved pieces that this experiment does not use, and that are kept: %d", unused)
    return inventory.identity["experiment"], finished


def _compute_missing(
    experiment: Experiment,
    folder: Folder,
    finished: dict[str, str],
    keep_going: bool,
    progress: bool | None,
) -> dict[str, str]:
    pieces, failures = experiment.pieces(), {}
    missing = [piece for piece in pieces if piece.name not in finished]
    origin = origins(experiment, identity(experiment)["inputs"])
    cells = {section: cell_count(experiment, section) for section in AXES}
    if finished:
        _log.info("Resuming: %d of %d pieces are already saved", len(finished), len(pieces))
    with progress_bar("Experiment", len(missing), progress) as bar:
        for number, piece in enumerate(missing, len(finished) + 1):
            _log.info("Piece %d of %d: %s", number, len(pieces), piece.name)
            try:
                computed = _compute(experiment.of(piece), cells[piece.section], progress)
            except Exception as error:
                if interrupts.pressed():  # Some libraries turn Ctrl-C into an error of their own.
                    raise KeyboardInterrupt from error
                if not keep_going or isinstance(error, distributed.ProcessLost):
                    raise
                failures[piece.name] = describe(error)
            else:
                # A failure to save, as on a full disk, ends the run: every piece would fail.
                distributed.by_writer(folder.store, piece.name, origin[piece.name], *computed)
            bar.update()
    return failures


@distributed.together()
def _compute(
    one: Experiment, cells: int, progress: bool | None
) -> tuple[xr.Dataset, Transform | None]:
    setting = setting_of(one)
    require_memory_for_piece(one, setting.td.value.size, cells)
    if one.transforms:
        return run_transform(one, setting, progress)
    return run_rule(one, setting, progress), None


def _write_results(
    experiment: Experiment,
    folder: Folder,
    finished: dict[str, str],
    failures: dict[str, str],
    figures: bool,
) -> None:
    for name, saved in finished.items():
        folder.copy_transform(saved, name)
    names = [piece.name for piece in experiment.pieces() if piece.name not in failures]
    stored = {name: folder.load(finished.get(name, name)) for name in names}
    dataset = join(experiment, stored, failures)
    dataset.attrs |= {name: json.dumps(part) for name, part in identity(experiment).items()}
    dataset.attrs["seeds"] = experiment.values_of("seed")
    write_dataset(folder.results, dataset)
    with replacing(folder.summary) as path:
        # With a bare line feed as the ending, a carriage return in a cell would go unquoted.
        Results(dataset).table.to_csv(path, index=False, lineterminator="\r\n")
    if figures:
        _log.info("Drawing figures")
        try:
            draw(experiment, Results(dataset), folder, folder.figures)
        except Exception as error:
            error.add_note(f"This came from drawing the figures. {folder.results} is complete.")
            raise
