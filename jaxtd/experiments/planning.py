"""A dry run: the pieces of an experiment, which of them a folder has, and the result's size."""

import dataclasses
import os
from pathlib import Path

from ..base.checks import require_float64
from .construction import setting_of
from .experiment import AXES, Experiment
from .folder import Folder
from .identity import fingerprint
from .input_files import read_inputs
from .inventory import Inventory
from .reading import Source, read_experiment
from .resuming import finished_pieces
from .sizes import cell_count, parameter_count, piece_bytes

_UNITS = ("bytes", "kB", "MB", "GB", "TB")


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """What a run would do.

    Attributes:
        done: for each piece by its name, in the order in which they run, whether it is saved.
        unused: the saved pieces that the experiment does not ask for. They are kept.
        size: about how many bytes of arrays results.nc will hold.
    """

    done: dict[str, bool]
    unused: list[str]
    size: int

    def __repr__(self) -> str:
        count, done = len(self.done), sum(self.done.values())
        power = min((len(str(self.size)) - 1) // 3, len(_UNITS) - 1)
        return "\n".join(
            [
                *(f"{'done' if saved else 'to do':6}  {name}" for name, saved in self.done.items()),
                *(f"unused  {name}" for name in self.unused),
                f"{count:,} piece{'s' * (count > 1)}: {done:,} done, {count - done:,} to do.",
                f"The arrays in results.nc will take about {self.size / 1000**power:,.1f} "
                f"{_UNITS[power]}, and pieces/ at most as much again.",
            ]
        )


def plan_experiment(experiment: Source, out: str | os.PathLike[str] | None = None) -> Plan:
    """What `run_experiment` would do in the folder `out`. It writes nothing.

    It raises if the run would refuse the folder.
    """
    experiment = read_experiment(experiment)
    require_float64()
    experiment, finished, unused = experiment.holding(read_inputs(experiment)), {}, []
    if out is not None:
        inventory = Inventory(Folder(Path(out)), experiment)
        experiment, finished = inventory.experiment, finished_pieces(inventory)
        unused = [saved.name for saved in inventory.unused()]
    done = {piece.name: piece.name in finished for piece in experiment.pieces()}
    return Plan(done, unused, _size(experiment))


def _size(experiment: Experiment) -> int:
    """Each place in the results is padded to the size of the largest piece."""
    largest, counts = dict.fromkeys(AXES, 0), {}
    for piece in experiment.pieces_of_first_seed():
        one = experiment.of(piece)
        key = fingerprint(one.model_dump(include={"process", "value"})), one.has_action_values()
        if key not in counts:
            counts[key] = parameter_count(one) or setting_of(one).td.value.size
        largest[piece.section] = max(largest[piece.section], piece_bytes(one, counts[key]))
    return sum(size * cell_count(experiment, section) for section, size in largest.items())
