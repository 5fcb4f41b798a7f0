"""Judging a T on starts that were used neither to train nor to select it."""

from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from ..analysis.invertibility import stretching
from ..dynamics.bracket import Field
from ..dynamics.td import TD
from ..simulation.compare import compare
from .starts import Starts


def assess(td: TD, transform: Field, starts: Starts, progress: bool | None) -> dict[str, Any]:
    """The measured fields of a `Report`."""
    size = td.value.size
    followed = starts.held_out[: max(32, min(128, 2**14 // size))]
    result = compare(td, transform, followed, starts.times(), remainder=False, progress=progress)
    ok, paths = np.asarray(result.ok), np.asarray(result.td)
    points = paths[ok].reshape(-1, size) if starts.followed and ok.any() else starts.held_out
    figures = {
        "gain": _median(result.gain),
        "gain_in_theta": _median(result.gain_in_theta),
        "horizon": starts.horizon,
        "held_out": len(followed),
        "failed": np.sum(~ok),
        "separation": np.min(pdist(np.asarray(result.transformed)[:, 0]) / pdist(followed)),
    }
    if td.value.smoothness:
        chunks = np.split(points, range(1024, len(points), 1024))
        miss = np.linalg.norm([np.linalg.norm(td.residual(transform, x)) for x in chunks])
        skew = np.linalg.norm([np.linalg.norm(td.skew(x)) for x in chunks])
        figures["residual"] = miss / skew if miss else 0
    examined = np.random.default_rng(0).permutation(points)[: max(8, 2**13 // size)]
    smallest, largest, orientation = stretching(transform, examined)
    return figures | {
        "smallest_stretch": np.nan_to_num(smallest).min(),
        "largest_stretch": largest.max(),
        "folds": np.any(orientation < 0),
    }


def _median(gains: Any) -> float:
    known = np.asarray(gains)[~np.isnan(np.asarray(gains))]
    return float(np.median(known)) if known.size else np.nan
