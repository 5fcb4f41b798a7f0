"""Newton's method for the equation of an implicit step, y = base + weight·f(y)."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

_ITERATIONS = 4
TOLERANCE = 0.3  # of the error that a step is allowed
_TRUSTED_STEPS = 8  # after which the rate of convergence is measured again


class Equation(NamedTuple):
    """y − y0 = base + weight·f(t, y), with the unknowns held as their changes over the step.

    `others` is where the corrector's own unknowns stood before the step.
    `size` measures a change of y against the tolerance.
    """

    term: Any
    t: Float[Array, ""]
    y0: Float[Array, " m"]
    others: Float[Array, " other"]
    args: Any
    base: Float[Array, " m"]
    weight: Float[Array, ""]
    size: Callable[[Float[Array, " m"]], Float[Array, ""]]


# From the unknowns to their change, and the fields that a fresh Jacobian would have saved.
Update = Callable[[Float[Array, " size"]], tuple[Float[Array, " size"], Float[Array, ""]]]


class Corrector(eqx.Module):
    """An approximate Jacobian that is kept over many steps, and the Newton update that it gives.

    It may add unknowns of its own after y, which are then extrapolated with y from step to step.

    Attributes:
        radius: a little above the size of the Jacobian's largest eigenvalue.
        credit: how many more fields it may waste. By then they would have paid for a new one.
    """

    radius: eqx.AbstractVar[Float[Array, ""]]
    credit: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def renewed(self, term: Any, t: Any, y: Float[Array, " m"], args: Any) -> Self:
        """With the Jacobian at (t, y), and full credit."""

    @abc.abstractmethod
    def prepared(self, equation: Equation) -> tuple[Self, Update]:
        """Itself, ready for this step, and Newton's update."""

    @abc.abstractmethod
    def waste(self, iterations: Int[Array, ""], contraction: Float[Array, ""]) -> Float[Array, ""]:
        """The fields that a fresh Jacobian would have saved, judged by a whole step."""


class Convergence(NamedTuple):
    """The last measured rate of convergence, the step's weight then, and the steps since."""

    rate: Float[Array, ""]
    weight: Float[Array, ""]
    age: Int[Array, ""]

    @classmethod
    def unknown(cls) -> Self:
        return cls(jnp.float64(1), jnp.float64(1), jnp.int32(0))


def solve(
    corrector: Corrector,
    known: Convergence,
    equation: Equation,
    guess: Float[Array, " size"],
) -> tuple[Float[Array, " size"], Float[Array, ""], Corrector, Convergence]:
    """The unknowns, the iteration's contraction, and the corrector and rate for the next step.

    The contraction is 0 if one update was enough, and infinite if the iteration failed.
    """
    (corrector, update), m = corrector.prepared(equation), equation.y0.size

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        unknowns, count, last, rate, wasted, _ = state
        change, waste = update(unknowns)
        length, floor = equation.size(change[:m]), jnp.minimum(rate, known.rate)
        rate = jnp.where(count > 0, jnp.maximum(0.3 * floor, length / last), rate)
        converged = length * jnp.minimum(rate, 1) <= TOLERANCE
        return unknowns + change, count + 1, length, rate, wasted + waste, converged

    def unfinished(state: tuple[Array, ...]) -> Bool[Array, ""]:
        _, count, _, rate, _, converged = state
        return ~converged & (count < _ITERATIONS) & ((count < 2) | (rate < 1))

    # What the Jacobian leaves out slows the iteration in proportion to the step.
    expected = known.rate * jnp.maximum(1, jnp.abs(equation.weight / known.weight))
    expected = jnp.where(known.age < _TRUSTED_STEPS, expected, jnp.maximum(expected, 0.3))
    start: Any = guess, jnp.int32(0), jnp.inf, expected, 0.0, False
    unknowns, count, _, rate, wasted, converged = jax.lax.while_loop(unfinished, iterate, start)
    measured = count > 1
    contraction = jnp.where(converged, jnp.where(measured, rate, 0), jnp.inf)
    credit = corrector.credit - wasted - corrector.waste(count, contraction)
    known = Convergence(
        jnp.where(measured, jnp.fmin(rate, 1), known.rate),
        jnp.where(measured, equation.weight, known.weight),
        jnp.where(measured, 0, known.age + 1),
    )
    return unknowns, contraction, eqx.tree_at(lambda c: c.credit, corrector, credit), known


def spectral_radius(matrix: Float[Array, "rank rank"]) -> Float[Array, ""]:
    """|Σλ⁴|^¼ over the eigenvalues λ, which is near the largest."""
    squared = matrix @ matrix
    return jnp.abs(jnp.sum(squared * squared.T)) ** 0.25


def at_most_once(due: Bool[Array, ""], change: Callable[[Any], Any], state: Any) -> Any:
    """`change(state)` if it is due, and else `state`.

    A loop works in place where `cond` would copy, and `vmap` skips it unless some member is due.
    """
    return jax.lax.while_loop(lambda s: s[0], lambda s: (False, change(s[1])), (due, state))[1]
