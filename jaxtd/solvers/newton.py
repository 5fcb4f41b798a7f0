"""Newton's method for the equation of an implicit step, y = base + weight·f(y).

optimistix's `Chord` and `Newton` make their Jacobian anew in each call. A stiff solver gains its
speed by keeping one, with its rate of convergence, over many steps, so the iteration is here.
"""

import abc
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .stepper import Terms, Time, Tree

ITERATIONS = 8
_FAILURE = 8  # evaluations of the field that a failed iteration is taken to have wasted
TOLERANCE = 0.3  # of the error that a step is allowed
_TRUSTED_STEPS = 8  # after which the rate of convergence is measured again


class Equation(NamedTuple):
    """y − y0 = base + weight·f(t, y), with the unknowns held as their changes over the step.

    `others` is where the corrector's own unknowns stood before the step.
    `size` measures a change of y against the tolerance.
    """

    term: Terms
    t: Float[Array, ""]
    y0: Float[Array, " m"]
    others: Float[Array, " other"]
    args: PyTree
    base: Float[Array, " m"]
    weight: Float[Array, ""]
    size: Callable[[Float[Array, " m"]], Float[Array, ""]]


# From the unknowns to their change, the evaluations that a fresh Jacobian would have saved, and
# whether the linear equations for that change were solved.
Update = Callable[[Array], tuple[Float[Array, " size"], Float[Array, ""], Bool[Array, ""]]]


class Corrector(eqx.Module):
    """An approximate Jacobian that is kept over many steps, and the Newton update that it gives.

    It may add unknowns of its own after y, which are then extrapolated with y from step to step.

    Attributes:
        radius: a little above the size of the Jacobian's largest eigenvalue.
        credit: how many more evaluations of the field its age may cost before it is renewed.
            It starts at the cost of a new Jacobian.
    """

    radius: eqx.AbstractVar[Float[Array, ""]]
    credit: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def renewed(self, term: Terms, t: Time, y: Float[Array, " m"], args: PyTree) -> Self:
        """With the Jacobian at (t, y), and full credit."""

    @abc.abstractmethod
    def prepared(self, equation: Equation) -> tuple[Self, Update]:
        """Itself, ready for this step, and Newton's update."""

    @abc.abstractmethod
    def waste(self, iterations: Int[Array, ""]) -> Float[Array, ""]:
        """The evaluations that a fresh Jacobian would have saved, judged by the updates made."""


class Convergence(NamedTuple):
    """The last measured rate of convergence, the step's weight then, and the steps since."""

    rate: Float[Array, ""]
    weight: Float[Array, ""]
    age: Int[Array, ""]

    @classmethod
    def unknown(cls) -> Self:
        return cls(jnp.float64(1), jnp.float64(1), jnp.int32(0))


class _Iterate(NamedTuple):
    """The unknowns, and from the last update its change of y, that change's size and its result."""

    unknowns: Float[Array, " size"]
    change: Float[Array, " m"]
    length: Float[Array, ""]
    updated: Float[Array, " size"]
    iterations: Int[Array, ""]
    first_rate: Float[Array, ""]
    wasted: Float[Array, ""]
    converged: Bool[Array, ""]
    going: Bool[Array, ""]


def solve(
    corrector: Corrector, known: Convergence, equation: Equation, guess: Float[Array, " size"]
) -> tuple[Float[Array, " size"], Float[Array, ""], Corrector, Convergence]:
    """The unknowns, the effort that they took, and the corrector and rate for the next step.

    The effort is the share of the allowed iterations that were used, or infinite if they failed.
    Anderson acceleration of depth 1 (Anderson 1965) copes with what the Jacobian leaves out.
    """
    (corrector, update), m = corrector.prepared(equation), equation.y0.size

    def iterate(last: _Iterate) -> _Iterate:
        change, waste, solved = update(last.unknowns)
        updated, change, count = last.unknowns + change, change[:m], last.iterations + 1
        length, turn = equation.size(change), change - last.change
        rate = jnp.where(count > 1, length / last.length, last.first_rate)
        # One lucky iteration should not erase a slow rate.
        rate = jnp.where(count == 2, jnp.maximum(rate, 0.3 * known.rate), rate)
        share = jnp.where((count > 1) & (length > 0), (turn @ change) / (turn @ turn), 0)
        converged = solved & (length * jnp.minimum(rate, 1) <= TOLERANCE)
        # A rate near 1 would make the extrapolation far longer than the change that was judged.
        share = jnp.where(converged, jnp.clip(share, -1, 1), share)
        return _Iterate(
            updated - share * (updated - last.updated),
            change,
            length,
            updated,
            count,
            jnp.where(count == 2, rate, last.first_rate),
            last.wasted + waste,
            converged,
            solved & ~converged & (count < ITERATIONS) & (rate < jnp.where(count > 2, 1, jnp.inf)),
        )

    # What the Jacobian leaves out slows the iteration in proportion to the step.
    expected = known.rate * jnp.maximum(1, jnp.abs(equation.weight / known.weight))
    expected = jnp.where(known.age < _TRUSTED_STEPS, expected, jnp.maximum(expected, 0.3))
    zero, count, no = jnp.zeros(()), jnp.int32(0), jnp.bool(False)
    start = _Iterate(guess, guess[:m], zero, guess, count, expected, zero, no, ~no)
    end = jax.lax.while_loop(lambda state: state.going, iterate, start)
    measured = end.iterations > 1
    wasted = jnp.where(end.converged, end.wasted + corrector.waste(end.iterations), _FAILURE)
    corrector = eqx.tree_at(lambda each: each.credit, corrector, corrector.credit - wasted)
    known = Convergence(
        jnp.where(measured, jnp.fmin(end.first_rate, 1), known.rate),
        jnp.where(measured, equation.weight, known.weight),
        jnp.where(measured, 0, known.age + 1),
    )
    effort = jnp.where(end.converged, end.iterations / jnp.float64(ITERATIONS), jnp.inf)
    return end.unknowns, effort, corrector, known


def spectral_radius(matrix: Float[Array, "rank rank"]) -> Float[Array, ""]:
    """|Σλ⁴|^¼ over the eigenvalues λ, which is near the largest."""
    unit = jnp.abs(matrix).max() + jnp.finfo(matrix.dtype).tiny  # so that λ⁴ can't overflow
    squared = (matrix / unit) @ (matrix / unit)
    return unit * jnp.abs(jnp.sum(squared * squared.T)) ** 0.25


def at_most_once(due: Bool[Array, ""], change: Callable[[Tree], Tree], state: Tree) -> Tree:
    """`change(state)` if it is due, and else `state`.

    A loop works in place where `cond` would copy, and `vmap` skips it unless some member is due.
    """
    done = jnp.bool(False)
    return jax.lax.while_loop(lambda s: s[0], lambda s: (done, change(s[1])), (due, state))[1]
