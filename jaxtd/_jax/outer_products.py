"""Per-example gradients in factored form (Goodfellow 2015), read from any network's jaxpr.

A dense layer's weights have the gradient δxᵀ, where x is its input and δ the derivative of the
value in its output. An embedding is the same with a one-hot x. Both show in the traced gradient,
whichever library or code made the layer. JAX has no public way to ask what an operation of a
derivative was applied to, so this module reads the jaxpr and gives it other outputs.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var
from jaxtyping import Array, Float, Int, PyTree

from . import convolutions, jaxprs
from .jaxprs import Atom, Equation, Traced, type_of

_T = TypeVar("_T")
_CONVOLUTION = "conv_general_dilated"
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "copy")


class OneHot(eqx.Module):
    """The rows of the identity matrix of that `size` which `index` names."""

    index: Int[Array, " row"]
    size: int = eqx.field(static=True)


# Each output's gradient in one array of θ: a vector, or two whose outer product it is. A factor
# has a row for each output, or one row that they all share, as a layer's input does.
Factor = Float[Array, "#output size"]
Piece = tuple[Factor] | tuple[Factor, Factor] | tuple[OneHot, Factor]


class _Table(NamedTuple):
    """The axes that pick one row of an embedding, and whether an index outside them is clamped."""

    shape: tuple[int, ...]
    clamps: bool


class _Parts(NamedTuple, Generic[_T]):
    """The atoms that make up one piece or, once they are computed, their arrays."""

    factors: list[_T]
    multipliers: list[_T]
    divisors: list[_T]
    indices: list[_T]


@dataclasses.dataclass(frozen=True)
class FactoredGradient:
    """(θ, *others) ↦ a function's outputs, and the pieces of their gradients in θ.

    Attributes:
        numbers: how many numbers the pieces hold.
        convolves: whether the function has convolutions.
    """

    numbers: int
    convolves: bool
    _traced: Traced
    _shape: tuple[int, ...]
    _parts: list[_Parts[Atom]]
    _tables: list[_Table | None]
    _per_output: list[bool]

    @property
    def has_dense_layers(self) -> bool:
        """Whether any piece is an outer product of two dense vectors."""
        return any(len(parts.factors) == 2 for parts in self._parts)

    @property
    def table_rows(self) -> int:
        """How many rows the longest embedding has, or 0."""
        return max((math.prod(table.shape) for table in self._tables if table), default=0)

    def __call__(
        self, theta: Array, *others: PyTree
    ) -> tuple[Float[Array, " output"], list[Piece]]:
        run = functools.partial(jaxprs.evaluate, self._traced, theta, *jax.tree.leaves(others))
        if self._shape:
            axes = [0 if own else None for own in self._per_output]
            results = jax.vmap(run, out_axes=axes)(jnp.eye(self._shape[0]))
        else:
            results = run(np.ones(()))
        pairs = zip(results, self._per_output, strict=True)
        rows = [jnp.reshape(x, (math.prod(self._shape) if own else 1, -1)) for x, own in pairs]
        (values,), found = jax.tree.structure((0, self._parts)).unflatten(rows)
        return values, [
            _piece(*pair, len(values)) for pair in zip(found, self._tables, strict=True)
        ]


def factored_gradient(
    function: Callable[..., Array], shape: tuple[int, ...], theta: PyTree, *others: PyTree
) -> FactoredGradient | None:
    """The factors of `function(theta, *others)`, whose result has the `shape` () or (outputs,).

    The arguments count only by their shapes. It is None if a grouped convolution would be slow.
    """

    def pulled_back(theta: Array, others: PyTree, cotangent: Array) -> tuple[Array, Array]:
        values, pull_back = jax.vjp(lambda theta: function(theta, *others), theta)
        return values, pull_back(cotangent if shape else jnp.ones_like(values))[0]

    traced, _ = jaxprs.trace(pulled_back, theta, others, jax.ShapeDtypeStruct(shape, np.float64))
    flat = jaxprs.inlined(traced, _replacement)
    values, gradient = flat.jaxpr.outvars
    makers = _Makers({output: equation for equation in flat.eqns for output in equation.outvars})
    parts, tables = zip(
        *(_factors(x, makers) for x in _concatenated(gradient, makers)), strict=True
    )
    outputs = jax.tree.leaves((values, parts))
    flat = jaxprs.pruned(flat, outputs)
    if jaxprs.uses(flat, [_CONVOLUTION]):
        return None

    def spreads(equation: Equation, inputs: list[bool]) -> list[bool]:
        return [any(inputs)] * len(equation.outvars)

    is_cotangent = [False] * (len(flat.in_avals) - 1) + [True]
    own = jaxprs.interpret(flat, is_cotangent, lambda *_: False, spreads, lambda _: None)
    sizes = (
        type_of(x).size * (math.prod(shape) if y else 1) for x, y in zip(outputs, own, strict=True)
    )
    convolves = jaxprs.uses(traced, [_CONVOLUTION])
    return FactoredGradient(sum(sizes), convolves, flat, shape, list(parts), list(tables), own)


def _piece(parts: _Parts[Array], table: _Table | None, outputs: int) -> Piece:
    (first, *rest), multipliers, divisors, indices = parts
    first = math.prod([*multipliers, *(1 / divisor for divisor in divisors)], start=first)
    if all(len(factor) == 1 for factor in (first, *rest)):
        first = jnp.broadcast_to(first, (outputs, first.size))
    if table is None:
        return (first, rest[0]) if rest else (first,)
    place = jnp.concatenate(indices, axis=1)
    inside = table.clamps | jnp.all((place >= 0) & (place < np.array(table.shape)), axis=1)
    index = jnp.ravel_multi_index(tuple(place.T), table.shape, mode="clip")
    return OneHot(index, math.prod(table.shape)), jnp.where(inside[:, None], first, 0)


def _replacement(equation: Equation) -> Traced | None:
    """The jaxpr to put in this equation's place, if any. Custom derivatives stay as they are."""
    name = equation.primitive.name
    if name == _CONVOLUTION and convolutions.is_plain(equation.params):
        by_patches = functools.partial(convolutions.by_patches, **equation.params)
        return jaxprs.trace(by_patches, *map(type_of, equation.invars))[0]
    return None if name.startswith("custom_") else jaxprs.called(equation)


class _Makers(dict[Var, Equation]):
    """The equation that gives each variable."""

    def of(self, atom: Atom, *names: str) -> Equation | None:
        """The equation that gives `atom`, if it applies one of these primitives."""
        equation = None if isinstance(atom, Literal) else self.get(atom)
        return equation if equation and equation.primitive.name in names else None

    def is_zero(self, atom: Atom) -> bool:
        """Whether it is an array of zeros, as those of a transposed read are."""
        if equation := self.of(atom, "broadcast_in_dim"):
            return self.is_zero(equation.invars[0])
        return isinstance(atom, Literal) and not np.any(atom.val)


def _concatenated(atom: Atom, makers: _Makers) -> list[Atom]:
    if not (equation := makers.of(atom, "concatenate")):
        return [atom]
    return [piece for part in equation.invars for piece in _concatenated(part, makers)]


def _factors(piece: Atom, makers: _Makers) -> tuple[_Parts[Atom], _Table | None]:
    """Follow a piece back through reshapes, transposes and scalings, to what made it."""
    atom, size, multipliers, divisors = piece, type_of(piece).size, [], []
    places = np.arange(size)  # where each of the piece's entries lies in `atom`
    while equation := makers.of(atom, *_RESHAPES, "transpose", "mul", "div"):
        name, sizes = equation.primitive.name, [type_of(x).size for x in equation.invars]
        in_order = name != "reshape" or equation.params["dimensions"] is None
        if name in _RESHAPES and sizes == [size] and in_order:
            atom = equation.invars[0]
        elif name == "transpose":
            atom = equation.invars[0]
            moved = np.arange(size).reshape(type_of(atom).shape)
            places = moved.transpose(equation.params["permutation"]).ravel()[places]
        elif name == "mul" and sorted(sizes) == [1, size]:
            scale, atom = sorted(equation.invars, key=lambda given: type_of(given).size)
            multipliers.append(scale)
        elif name == "div" and sizes == [size, 1]:
            atom, scale = equation.invars
            divisors.append(scale)
        else:
            break
    if sides := _outer_product(makers.of(atom, "dot_general"), places):
        return _Parts(list(sides), multipliers, divisors, []), None
    written = makers.of(atom, "scatter-add", "dynamic_update_slice")
    in_order = np.array_equal(places, np.arange(size))
    if written and in_order and makers.is_zero(written.invars[0]) and (row := _one_row(written)):
        update, indices, table = row
        return _Parts([update], multipliers, divisors, indices), table
    return _Parts([piece], [], [], []), None


def _outer_product(product: Equation | None, places: np.ndarray) -> Sequence[Atom] | None:
    """The two vectors whose outer product, row by row, lies at `places` in a matrix product."""
    sizes = [type_of(x).size for x in product.invars] if product else []
    if product and math.prod(sizes) == len(places) and min(sizes) > 1:
        order = np.arange(len(places)).reshape(sizes)
        for sides, expected in ((product.invars, order), (product.invars[::-1], order.T)):
            if np.array_equal(places, expected.ravel()):
                return sides
    return None


def _one_row(write: Equation) -> tuple[Atom, list[Atom], _Table] | None:
    """The row, its indices and the table, if this writes all of one row of the leading axes."""
    shape = type_of(write.invars[0]).shape
    if write.primitive.name == "dynamic_update_slice":
        _, update, *indices = write.invars
        widths = type_of(update).shape
        axes = max((i + 1 for i, width in enumerate(widths) if width < shape[i]), default=0)
        indices, clamps, fits = indices[:axes], True, math.prod(widths[:axes]) == 1
    else:
        _, index, update = write.invars
        indexed = write.params["dimension_numbers"].scatter_dims_to_operand_dims
        axes, indices = len(indexed), [index]
        clamps = write.params["mode"] == jax.lax.GatherScatterMode.CLIP
        windows = write.params["dimension_numbers"].inserted_window_dims
        fits = indexed == windows == tuple(range(axes)) and type_of(index).size == axes
    if axes and fits and type_of(update).size == math.prod(shape[axes:]):
        return update, indices, _Table(shape[:axes], clamps)
    return None
