"""The method of characteristics: T along gradient trajectories, where its PDE is an ODE."""

import functools
from collections.abc import Iterator
from typing import Any, cast

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from .._jax.tracing import is_tracing, unless_traced
from .._jax.wrapped import Wrapped
from ..base import checks
from ..base.machine import require_memory
from ..dynamics.bracket import Field
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.images import shifts_at
from ..simulation.arguments import checked_starts, checked_times
from ..simulation.blocks import Layout
from ..simulation.costs import Costs
from ..solvers.driver import RUNNING, Loop, Position
from ..solvers.explicit import UnrolledTsit5
from ..solvers.outcome import Outcome, tally


class Characteristics(eqx.Module):
    """Gradient trajectories and T along them. It unpacks as `theta, shift`.

    Attributes:
        theta: θ(t), NaN after a start has failed.
        shift: T(θ(t)).
        outcome: the `Outcome` of each start.
    """

    theta: Float[Array, "start time m"]
    shift: Float[Array, "start time m"]
    outcome: Int[Array, " start"]

    @property
    def ok(self) -> Bool[Array, " start"]:
        """Whether each start reached the last time."""
        return self.outcome == Outcome.FINISHED

    def __iter__(self) -> Iterator[Array]:
        return iter((self.theta, self.shift))

    @unless_traced
    def __repr__(self) -> str:
        return f"Characteristics at {self.theta.shape[1]} times: {tally(self.outcome)}"


def characteristic_transform(
    td: GradientSystem,
    starts: ArrayLike,
    ts: ArrayLike,
    initial: ArrayLike | Field | None = None,
    *,
    tolerance: float = 1e-10,
    max_steps: int = 200_000,
    progress: bool | None = None,
) -> Characteristics:
    """Solve θ̇ = −𝒮(θ) with Ṫ = −D𝒮·T − 𝒜, which is L(T) = 𝒜 along that trajectory.

    Every solution of the PDE agrees with this, given its own values at the starts. With
    T(θ₀) = 0 it is −h ∂θ/∂h at h = 0.

    Args:
        starts, ts, max_steps, progress: as in `simulate`.
        initial: T at the starts, as an array or as a function of θ. By default 0.
        tolerance: the error of each step in θ and T/h, relative to the largest entry of θ.
    """
    if not isinstance(td, Flow):
        raise TypeError(f"td must be a TD or a PerturbedGradient, not {type(td).__name__}.")
    td = td.gradient_system()
    if td.smoothness < 2:
        raise ValueError(
            "T's equation needs two continuous derivatives of the value function or energy, and "
            f"this one has {td.smoothness}. Use a smooth activation, such as jax.nn.tanh."
        )
    starts, ts, size = (
        cast(Array, checked_starts(td, (), starts)[0]),
        checked_times(ts),
        td.size,
    )
    if not len(starts):
        raise ValueError("starts is empty: it needs at least one θ.")
    settings = checks.positive_number("tolerance", tolerance), checks.count("max_steps", max_steps)
    require_memory(
        "The result", 16 * starts.size * len(ts), "Save fewer times or starts.", on_device=True
    )
    if callable(initial):
        initial = shifts_at(Wrapped(td.checked_transform(cast(Field, initial))), starts)
    initial = td.checked("initial", np.zeros(size) if initial is None else cast(ArrayLike, initial))
    if initial.shape not in ((size,), starts.shape):
        raise ValueError(f"initial has shape {initial.shape}, but starts has {starts.shape}.")

    shared = td.bare(), ts, *settings
    # NumPy compiles nothing, so it serves wherever the numbers are known.
    broadcast = jnp.broadcast_to if checks.is_traced(initial) else np.broadcast_to
    members = starts, broadcast(initial, starts.shape)
    width = Costs.of(td).explicit_width
    layout = Layout.of(
        is_tracing((shared, members)), len(starts), width, 8 * size * (6 * len(ts) + 80)
    )
    solved = layout.run(
        functools.partial(layout.apply, _solve, shared), members, "Solving", progress
    )
    return Characteristics(*jax.device_put(solved))


class _ScaledByTheta(diffrax.PIDController):
    """Judges errors against θ's largest entry, as no absolute level suits all rewards."""

    # diffrax keeps the types of these arguments private.
    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, y1: Any, *rest: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        y0, y1 = (jnp.maximum(jnp.abs(y), jnp.abs(y[: y.size // 2]).max()) for y in (y0, y1))
        return super().adapt_step_size(t0, t1, y0, y1, *rest)


def _solve(
    shared: tuple[GradientSystem, Array, float, Array], member: tuple[Array, Array]
) -> tuple[Array, Array, Array]:
    system, ts, tolerance, max_steps = shared
    unit = jnp.where(system.h > 0, system.h, 1)  # T/h has θ's size, so one tolerance suits both.
    state = jnp.concatenate([member[0], member[1] / unit])
    start = Position(jnp.zeros(()), state, jnp.int32(0), jnp.int32(RUNNING))
    term = diffrax.ODETerm(jax.tree_util.Partial(_field, system, system.h / unit))
    controller = _ScaledByTheta(tolerance, tolerance * jnp.abs(member[0]).max().clip(1e-280, 1))
    loop = Loop(term, UnrolledTsit5(), controller, ts, max_steps)
    states, end = loop.run(loop.begin(start))
    theta, shift = jnp.split(states, 2, axis=-1)
    return theta, unit * shift, end.at.outcome


def _field(system: GradientSystem, strength: Array, t: object, state: Array, args: object) -> Array:
    theta, shift = jnp.split(state, 2)
    gradient, curvature = jax.jvp(system.gradient_at, (theta,), (shift,))
    return jnp.concatenate([-gradient, -curvature - strength * system.rotation_at(theta)])
