"""The records that the processes of `jaxtd gpu` leave, and the tables that are made from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..base.files import replacing
from .race import ERROR
from .workloads import RACES

TARGET = 30  # times the peer's speed, on an H100 with 4,096 starts
_UNFINISHED = "not finished: stopped at its time limit, or crashed"


class Records(NamedTuple):
    """A folder with a file of named arrays for each result of each task."""

    folder: Path

    def save(self, task: str, name: str, **arrays: ArrayLike) -> None:
        """Save a result, in place of any earlier one of that name."""
        with replacing(self.folder / f"{task}-{name}.npz") as path:
            np.savez(path, **arrays)  # pyright: ignore[reportArgumentType]

    def load(self, task: str, name: str) -> dict[str, np.ndarray]:
        """A result's arrays, or none if it was not reached."""
        if not (path := self.folder / f"{task}-{name}.npz").exists():
            return {}
        with np.load(path) as arrays:
            return dict(arrays)

    @contextmanager
    def noting_failure(self, task: str, name: str) -> Iterator[None]:
        """Save an error instead of raising it, so that it hides no other result."""
        try:
            yield
        except Exception as error:
            words = f"{type(error).__name__}: {error}".replace("|", "/").split()
            self.save(task, f"{name} failure", message=" ".join(words)[:300])

    def why_missing(self, task: str, name: str) -> str:
        """Why a result was not reached."""
        failure = self.load(task, f"{name} failure") or self.load(task, "all failure")
        return f"FAILED: {failure['message']}" if failure else _UNFINISHED


def report(records: Records, count: int, scale: float) -> tuple[str, bool]:
    """The tables in Markdown, and whether every check agreed and both races were accurate."""
    names = records.load("reference", "all").get("names", ["the checks"])
    checks = [_check_row(records, str(name)) for name in names]
    races = [_race_row(records, name, scale * horizon) for name, (_, horizon) in RACES.items()]
    lines = [
        f"# jaxtd on {records.load('device', 'found')['kind']}\n",
        "| Check | Difference from the CPU | Allowed | Verdict |\n|---|---|---|---|",
        *(row for row, _ in checks),
        f"\nSeconds for {count:,} starts on one device, after compiling. jaxtd must reach an error "
        f"of {ERROR:g}, and the peer is `vmap` of diffrax's Tsit5. The target on an H100 with "
        f"4,096 starts is {TARGET}×.\n",
        "| Workload | Horizon | jaxtd | Peer | Ratio | Notes |\n|---|---|---|---|---|---|",
        *(row for row, _ in races),
    ]
    return "\n".join(lines) + "\n", all(passed for _, passed in checks + races)


def _check_row(records: Records, name: str) -> tuple[str, bool]:
    if not (found := records.load("checks", name)):
        return f"| {name} | | | {records.why_missing('checks', name)} |", False
    if not (reference := records.load("reference", name)):
        return f"| {name} | | | on the CPU, {records.why_missing('reference', name)} |", False
    difference = np.abs(found["result"] - reference["result"]).max()
    difference /= np.abs(reference["result"]).max()
    agrees = bool(difference <= found["tolerance"])
    verdict = "agrees" if agrees else "DISAGREES"
    return f"| {name} | {difference:.1e} | {found['tolerance']:.0e} | {verdict} |", agrees


def _race_row(records: Records, name: str, horizon: float) -> tuple[str, bool]:
    own, peer, head = (
        records.load(name, "jaxtd"),
        records.load(name, "peer"),
        f"| {name} | {horizon:g}",
    )
    if not own:
        return f"{head} | | | | {records.why_missing(name, 'all')} |", False
    notes = f"error {own['error']:.1e} at rtol {own['rtol']:.0e}"
    if not own["error"] <= ERROR:
        return f"{head} | | | | NOT ACCURATE by the last solve: {notes} |", False
    if not peer:
        why = records.why_missing(name, "all")
        return f"{head} | {own['seconds']:.3g} | | | {notes}; the peer: {why} |", True
    notes += f"; the peer's {peer['error']:.1e} at rtol {peer['rtol']:.0e}"
    about = "" if np.isclose(peer["horizon"], horizon) else "≈"
    if about:
        notes += f", EXTRAPOLATED from t = {peer['horizon']:.3g}"
    theirs = f"{about}{peer['seconds']:.3g} | {about}{peer['seconds'] / own['seconds']:.3g}×"
    return f"{head} | {own['seconds']:.3g} | {theirs} | {notes} |", True
