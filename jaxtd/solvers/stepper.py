"""An adaptive solver with dense output: what a `Loop` asks of one, beyond what diffrax does."""

import abc
from typing import Generic, TypeVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

State = TypeVar("State")
Tree = TypeVar("Tree")
Time = Float[Array, ""]
Vector = Float[Array, " m"]
# The types of the arguments in diffrax's interface, whose own names for them are private.
Scalar = float | Array | np.ndarray
Flag = bool | Array | np.ndarray
Terms = PyTree[diffrax.AbstractTerm]


class Stepper(eqx.Module, Generic[State]):
    """A solver whose state holds its last step's interpolant, and outlives a rejected step."""

    @abc.abstractmethod
    def error_order(self, terms: Terms) -> int:
        """The power of the step to which its error estimate is proportional."""

    @abc.abstractmethod
    def func(self, terms: Terms, t0: Scalar, y0: Vector, args: PyTree) -> Vector:
        """The vector field."""

    @abc.abstractmethod
    def begin(self, term: Terms, t: Time, dt: Time, y: Vector) -> State:
        """The state before a first step of length dt."""

    @abc.abstractmethod
    def attempt(
        self, term: Terms, t0: Time, t1: Time, y0: Vector, args: PyTree, state: State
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

    def renewed(self, term: Terms, t: Time, y: Vector, args: PyTree, state: State) -> State:
        """The state with whatever was stale made anew."""
        return state


def choose(condition: Flag, new: Tree, old: Tree) -> Tree:
    """`new` if the condition holds, or else `old`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
