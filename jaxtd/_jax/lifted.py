"""A user's function with its numbers made arguments, so that others of its form share its code."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var
from jaxtyping import Array

from ..base.checks import output_shapes


@dataclasses.dataclass(frozen=True)
class _Program:
    """A jaxpr that equals any other with the same operations, joined in the same way."""

    form: tuple[Any, ...]
    jaxpr: Any = dataclasses.field(compare=False, repr=False)


class Lifted(eqx.Module):
    """`function` of arrays shaped like `argument`, as a pytree of the numbers that it closes over.

    `jit` knows a closure only by its identity. So it compiles each new one, such as an optax
    schedule with another rate, and keeps the old numbers of one whose variables have changed.
    The result is float64. `complaint` opens the error for a function that can't be traced.
    """

    numbers: list[Any]
    program: _Program = eqx.field(static=True)

    def __init__(self, function: Callable[[Any], Any], argument: Any, complaint: str) -> None:
        def converted(x: Array) -> Array:
            return jnp.asarray(function(x), np.float64)

        output_shapes(converted, argument, complaint)
        traced = jax.make_jaxpr(converted)(argument)
        jaxpr, numbers, inputs = traced.jaxpr, list(traced.consts), list(traced.jaxpr.constvars)

        def variable(atom: Any) -> Var:
            if not isinstance(atom, Literal):
                return atom
            aval: Any = atom.aval
            numbers.append(np.asarray(atom.val, aval.dtype))
            inputs.append(Var(aval))
            return inputs[-1]

        steps = [step.replace(invars=list(map(variable, step.invars))) for step in jaxpr.eqns]
        outputs = list(map(variable, jaxpr.outvars))
        inputs += jaxpr.invars
        named = inputs + [each for step in steps for each in step.outvars]
        place = {each: i for i, each in enumerate(named)}.get
        form = (
            tuple(each.aval for each in inputs),
            *((s.primitive, tuple(s.params.items()), tuple(map(place, s.invars))) for s in steps),
            tuple(map(place, outputs)),
        )
        lifted = jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=steps)
        self.numbers, self.program = numbers, _Program(form, lifted)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        return self.program.jaxpr.outvars[0].aval.shape

    def __call__(self, argument: Array) -> Array:
        return jax.core.eval_jaxpr(self.program.jaxpr, [], *self.numbers, argument)[0]
