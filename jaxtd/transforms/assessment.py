"""Held-out evaluation: judging a T on starts that were used neither to train nor to select it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.spatial.distance import pdist

from .._jax.padded import in_blocks
from .._jax.wrapped import Wrapped
from ..analysis.diagnose import diagnose
from ..analysis.extent import Region
from ..analysis.invertibility import Stretching, most_suspect, stretching
from ..analysis.lyapunov import rises
from ..base import interrupts
from ..base.checks import finite
from ..dynamics.bracket import Field
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.regions import Trajectories
from ..simulation.blocks import one_blas_thread
from ..simulation.compare import Comparison, compare
from .paths import KINKED_TOLERANCE, TOLERANCE, solved_paths, step_limit
from .starts import Starts

Figures = dict[str, float | bool | str | None]

_COSTLY = 1e5  # n·m, past which a first solve is less tight. `compare` tightens it where needed.
_FEW = 12  # parameters, up to which a whole Jacobian costs no more than screening a point


def assess(
    td: GradientSystem, transform: Field, region: Region, starts: Starts, progress: bool | None
) -> Figures:
    """The measured fields of a `Report`."""
    points, followed = starts.held_out, starts.held_out[: _followed_count(td)]
    if starts.followed:
        region = Trajectories(points, starts.horizon)
        paths = solved_paths(td, followed, starts.times()[None], "td", TOLERANCE)
        if (finished := finite(paths)).any():
            points = paths[finished].reshape(-1, td.size)

    def examine() -> Figures:
        with jax.enable_x64(True):  # The caller's setting may be local to its thread.
            return _at_points(td, transform, points) | {"obstruction": _obstruction(td, region)}

    # Most of the time goes on compiling, which two threads can share.
    with one_blas_thread(), interrupts.threads(1) as worker:
        examined = worker.submit(examine)
        if jax.process_count() > 1:  # Both threads solve, and processes must solve in one order.
            examined.result()
        return gains(td, transform, followed, starts, progress) | examined.result()


def gains(
    td: GradientSystem,
    transform: Field,
    group: np.ndarray,
    starts: Starts,
    progress: bool | None = False,
) -> Figures:
    """The fields of a `Report` that come from following some of `group` to the horizon."""
    group = group[: _followed_count(td)]
    ts, limit = starts.times(), step_limit(td)
    judge = partial(
        compare, td, transform, group, ts, remainder=False, progress=progress, max_steps=limit
    )
    first = 1e-8 if td.size * td.output_count < _COSTLY else 1e-6
    first = first if td.smoothness else KINKED_TOLERANCE
    result = judge(first)
    if first > 1e-8 and 4 * _unresolved(result) > len(group):
        result = judge()
    return {
        "gain": _median(result.gain),
        "gain_in_theta": _median(result.gain_in_theta),
        "horizon": starts.horizon,
        "held_out": len(group),
        "failed": int(np.sum(~np.asarray(result.ok))),
        "unresolved": _unresolved(result),
        "energy_rises": _rising_share(td, result.td, result.ok),
        "transformed_energy_rises": _rising_share(td, result.transformed, result.ok),
        "separation": np.min(pdist(np.asarray(result.transformed)[:, 0]) / pdist(group)),
    }


def _rising_share(td: GradientSystem, paths: Array, finished: Array) -> float:
    """The share of the intervals between judged times on which the energy rises."""
    kept = np.asarray(paths)[np.asarray(finished)]
    if not len(kept):
        return np.nan
    energies = in_blocks(td.energy, kept.reshape(-1, td.size)).reshape(len(kept), -1)
    return float(np.mean(rises(energies)))


def _unresolved(result: Comparison) -> int:
    return int(np.sum(np.asarray(result.ok) & np.isnan(np.asarray(result.gain))))


def _followed_count(td: GradientSystem) -> int:
    return max(32, min(128, 2**14 // td.size))


def _at_points(td: GradientSystem, transform: Field, points: np.ndarray) -> Figures:
    extremes = _worst_stretching(transform, points)
    figures: Figures = {
        "smallest_stretch": np.nan_to_num(extremes.smallest).min(),
        "largest_stretch": extremes.largest.max(),
        "folds": extremes.folds,
        "examined": len(points),
    }
    if td.smoothness:
        lengths = in_blocks(lambda block: _lengths(td.bare(), Wrapped(transform), block), points)
        residual, skew = np.linalg.norm(lengths, axis=0)
        figures["residual"] = residual / skew if skew else np.inf if residual else 0
    return figures


def _worst_stretching(transform: Field, points: np.ndarray) -> Stretching:
    """I + DT at every point, or at the most suspect of them all, since a fold can be brief."""
    if (size := points.shape[1]) <= _FEW:
        rows = in_blocks(lambda block: np.transpose(stretching(transform, block)), points, 512)
        return Stretching(*rows.T)
    chosen = np.resize(most_suspect(transform, points), max(2**12 // size, 8))
    return stretching(transform, points[chosen])


@jax.jit
def _lengths(td: GradientSystem, transform: Wrapped, points: Array) -> Array:
    fields = jnp.stack([td.residual(transform.unwrap(), points), td.skew(points)], axis=1)
    return jnp.linalg.norm(fields, axis=-1)


def _obstruction(td: GradientSystem, region: Region) -> str | None:
    diagnosis = diagnose(td, region)
    return diagnosis.reason if diagnosis.verdict == "obstructed" else None


def _median(gains: Array) -> float:
    known = np.asarray(gains)[~np.isnan(np.asarray(gains))]
    return float(np.median(known)) if known.size else np.nan
