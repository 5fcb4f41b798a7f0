"""What a `Loop` asks of a solver, beyond what diffrax does."""

import abc
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

State = TypeVar("State")
Time = Float[Array, ""]
Vector = Float[Array, " m"]


class Stepper(eqx.Module, Generic[State]):
    """A solver whose state holds its last step's interpolant, and outlives a rejected step."""

    @abc.abstractmethod
    def error_order(self, terms: Any) -> int:
        """The power of the step to which its error estimate is proportional."""

    @abc.abstractmethod
    def func(self, terms: Any, t0: Any, y0: Vector, args: Any) -> Vector:
        """The vector field."""

    @abc.abstractmethod
    def begin(self, term: Any, t: Time, dt: Time, y: Vector) -> State:
        """The state before a first step of length dt."""

    @abc.abstractmethod
    def attempt(
        self, term: Any, t0: Time, t1: Time, y0: Vector, args: Any, state: State
    ) -> tuple[Vector, Array, State]:
        """y at t1, its estimated error, and the new state.

        The error is shaped like y, or is one number that is already in units of the tolerance.
        """

    @abc.abstractmethod
    def settled(self, keep: Bool[Array, ""], new: State, old: State) -> State:
        """The state to go on with, once the attempt from `old` to `new` is kept or rejected."""

    @abc.abstractmethod
    def interpolated(self, state: State, t0: Time, t1: Time, y1: Vector, t: Time) -> Vector:
        """y at a time t within the last step, which ended in y1."""

    def stale(self, state: State) -> Bool[Array, ""] | None:
        """Whether it wants `renewed` before its next step. None if it never does."""

    def renewed(self, term: Any, t: Time, y: Vector, args: Any, state: State) -> State:
        """The state with whatever was stale made anew."""
        return state


def choose(condition: Bool[Array, ""], new: PyTree, old: PyTree) -> Any:
    """`new` if the condition holds, or else `old`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
