"""Finding the dense layers of any network, as the outer products in one state's gradient.

A dense layer's weights have the gradient δxᵀ, where x is its input and δ the derivative of the
value in its output. That shows in the traced gradient whichever library or code made the layer.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var
from jaxtyping import Array, Float

from . import convolutions
from .primitives import uses

# One piece of each output's gradient: a vector, or two vectors whose outer product it is. A factor
# has a row for each output, or one row that they all share, as a layer's input does.
Piece = tuple[Float[Array, "#output size"], ...]
Factored = Callable[[Array, Array], tuple[Float[Array, " output"], list[Piece]]]

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
CONVOLUTION = "conv_general_dilated"
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "copy")


def factored_gradient(
    function: Callable[[Array, Array], Array], *arguments: Any, shape: tuple[int, ...] = ()
) -> tuple[Factored, int] | None:
    """`function(theta, row)` and the pieces of its gradient in θ, which no outer product forms.

    Returns that function and how many numbers it gives, or None if a grouped convolution would make
    it slow. `arguments` are shaped like θ and a row. JAX has no public way to ask what an operation
    of a derivative was applied to, so this reads the jaxpr and gives it other outputs.
    """

    def pulled_back(theta: Array, row: Array, direction: Array) -> tuple[Array, Array]:
        value, pull = jax.vjp(lambda theta: function(theta, row), theta)
        return value, pull(direction if value.ndim else jnp.ones(()))[0]

    traced = jax.make_jaxpr(pulled_back)(*arguments, jax.ShapeDtypeStruct(shape, np.float64))
    equations, constants = [], {}
    value, gradient = _inline(traced, traced.jaxpr.invars, equations, constants)
    source = {output: equation for equation in equations for output in equation.outvars}
    found = [_factors(piece, source) for piece in _pieces(gradient, source)]
    outputs, structure = jax.tree.flatten((value, found))
    jaxpr = traced.jaxpr.replace(
        constvars=list(constants),
        eqns=_needed(equations, outputs),
        outvars=outputs,
        debug_info=traced.jaxpr.debug_info._replace(result_paths=None),
    )

    if uses(jaxpr, [CONVOLUTION]):
        return None

    moving = {jaxpr.invars[-1]}
    for equation in jaxpr.eqns:
        if any(not isinstance(x, Literal) and x in moving for x in equation.invars):
            moving.update(equation.outvars)
    own = [not isinstance(x, Literal) and x in moving for x in outputs]

    def factored(theta: Array, row: Array) -> tuple[Array, list[Piece]]:
        run = functools.partial(jax.core.eval_jaxpr, jaxpr, list(constants.values()), theta, row)
        if shape:
            results = jax.vmap(run, out_axes=[0 if x else None for x in own])(jnp.eye(*shape))
        else:
            results = run(np.ones(()))
        rows = [jnp.reshape(x, (len(x) if y else 1, -1)) for x, y in zip(results, own, strict=True)]
        value, found = structure.unflatten(rows)
        pieces = []
        for (first, *rest), multipliers, divisors in found:
            scales = [*multipliers, *(1 / divisor for divisor in divisors)]
            first = math.prod(scales, start=first)
            if all(len(factor) == 1 for factor in (first, *rest)):
                first = jnp.broadcast_to(first, (value.size, first.size))
            pieces.append((first, *rest))
        return value[0], pieces

    return factored, sum(output.aval.size for output in outputs)


def _inline(
    called: Any, arguments: list[Any], equations: list[JaxprEqn], constants: dict[Var, Any]
) -> list[Any]:
    """Add a jaxpr's equations and those of its inner calls, renamed. Returns its outputs."""
    jaxpr = getattr(called, "jaxpr", called)
    names = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, getattr(called, "consts", ()), strict=True):
        names[variable] = Var(variable.aval)
        constants[names[variable]] = constant

    def renamed(atoms: list[Any]) -> list[Any]:
        return [atom if isinstance(atom, Literal) else names[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        if inner := _replacement(equation):
            outputs = _inline(inner, renamed(equation.invars), equations, constants)
        else:
            outputs = [Var(output.aval) for output in equation.outvars]
            equations.append(equation.replace(invars=renamed(equation.invars), outvars=outputs))
        names.update(zip(equation.outvars, outputs, strict=True))
    return renamed(jaxpr.outvars)


def _replacement(equation: JaxprEqn) -> Any:
    """The jaxpr to put in this equation's place, if any."""
    name = equation.primitive.name
    if name == CONVOLUTION and convolutions.is_plain(equation.params):
        inputs = (given.aval for given in equation.invars)
        return jax.make_jaxpr(functools.partial(convolutions.by_patches, **equation.params))(
            *inputs
        )
    return equation.params[_CALLS[name]] if name in _CALLS else None


def _needed(equations: list[JaxprEqn], outputs: list[Any]) -> list[JaxprEqn]:
    wanted, kept = {atom for atom in outputs if not isinstance(atom, Literal)}, []
    for equation in reversed(equations):
        if not wanted.isdisjoint(equation.outvars):
            wanted.update(atom for atom in equation.invars if not isinstance(atom, Literal))
            kept.append(equation)
    return kept[::-1]


def _maker(atom: Any, source: dict[Var, JaxprEqn]) -> tuple[str, Any]:
    equation = None if isinstance(atom, Literal) else source.get(atom)
    return ("", None) if equation is None else (equation.primitive.name, equation)


def _pieces(gradient: Any, source: dict[Var, JaxprEqn]) -> list[Any]:
    name, equation = _maker(gradient, source)
    if name != "concatenate":
        return [gradient]
    return [piece for part in equation.invars for piece in _pieces(part, source)]


def _factors(piece: Any, source: dict[Var, JaxprEqn]) -> tuple[list[Any], ...]:
    """The piece or the two sides of its outer product, and numbers that multiply and divide it."""
    atom, size, multipliers, divisors = piece, piece.aval.size, [], []
    # Where each of the piece's entries lies in `atom`, as that goes back through the jaxpr.
    places = np.arange(size)
    while True:
        name, equation = _maker(atom, source)
        sizes = [given.aval.size for given in equation.invars] if name else []
        in_order = name != "reshape" or equation.params["dimensions"] is None
        if name in _RESHAPES and sizes == [size] and in_order:
            atom = equation.invars[0]
        elif name == "transpose":
            atom = equation.invars[0]
            moved = np.arange(size).reshape(atom.aval.shape)
            places = moved.transpose(equation.params["permutation"]).ravel()[places]
        elif name == "mul" and sorted(sizes) == [1, size]:
            scale, atom = sorted(equation.invars, key=lambda given: given.aval.size)
            multipliers.append(scale)
        elif name == "div" and sizes == [size, 1]:
            atom, scale = equation.invars
            divisors.append(scale)
        else:
            break
    if name == "dot_general" and math.prod(sizes) == size and min(sizes) > 1:
        order = np.arange(size).reshape(sizes)
        for sides, expected in ((equation.invars, order), (equation.invars[::-1], order.T)):
            if np.array_equal(places, expected.ravel()):
                return list(sides), multipliers, divisors
    return [piece], [], []
