"""The pieces that a folder holds, and which pieces of an experiment they are. It only reads.

A piece is known by its settings and not by its name, which grows with the sweep. Each piece holds
its own settings. Those of the first release instead hold the fingerprint of a whole experiment,
which experiment.json keeps for as long as the folder has any of them.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .experiment import Experiment
from .folder import Folder, readable
from .identity import (
    Identity,
    Origin,
    changed_inputs,
    changes,
    fingerprint,
    identity,
    origins,
    with_earlier_defaults,
    with_restoring_keys,
)
from .results import Results

_SHOWN = 8  # keys in one message


class Saved(NamedTuple):
    """A finished piece, under the name of its file.

    Attributes:
        checked: whether checksums cover all of it and its T.
        has_transform: False if its T is missing or damaged.
    """

    name: str
    origin: Origin
    checked: bool
    has_transform: bool


class Inventory:
    """What `folder` holds of `experiment`. Raises `FileExistsError` if that would change a piece.

    Attributes:
        experiment: with the defaults that the folder was begun with.
        origins: what each of its pieces is made from, by name.
        saved: every piece in the folder that can be read.
        found: the saved piece for each piece of the experiment that has one, by the latter's name.
        earlier: the experiments whose fingerprints the saved pieces hold.
    """

    def __init__(self, folder: Folder, experiment: Experiment) -> None:
        self.folder, records = folder, folder.recorded()
        if records and folder.contents():
            tables = with_earlier_defaults(experiment, records[0]["experiment"])
            experiment = experiment.with_tables(tables)
        self.experiment, self.identity = experiment, identity(experiment)
        self.origins = origins(experiment, self.identity["inputs"])
        # If experiment.json is damaged, the pieces may still be this very experiment's.
        self._known = {fingerprint(each): each for each in (self.identity, *records)}
        self._read_earlier: dict[tuple[str, bool], dict[str, Origin]] = {}
        self.saved = [saved for path in folder.piece_files() if (saved := self._read(path))]
        used = {key for key, _ in self._read_earlier}
        self.earlier = [each for key, each in self._known.items() if key in used]
        if not (records or self.saved) and (taken := folder.contents(with_record=True)):
            raise FileExistsError(
                f"{taken[0]} is not known to belong to this experiment, since {folder.record} is "
                "missing, damaged or not jaxtd's, so nothing was written. Choose another folder, "
                "or move that away."
            )
        self.found = self._matched()
        if records[:1] != [self.identity]:
            self._require_results_are_kept()

    def unused(self) -> list[Saved]:
        """The saved pieces that the experiment does not ask for."""
        used = {saved.name for saved in self.found.values()}
        return [saved for saved in self.saved if saved.name not in used]

    def _read(self, path: Path) -> Saved | None:
        if (dataset := readable(path)) is None:
            return None
        attributes, name = dataset.attrs, path.name.removesuffix(".nc")
        digest = attributes.get("transform_sha256")
        try:
            origin = self._origin(attributes, checked=digest is not None)
        except (KeyError, TypeError, ValueError):
            origin = None
        if origin is None or attributes["piece"] != name:
            raise FileExistsError(
                f"{path} belongs to another experiment or piece, or to a later jaxtd, so nothing "
                "was written. Choose another folder, or move that away."
            )
        return Saved(name, origin, digest is not None, self.folder.has_transform(name, digest))

    def _origin(self, attributes: Mapping[str, str], checked: bool) -> Origin:
        name = attributes["piece"]
        if "origin" in attributes:
            origin = Origin(**json.loads(attributes["origin"]))
            one = self.experiment.with_tables(origin.settings)  # It fills in keys that are newer.
            return origin._replace(settings=one.settings(one.pieces()[0]))
        if (key := (attributes["fingerprint"], checked)) not in self._read_earlier:
            tables, inputs = self._known[key[0]]["experiment"], self._known[key[0]]["inputs"]
            if not checked:
                tables = with_restoring_keys(tables, self.identity["experiment"])
            self._read_earlier[key] = origins(self.experiment.with_tables(tables), inputs)
        return self._read_earlier[key][name]

    def _matched(self) -> dict[str, Saved]:
        names = {fingerprint(origin.settings): name for name, origin in self.origins.items()}
        by_table = {origin.table: origin for origin in self.origins.values()}
        found: dict[str, Saved] = {}
        for saved in self.saved:
            name = names.get(fingerprint(saved.origin.settings))
            now = self.origins[name] if name else by_table.get(saved.origin.table)
            if edits := changes(saved.origin, now or next(iter(by_table.values()))):
                raise self._refusal(saved.name, edits)
            if saved.name in self.origins and saved.name != name:  # Its file would be replaced.
                raise self._refusal(saved.name, [self.origins[saved.name].table])
            # A piece that was damaged under an earlier name has been computed again under this one.
            if name and saved.has_transform and (name not in found or saved.name == name):
                found[name] = saved
        return {name: found[name] for name in self.origins if name in found}

    def _require_results_are_kept(self) -> None:
        """Refuse to drop a piece from results.nc if that has the only copy of it."""
        if (dataset := readable(self.folder.results)) is None or "experiment" not in dataset.attrs:
            return
        old = Identity(**{key: json.loads(dataset.attrs[key]) for key in ("experiment", "inputs")})
        names = {saved.name for saved in self.saved} | Results(dataset).failures.keys()
        kept = [saved.origin for saved in self.saved]
        if not changed_inputs(old["inputs"], self.identity["inputs"]):
            kept += self.origins.values()
        settings = {fingerprint(origin.settings) for origin in kept}
        held = origins(self.experiment.with_tables(old["experiment"]), old["inputs"])
        for name, origin in held.items():
            if name not in names and fingerprint(origin.settings) not in settings:
                raise FileExistsError(
                    f"{self.folder.results} has the only copy of the piece {name}, which this "
                    "experiment would change or drop, so nothing was written. Choose another "
                    "folder, or move that file away."
                )

    def _refusal(self, name: str, edits: list[str]) -> FileExistsError:
        if not edits[0].startswith("the contents"):
            way_out = "Sweep over the old and new values, undo the edit, or choose another folder."
        else:
            way_out = "Undo the edit, and put any new code in a new file, or choose another folder."
        return FileExistsError(
            f"{self.folder.path} holds the results of another experiment, which differs in "
            f"{', '.join(edits[:_SHOWN])}. That would change the finished piece {name}, so nothing "
            f"was written. {way_out}"
        )
