"""Equilibria of TD and of the gradient flow, with their stability."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Complex, Float, PRNGKeyArray

from .._linalg.graded import eigenvalues, rounding_level, solve
from .._linalg.levenberg_marquardt import settle
from ..base.checks import is_traced
from ..dynamics.td import TD, checked_flow
from .extent import Extent, extent_of
from .linear_td import LinearParts, is_linear, linear_parts
from .local import batch_size, local

_MAX_WORK = 2**33  # m²·max(n, m), the cost of factoring one Jacobian
_SINGULAR = 1e-11  # an eigenvalue this far below the largest counts as 0
_SHOWN = 8


class Equilibria(eqx.Module):
    """The equilibria found, those inside the region first.

    Attributes:
        flow: `"td"` or `"gradient"`.
        theta: where the field vanishes.
        eigenvalues: of the field's Jacobian, by rising real part. For `"gradient"` they are minus
            the Hessian's.
        stability: `"stable"`, `"unstable"` or `"saddle"`. It is `"marginal"` where nothing grows
            but some real part is 0, so that the linearisation decides nothing.
        isolated: whether the Jacobian is invertible. If not, the point may be just one sample of
            a continuum of equilibria, as every minimum is when m > n.
        inside: whether it lies in the region.
        complete: whether there can be no others in the region. Only linear values prove that.
    """

    flow: str
    theta: Float[np.ndarray, "equilibrium m"]
    eigenvalues: Complex[np.ndarray, "equilibrium m"]
    stability: tuple[str, ...]
    isolated: Bool[np.ndarray, " equilibrium"]
    inside: Bool[np.ndarray, " equilibrium"]
    complete: bool

    def __len__(self) -> int:
        return len(self.theta)

    def __repr__(self) -> str:
        caveat = "" if self.complete else " (a search, so there may be more)"
        lines = [f"Equilibria of the {self.flow} flow: {len(self)}{caveat}"]
        for i in range(min(len(self), _SHOWN)):
            notes = ", not isolated" * int(~self.isolated[i]) + ", outside" * int(~self.inside[i])
            spectrum = brief(self.eigenvalues[i])
            lines.append(
                f"{self.stability[i]}{notes}: {brief(self.theta[i])}, eigenvalues {spectrum}"
            )
        return "\n  ".join(lines + ["..."] * (len(self) > _SHOWN))


def equilibria(
    td: TD, region: Any, *, flow: str = "td", key: PRNGKeyArray | None = None
) -> Equilibria:
    """The zeros of TD's field −𝒮 + 𝒜, or for `flow="gradient"` of 𝒮, with their stability.

    Linear values are solved exactly. Others are searched from up to 64 points of the region.

    Args:
        region: a `Box`, which keeps only the equilibria in it. Or `Trajectories`, points [..., m]
            or a sampler `key -> θ`, which also keep those that the search reaches outside.
        key: picks the points. Without it the choice is fixed.
    """
    require_concrete(td)
    checked_flow(flow)
    n, m = td.value.state_count, td.value.size
    if is_linear(td):
        return linear_equilibria(linear_parts(td), float(td.h), extent_of(td, region, key), flow)
    if m * m * max(n, m) > _MAX_WORK:
        raise ValueError(
            f"td has m = {m:,} parameters and n = {n:,} states, and equilibria factors whole "
            f"Jacobians, so m²·max(n, m) is limited to {_MAX_WORK:.1e}. Use simulate to find "
            "where the flow settles."
        )
    return search(td, extent_of(td, region, key), flow)


def require_concrete(td: TD) -> None:
    """Refuse anything but a TD whose numbers are known, since the results vary in shape."""
    if not isinstance(td, TD):
        raise TypeError(f"td must be a TD, not {type(td).__name__}.")
    if is_traced(td):
        raise TypeError("td is being traced, but this needs its numbers: call it outside jit.")


def linear_equilibria(parts: LinearParts, h: float, extent: Extent, flow: str) -> Equilibria:
    """The solution of ΦᵀAΦθ = ΦᵀAV*, or the shortest if there are many."""
    matrix, drive = parts.flow(h if flow == "td" else 0)
    (theta, free, exists), spectrum = solve(matrix, drive), eigenvalues(-matrix)
    inside, isolated = extent.meets(theta, free), not free.size
    level = np.minimum(rounding_level(spectrum), 1e-6 * np.abs(spectrum))
    level[np.argsort(np.abs(spectrum))[: free.shape[1]]] = np.inf
    count = int(exists and (inside or extent.box is None))
    points, spectra, *flags = (np.array([x])[:count] for x in (theta, spectrum, isolated, inside))
    words = (_stability(spectrum, level),) * count
    return Equilibria(flow, points, spectra, words, flags[0], flags[1], isolated or not count)


def search(td: TD, extent: Extent, flow: str) -> Equilibria:
    """Solve for zeros of the field from the region's points."""
    h, size = float(td.h) if flow == "td" else 0.0, extent.size

    def misfit(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = local(td, points)
        return at.error, at.error_jacobian

    # Fitting V* first finds ill-conditioned minima, and the other seeds also find saddles.
    seeds = np.resize(extent.points, (batch_size(td), td.value.size))
    fitted = len(seeds) if td.value.size > td.value.state_count else len(seeds) // 4
    seeds[:fitted] = settle(misfit, seeds[:fitted], size)
    points = settle(lambda points: local(td, points).flow(h), seeds, size)

    still, jacobian = at_rest(td, h, points, size)
    chosen: list[int] = []
    for i in np.flatnonzero(still):
        if np.all(
            np.linalg.norm(points[chosen] - points[i], axis=1) > 1e-5 * _scale(points[i], size)
        ):
            chosen.append(int(i))
    inside = np.array([extent.meets(points[i]) for i in chosen], bool)
    order = np.lexsort((*points[chosen].T[::-1], ~inside))
    order = order[inside[order] | (extent.box is None)]
    points, jacobian = points[chosen][order], jacobian[chosen][order]
    isolated = _simple(td, h, points, jacobian, size)
    spectra = np.sort_complex(np.linalg.eigvals(jacobian))
    levels = (
        rounding_level(sizes) if simple else max(_SINGULAR * sizes.max(), sizes.min())
        for sizes, simple in zip(np.abs(spectra), isolated, strict=True)
    )
    words = tuple(map(_stability, spectra, levels))
    return Equilibria(flow, points, spectra, words, isolated, inside[order], complete=False)


@np.errstate(over="ignore", invalid="ignore")
def at_rest(td: TD, h: float, points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether the field at each point is only the rounding of its terms, and its Jacobian."""
    at = local(td, points)
    field, jacobian = at.flow(h)
    values = np.abs(at.error) + np.abs(np.asarray(td.process.true_values))
    values += np.einsum(
        "pnm,pm->pn", np.abs(at.error_jacobian), np.abs(points) + 1e-3 * _scale(points, size)
    )
    weights = abs(td.symmetric.matrix()) + h * abs(td.rotation.matrix())
    terms = np.einsum("pnm,np->p", np.abs(at.error_jacobian), weights @ values.T)
    terms += np.einsum("pij,pj->p", np.abs(jacobian), np.abs(points) + 1e-3 * _scale(points, size))
    return np.isfinite(terms) & (np.linalg.norm(field, axis=1) <= 1e-14 * terms), jacobian


def brief(vector: np.ndarray) -> str:
    """A vector in a few characters."""
    shown = np.where(np.abs(vector) > 1e-14 * max(np.abs(vector).max(), 1e-6), vector, 0)
    words = [f"{entry if entry.imag else entry.real:.4g}" for entry in shown]
    return f"({', '.join(words if len(words) <= 4 else [*words[:2], '...', words[-1]])})"


def _scale(points: np.ndarray, size: float) -> np.ndarray:
    """The length against which nearness is judged. A vast region must not blur nearby points."""
    return np.minimum(size, 1 + np.linalg.norm(points, axis=-1, keepdims=True))


def _simple(td: TD, h: float, points: np.ndarray, jacobian: np.ndarray, size: float) -> np.ndarray:
    """Whether each root is simple. Near a multiple one the Jacobian only looks invertible."""
    if not len(points) or td.value.size > td.value.state_count:
        return np.zeros(len(points), bool)
    left, values, right = np.linalg.svd(jacobian)
    nearby = local(td, points + 1e-6 * _scale(points, size) * right[:, -1]).flow(h)[1]
    change = np.einsum("pi,pij,pj->p", left[:, :, -1], nearby - jacobian, right[:, -1])
    return values[:, -1] > np.maximum(_SINGULAR * values[:, 0], 20 * np.abs(change))


def _stability(spectrum: np.ndarray, level: np.ndarray | float) -> str:
    """Real parts within `level` of 0 count as 0."""
    growing, decaying = np.real(spectrum) > level, np.real(spectrum) < -level
    if growing.any():
        return "saddle" if decaying.any() else "unstable"
    return "stable" if decaying.all() else "marginal"
