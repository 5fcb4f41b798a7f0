"""The equilibria of a flow, and their stability by linearisation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, PRNGKeyArray

from .._jax.lapack import map_rows
from .._linalg.graded import eigenvalues, rounding_level, solve
from .._linalg.levenberg_marquardt import settle
from ..base.checks import is_traced
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..rules.rule import Rule
from ..rules.td import TD
from ..values.linear import Linear, Tabular
from .extent import Extent, Region, extent_of
from .linear_td import MAX_SIZE, LinearParts, is_linear, linear_parts
from .local import batch_size, error_and_field, local

_MAX_WORK = 2**33  # m²·max(n, m), the cost of factoring one Jacobian
_SINGULAR = 1e-11  # an eigenvalue this far below the largest counts as 0
_UNKNOWN_TERMS = 1e4  # how much larger the field's terms may be than its Jacobian shows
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
        auxiliary: the further state there, θ̄ or w, or None if the rule has none. The Jacobian is
            that of the whole state.
    """

    flow: str
    theta: Float[np.ndarray, "equilibrium m"]
    eigenvalues: Complex[np.ndarray, "equilibrium m"]
    stability: tuple[str, ...]
    isolated: Bool[np.ndarray, " equilibrium"]
    inside: Bool[np.ndarray, " equilibrium"]
    complete: bool
    auxiliary: Float[np.ndarray, "equilibrium m"] | None = None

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
    td: Flow, region: Region, *, flow: str = "td", key: PRNGKeyArray | None = None
) -> Equilibria:
    """The zeros of a rule's field, or for `flow="gradient"` of 𝒮, with their stability.

    A field that is linear in θ is solved exactly. Others are searched from up to 64 points of the
    region, with any further state at its start.

    Args:
        td: a `TD`, any other rule or a `PerturbedGradient`.
        region: a `Box`, which keeps only the equilibria in it. Or `Trajectories`, points [..., m]
            or a sampler `key -> θ`, which also keep those that the search reaches outside.
        key: picks the points. Without it the choice is fixed.
    """
    require_concrete(td, Flow)
    td.ode(flow)
    system = td.gradient_system() if flow == "gradient" else td
    if isinstance(system, TD) and is_linear(system):
        parts = linear_parts(system)
        return linear_equilibria(parts, float(system.h), extent_of(td, region, key), flow)
    n, m = td.output_count, td.size
    if isinstance(system, Rule) and (affine := affine_field(system)):
        return _solved(system, *affine, extent_of(td, region, key), flow)
    if m * m * max(n, m) > _MAX_WORK:
        raise ValueError(
            f"td has m = {m:,} parameters and n = {n:,} states, and equilibria factors whole "
            f"Jacobians, so m²·max(n, m) is limited to {_MAX_WORK:.1e}. Use simulate to find "
            "where the flow settles."
        )
    return search(system, extent_of(td, region, key), flow)


def require_concrete(td: Flow, kind: type[Flow] = TD) -> None:
    """Refuse all but a flow of that kind with known numbers, since the results vary in shape."""
    if not isinstance(td, kind):
        others = ", another rule or a PerturbedGradient" * (kind is Flow)
        raise TypeError(f"td must be a TD{others}, not {type(td).__name__}.")
    if is_traced(td):
        raise TypeError("td is being traced, but this needs its numbers: call it outside jit.")


def affine_field(
    rule: Rule,
) -> tuple[Float[np.ndarray, "size size"], Float[np.ndarray, " size"]] | None:
    """The M and b of a rule with linear values whose field is b − Mx, or None for any other."""
    if not isinstance(rule.value, Linear | Tabular) or (rule._built_in and not rule.is_affine):
        return None
    if rule.size > MAX_SIZE:
        raise ValueError(
            f"The rule's state has {rule.size:,} entries, and its matrix is factored whole, which "
            f"is limited to {MAX_SIZE:,}. Use fewer features."
        )
    if isinstance(rule, TD):
        return linear_parts(rule).flow(float(rule.h))
    # A user's rule is tried at states of every size. At NaN only a constant Jacobian is finite.
    sizes = np.geomspace(1e-8, 1e16, 0 if rule._built_in else 64)[:, None]
    probes = sizes * np.random.default_rng(0).standard_normal((len(sizes), rule.size))
    drive, columns, fields = map(np.asarray, _affine_field(rule.bare(), probes))
    terms = np.abs(probes) @ np.abs(columns) + np.abs(drive)
    residuals = np.abs(probes @ columns + drive - fields)
    affine = (residuals <= 1e-10 * terms.max(axis=1, keepdims=True)).all()
    return (-columns.T, drive) if affine else None


@jax.jit
def _affine_field(rule: Rule, probes: Float[Array, "probe size"]) -> tuple[Array, Array, Array]:
    field = rule.prepared()
    derivative = jax.linearize(field, jnp.full(rule.size, jnp.nan))[1]
    fields = jax.vmap(lambda x: field(x))(jnp.vstack([jnp.zeros(rule.size), probes]))
    return fields[0], map_rows(derivative, jnp.eye(rule.size), 64), fields[1:]


def linear_equilibria(parts: LinearParts, h: float, extent: Extent, flow: str) -> Equilibria:
    """The solution of ΦᵀAΦθ = ΦᵀAV*, or the shortest if there are many."""
    return _solved(None, *parts.flow(h if flow == "td" else 0), extent, flow)


def _solved(
    rule: Rule | None, matrix: np.ndarray, drive: np.ndarray, extent: Extent, flow: str
) -> Equilibria:
    (state, free, exists), spectrum = solve(matrix, drive), eigenvalues(-matrix)
    theta, auxiliary = (state, None) if rule is None else rule.split(state)
    along = free[: len(theta)]
    if auxiliary is not None and free.size:  # The further state may be free where θ is not.
        axes, sizes, _ = np.linalg.svd(along, full_matrices=False)
        along = axes[:, sizes > 1e-8]
    inside, isolated = extent.meets(theta, along), not free.size
    count = int(exists and (inside or extent.box is None))
    points, spectra, *flags = (np.array([x])[:count] for x in (theta, spectrum, isolated, inside))
    words = (stability_word(spectrum, zero_level(spectrum, free.shape[1])),) * count
    further = None if auxiliary is None else auxiliary[None][:count]
    complete = isolated or not count
    return Equilibria(flow, points, spectra, words, flags[0], flags[1], complete, further)


def zero_level(spectrum: np.ndarray, nullity: int) -> np.ndarray:
    """For each eigenvalue of a matrix with that many null directions, the real part that is 0."""
    level = np.minimum(rounding_level(spectrum), 1e-6 * np.abs(spectrum))
    level[np.argsort(np.abs(spectrum))[:nullity]] = np.inf
    return level


def search(td: Flow, extent: Extent, flow: str) -> Equilibria:
    """Solve for zeros of the field from the region's points."""
    h = float(td.h) if flow == "td" and isinstance(td, GradientSystem) else 0.0
    size, m = extent.size, td.parameter_count

    def misfit(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(td, GradientSystem):
            at = local(td, states)
            return at.error, at.error_jacobian
        error, _, jacobian, _ = error_and_field(td, states)
        return error, jacobian

    # Fitting V* first finds ill-conditioned minima, and the other seeds also find saddles.
    seeds = td.joined(np.resize(extent.points, (batch_size(td), m)), None)
    if isinstance(td, Rule):
        fitted = len(seeds) if m > td.output_count else len(seeds) // 4
        seeds[:fitted] = td.joined(settle(misfit, seeds[:fitted], size)[:, :m], None)
    states = settle(lambda states: _field(td, h, states), seeds, size)

    still, jacobian = at_rest(td, h, states, size)
    chosen: list[int] = []
    for i in np.flatnonzero(still):
        if np.all(
            np.linalg.norm(states[chosen] - states[i], axis=1) > 1e-5 * _scale(states[i], size)
        ):
            chosen.append(int(i))
    inside = np.array([extent.meets(states[i, :m]) for i in chosen], bool)
    order = np.lexsort((*states[chosen].T[::-1], ~inside))
    order = order[inside[order] | (extent.box is None)]
    states, jacobian = states[chosen][order], jacobian[chosen][order]
    isolated = _simple(td, h, states, jacobian, size)
    spectra = np.sort_complex(np.linalg.eigvals(jacobian))
    levels = (
        rounding_level(sizes) if simple else max(_SINGULAR * sizes.max(), sizes.min())
        for sizes, simple in zip(np.abs(spectra), isolated, strict=True)
    )
    words, (theta, auxiliary) = tuple(map(stability_word, spectra, levels)), td.split(states)
    return Equilibria(flow, theta, spectra, words, isolated, inside[order], False, auxiliary)


@np.errstate(over="ignore", invalid="ignore")
def at_rest(td: Flow, h: float, states: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether the field at each state is only the rounding of its terms, and its Jacobian."""
    field, jacobian = _field(td, h, states)
    sizes = np.abs(states) + 1e-3 * _scale(states, size)
    terms = np.einsum("pij,pj->p", np.abs(jacobian), sizes)
    if isinstance(td, TD):
        at = local(td, states)
        values = np.abs(at.error) + np.abs(np.asarray(td.true_values))
        values += np.einsum("pnm,pm->pn", np.abs(at.error_jacobian), sizes)
        weights = abs(td.symmetric.matrix()) + h * abs(td.rotation.matrix())
        terms += np.einsum("pnm,np->p", np.abs(at.error_jacobian), weights @ values.T)
    else:
        terms *= _UNKNOWN_TERMS
    return np.isfinite(terms) & (np.linalg.norm(field, axis=1) <= 1e-14 * terms), jacobian


def _field(td: Flow, h: float, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The field and its Jacobian. A `GradientSystem` takes this `h` in place of its own."""
    if isinstance(td, GradientSystem):
        return local(td, states).flow(h)
    _, field, _, jacobian = error_and_field(td, states)
    return field, jacobian


def brief(vector: np.ndarray) -> str:
    """A vector in a few characters."""
    shown = np.where(np.abs(vector) > 1e-14 * max(np.abs(vector).max(), 1e-6), vector, 0)
    words = [f"{entry if entry.imag else entry.real:.4g}" for entry in shown]
    return f"({', '.join(words if len(words) <= 4 else [*words[:2], '...', words[-1]])})"


def _scale(points: np.ndarray, size: float) -> np.ndarray:
    """The length against which nearness is judged. A vast region must not blur nearby points."""
    return np.minimum(size, 1 + np.linalg.norm(points, axis=-1, keepdims=True))


def _simple(
    td: Flow, h: float, points: np.ndarray, jacobian: np.ndarray, size: float
) -> np.ndarray:
    """Whether each root is simple. Near a multiple one the Jacobian only looks invertible."""
    too_many = isinstance(td, TD) and td.size > td.output_count and not float(td.weight_decay)
    if not len(points) or too_many:
        return np.zeros(len(points), bool)
    left, values, right = np.linalg.svd(jacobian)
    nearby = _field(td, h, points + 1e-6 * _scale(points, size) * right[:, -1])[1]
    change = np.einsum("pi,pij,pj->p", left[:, :, -1], nearby - jacobian, right[:, -1])
    return values[:, -1] > np.maximum(_SINGULAR * values[:, 0], 20 * np.abs(change))


def stability_word(spectrum: np.ndarray, level: np.ndarray | float) -> str:
    """Real parts within `level` of 0 count as 0."""
    growing, decaying = np.real(spectrum) > level, np.real(spectrum) < -level
    if growing.any():
        return "saddle" if decaying.any() else "unstable"
    return "stable" if decaying.all() else "marginal"
