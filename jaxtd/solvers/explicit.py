"""Tsitouras's explicit Runge-Kutta method of order 5 (Tsit5), and a test for stiffness."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from .stepper import Flag, Scalar, Stepper, Terms, Time, Vector, choose

STABILITY_LIMIT = 3.5
_TABLEAU = diffrax.Tsit5.tableau

Field = Callable[[Scalar, Vector], Vector]  # of the fraction of the step, and y
_Staged = tuple[Vector, Vector, list[Vector]]  # y and the slope at the step's end, and the stages


def _interpolation(
    *, t0: Scalar, t1: Scalar, y0: Array, k: Sequence[Array]
) -> diffrax.AbstractLocalInterpolation:
    return diffrax.Tsit5.interpolation_cls(t0=t0, t1=t1, y0=y0, y1=None, k=jnp.stack(k))


class Stages(NamedTuple):
    """The slope at which the next step begins, and the last step's start and stages."""

    slope: Vector
    y0: Vector
    k: list[Vector]


class UnrolledTsit5(diffrax.AbstractAdaptiveSolver, Stepper[Stages]):
    """diffrax's Tsit5 tableau and interpolation, for an ODE on one array, without jumps.

    diffrax loops over the stages through a buffer. Written out, they fuse with the vector field.
    A large field gains nothing by that, so `rolled` keeps the loop, and compiles the field once.
    """

    rolled: bool = eqx.field(default=False, static=True)

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Callable[..., diffrax.AbstractLocalInterpolation]] = staticmethod(
        _interpolation
    )

    def order(self, terms: Terms) -> int:
        return 5

    def error_order(self, terms: Terms) -> int:
        return 5

    def func(self, terms: Terms, t0: Scalar, y0: Array, args: PyTree) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Terms, t0: Scalar, t1: Scalar, y0: Array, args: PyTree) -> Array:
        return terms.vf(t0, y0, args)

    def step(
        self,
        terms: Terms,
        t0: Scalar,
        t1: Scalar,
        y0: Array,
        args: PyTree,
        solver_state: Vector,
        made_jump: Flag,
    ) -> tuple[Array, Array, dict[str, PyTree[Array]], Array, diffrax.RESULTS]:
        dt = terms.contr(t0, t1)
        stages = _rolled_stages if self.rolled else _unrolled_stages
        y1, slope, k = stages(
            lambda c, y: terms.vf(t0 + c * (t1 - t0), y, args), dt, y0, solver_state
        )
        # The last stage is taken at the new solution, and is the next step's first.
        error = _combination(_TABLEAU.b_error, k)
        return y1, error, {"y0": y0, "k": k}, slope, diffrax.RESULTS.successful

    def begin(self, term: Terms, t: Time, dt: Time, y: Vector) -> Stages:
        return Stages(term.vf(t, y, None), y, [jnp.zeros_like(y)] * len(_TABLEAU.b_error))

    def attempt(
        self, term: Terms, t0: Time, t1: Time, y0: Vector, args: PyTree, state: Stages
    ) -> tuple[Vector, Vector, Stages]:
        y1, error, dense, slope, _ = self.step(term, t0, t1, y0, args, state.slope, False)
        return y1, error, Stages(slope, **dense)

    def settled(self, keep: Bool[Array, ""], new: Stages, old: Stages) -> Stages:
        return new._replace(slope=choose(keep, new.slope, old.slope))

    def interpolated(self, state: Stages, t0: Time, t1: Time, y1: Vector, t: Time) -> Vector:
        return _interpolation(t0=t0, t1=t1, y0=state.y0, k=state.k).evaluate(t)


def _unrolled_stages(field: Field, dt: Time, y0: Vector, slope: Vector) -> _Staged:
    y1, k = y0, [dt * slope]
    for weights, fraction in zip(_TABLEAU.a_lower, _TABLEAU.c, strict=True):
        y1 = _combination([1, *weights], [y0, *k])
        slope = field(fraction, y1)
        k.append(dt * slope)
    return y1, slope, k


def _rolled_stages(field: Field, dt: Time, y0: Vector, slope: Vector) -> _Staged:
    count = len(_TABLEAU.c)
    rows = np.array([np.pad(row, (0, count - len(row))) for row in _TABLEAU.a_lower])

    def stage(
        state: tuple[Array, ...], row: tuple[Array | np.ndarray, ...]
    ) -> tuple[tuple[Array, ...], None]:
        (weights, fraction, index), k = row, state[2]
        y1 = y0 + sum(weight * k[i] for i, weight in enumerate(weights))
        slope = field(fraction, y1)
        return (y1, slope, k.at[index + 1].set(dt * slope)), None

    first = y0, slope, jnp.zeros((count + 1, *y0.shape)).at[0].set(dt * slope)
    (y1, slope, k), _ = jax.lax.scan(stage, first, (rows, _TABLEAU.c, np.arange(count)))
    return y1, slope, list(k)


def stiffness(k: Sequence[Array]) -> Float[Array, ""]:
    """Step × the Jacobian's largest eigenvalue, from the two stages at the step's end.

    Values near `STABILITY_LIMIT` mean that stability is what limits the step.
    """
    apart = _combination(_TABLEAU.a_lower[-1] - np.append(_TABLEAU.a_lower[-2], 0), k[:-1])
    change = _combination([1, -1], [k[-1], k[-2]])
    return jnp.sqrt(jnp.sum(change**2) / jnp.sum(apart**2))


def _combination(weights: Sequence[float] | np.ndarray, vectors: Sequence[Array]) -> Array:
    terms = [float(weight) * vector for weight, vector in zip(weights, vectors, strict=True)]
    return sum(terms[1:], terms[0])
