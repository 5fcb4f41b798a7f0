"""Tsit5 with its stages written out, and a test for stiffness."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .stepper import Stepper, Time, Vector, choose

STABILITY_LIMIT = 3.5
_TABLEAU = diffrax.Tsit5.tableau


def _interpolation(*, t0: Any, t1: Any, y0: Array, k: Sequence[Array]) -> Any:
    return diffrax.Tsit5.interpolation_cls(t0=t0, t1=t1, y0=y0, y1=None, k=jnp.stack(k))


class Stages(NamedTuple):
    """The slope at which the next step begins, and the last step's start and stages."""

    slope: Vector
    y0: Vector
    k: list[Vector]


class UnrolledTsit5(diffrax.AbstractAdaptiveSolver, Stepper[Stages]):
    """diffrax's Tsit5 tableau and interpolation, for an ODE on one array, without jumps.

    diffrax loops over the stages through a buffer. Written out, they fuse with the vector field.
    """

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Callable[..., Any]] = staticmethod(_interpolation)

    def order(self, terms: Any) -> int:
        return 5

    def error_order(self, terms: Any) -> int:
        return 5

    def func(self, terms: Any, t0: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple[Array, Array, dict[str, Any], Array, Any]:
        dt = terms.contr(t0, t1)
        y1, slope = y0, solver_state
        k = [terms.prod(slope, dt)]
        for weights, fraction in zip(_TABLEAU.a_lower, _TABLEAU.c, strict=True):
            y1 = _combination([1, *weights], [y0, *k])
            slope = terms.vf(t0 + fraction * (t1 - t0), y1, args)
            k.append(terms.prod(slope, dt))
        # The last stage is taken at the new solution, and is the next step's first.
        error = _combination(_TABLEAU.b_error, k)
        return y1, error, {"y0": y0, "k": k}, slope, diffrax.RESULTS.successful

    def begin(self, term: Any, t: Time, dt: Time, y: Vector) -> Stages:
        return Stages(term.vf(t, y, None), y, [jnp.zeros_like(y)] * len(_TABLEAU.b_error))

    def attempt(
        self, term: Any, t0: Time, t1: Time, y0: Vector, args: Any, state: Stages
    ) -> tuple[Vector, Vector, Stages]:
        y1, error, dense, slope, _ = self.step(term, t0, t1, y0, args, state.slope, False)
        return y1, error, Stages(slope, **dense)

    def settled(self, keep: Bool[Array, ""], new: Stages, old: Stages) -> Stages:
        return new._replace(slope=choose(keep, new.slope, old.slope))

    def interpolated(self, state: Stages, t0: Time, t1: Time, y1: Vector, t: Time) -> Vector:
        return _interpolation(t0=t0, t1=t1, y0=state.y0, k=state.k).evaluate(t)


def stiffness(k: Sequence[Array]) -> Float[Array, ""]:
    """Step × the Jacobian's largest eigenvalue, from the two stages at the step's end.

    Values near `STABILITY_LIMIT` mean that stability is what limits the step.
    """
    apart = _combination(_TABLEAU.a_lower[-1] - np.append(_TABLEAU.a_lower[-2], 0), k[:-1])
    change = _combination([1, -1], [k[-1], k[-2]])
    return jnp.sqrt(jnp.sum(change**2) / jnp.sum(apart**2))


def _combination(weights: Any, vectors: Sequence[Array]) -> Any:
    return sum(float(weight) * vector for weight, vector in zip(weights, vectors, strict=True))
