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
from .experiment import Experiment, Piece
from .figures import draw
from .folder import Folder
from .input_files import read_inputs
from .joining import join
from .netcdf import write_dataset
from .piece import compute
from .reading import Source, read_experiment
from .results import Results, grouped, load_results
from .resuming import finished_pieces
from .sizes import require_memory_for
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
    """Run an experiment into the folder `out`, or resume it there.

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
        inputs = read_inputs(experiment)
    folder = Folder(Path(out), experiment.holding(inputs))
    if len(set(distributed.gather(folder.fingerprint, "starting an experiment"))) > 1:
        raise ValueError("The processes were given different experiments, or different files.")
    with contextlib.ExitStack() as stack:
        tables = distributed.by_writer(stack.enter_context, folder.claimed())
        experiment = Experiment.model_validate(tables, context=experiment.home).holding(inputs)
        stack.enter_context(_resumable(folder))
        progress = progress if distributed.is_writer() else False
        failures = _compute_missing(experiment, folder, keep_going, progress)
        if len(failures) == experiment.piece_count():
            raise RuntimeError("\n".join(["No piece finished.", *grouped("Failed", failures)]))
        distributed.by_writer(_write_results, experiment, folder, failures, figures)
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


def _compute_missing(
    experiment: Experiment, folder: Folder, keep_going: bool, progress: bool | None
) -> dict[str, str]:
    pieces, failures = experiment.pieces(), {}
    finished = distributed.by_writer(finished_pieces, experiment, folder)
    missing = [piece for piece, done in zip(pieces, finished, strict=True) if not done]
    if any(finished):
        _log.info("Resuming: %d of %d pieces are already saved", sum(finished), len(pieces))
    with progress_bar("Experiment", len(missing), progress) as bar:
        for number, piece in enumerate(missing, sum(finished) + 1):
            _log.info("Piece %d of %d: %s", number, len(pieces), piece.name)
            try:
                computed = compute(experiment, piece, progress)
            except Exception as error:
                if interrupts.pressed():  # Some libraries turn Ctrl-C into an error of their own.
                    raise KeyboardInterrupt from error
                if not keep_going or isinstance(error, distributed.ProcessLost):
                    raise
                failures[piece.name] = describe(error)
            else:
                # A failure to save, as on a full disk, ends the run: every piece would fail.
                distributed.by_writer(folder.store, piece, *computed)
            bar.update()
    return failures


def _write_results(
    experiment: Experiment, folder: Folder, failures: dict[str, str], figures: bool
) -> None:
    pieces = [piece for piece in experiment.pieces() if piece.name not in failures]
    dataset = join(experiment, {piece.name: _saved(folder, piece) for piece in pieces}, failures)
    dataset.attrs |= {name: json.dumps(part) for name, part in folder.identity.items()}
    dataset.attrs["seeds"] = experiment.sweep.seed or [experiment.seed]
    write_dataset(folder.results, dataset)
    with replacing(folder.summary) as path:
        # With a bare line feed as the ending, a carriage return in a cell would go unquoted.
        Results(dataset).table.to_csv(path, index=False, lineterminator="\r\n")
    if figures:
        _log.info("Drawing figures")
        try:
            draw(experiment, dataset, folder)
        except Exception as error:
            error.add_note(f"This came from drawing the figures. {folder.results} is complete.")
            raise


def _saved(folder: Folder, piece: Piece) -> xr.Dataset:
    if (saved := folder.load(piece)) is None:
        raise RuntimeError(f"The piece {piece.name} has gone from {folder.path}. Run it again.")
    return saved.dataset
