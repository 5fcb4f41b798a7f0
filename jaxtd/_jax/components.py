"""Scalar replacement of aggregates: batching a function of tiny arrays as a structure of arrays.

Under `vmap`, XLA can't vectorise over the batch once an axis of length 2 to 4 is reversed, stacked,
indexed or summed. So this evaluates the function's jaxpr on NumPy arrays whose entries are
expressions. NumPy does all the rearranging while tracing, and only arithmetic is left for XLA, each
operation on one contiguous vector of the batch. No transformation of JAX's does this, so it takes
an interpreter of its own.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from . import elementary, jaxprs
from .fusion import Expression, Scalar, computed_together, needed_by
from .jaxprs import Atom, Equation, Traced, type_of
from .rearrangements import REARRANGEMENTS
from .tracing import is_traced

_Result = TypeVar("_Result")
_Axes = tuple[Sequence[int], Sequence[int]]  # of the two sides of a product
Entries = np.ndarray
"""An array of objects, each an `Expression` or a NumPy scalar."""

_MOST_ENTRIES = 1024  # in one array. Compiling more would take longer than it saves.
_MOST_OPERATIONS = 2000  # in one pass, for the same reason
_FUSED_ENTRIES = 200  # in a matrix whose product is written out
_UNCHANGED = {"copy", "stop_gradient", "nondifferentiable"}
_CHEAP = (
    "abs add add_any and ceil clamp convert_element_type eq floor ge gt is_finite le lt max min "
    "mul ne neg not or round select_n sign square sub xor"
)
_COSTLY = f"div integer_pow pow rsqrt sqrt {' '.join(elementary.FUNCTIONS)}"
_LIBRARY_CALLS = "acos acosh asin asinh atan2 atanh cbrt erf erfc exp2 rem"
_REDUCTIONS = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
# These copy entries too. Each has the positions of the operands that hold them, not their indices.
_COPIES = {
    "pad": (0, 1),
    "gather": (0,),
    "scatter": (0, 2),
    "dynamic_slice": (0,),
    "dynamic_update_slice": (0, 1),
}


class Unsupported(Exception):
    """The function is too large, or has an operation with no rule here."""


class _Split(eqx.Module):
    """A batch of arrays of one `shape`, held as a vector over the batch for each entry."""

    vectors: list[Array]
    shape: tuple[int, ...] = eqx.field(static=True)


def split(batch: PyTree) -> PyTree:
    """A tree of arrays [member, ...] in the form that `by_components` takes and returns."""

    def one(array: Array) -> _Split | Array:
        if array.ndim == 1:
            return array
        if not 0 < array.size <= _MOST_ENTRIES * len(array):
            raise Unsupported
        return _Split(list(jnp.unstack(array.reshape(len(array), -1), axis=1)), array.shape[1:])

    return jax.tree.map(one, batch)


def joined(batch: PyTree) -> PyTree:
    """The inverse of `split`."""

    def one(x: _Split | Array) -> Array:
        return jnp.stack(x.vectors, axis=1).reshape(-1, *x.shape) if isinstance(x, _Split) else x

    return jax.tree.map(one, batch, is_leaf=_is_split)


def by_components(function: Callable[..., _Result], *batches: PyTree) -> _Result:
    """`vmap(function)` for `split` batches, on a CPU. It may raise `Unsupported`.

    It makes one pass over the batch for each `optimization_barrier`, and one for the result.
    """
    leaves, structure = jax.tree.flatten(batches, is_leaf=_is_split)
    leaves = [x if isinstance(x, _Split) else _Split([x], ()) for x in leaves]
    like = [jax.ShapeDtypeStruct(x.shape, x.vectors[0].dtype) for x in leaves]
    traced, result = jaxprs.trace(function, *structure.unflatten(like))
    size = len(leaves[0].vectors[0])
    outputs = _run(traced, [_filled(map(Expression.of, x.vectors), x.shape) for x in leaves], size)
    vectors = iter(_computed(_flat(outputs), size))
    parts = [_Split(list(itertools.islice(vectors, x.size)), x.shape) for x in outputs]
    return jax.tree.structure(result).unflatten([x if x.shape else x.vectors[0] for x in parts])


def _is_split(node: object) -> bool:
    return isinstance(node, _Split)


def _run(traced: Traced, inputs: Sequence[Entries], size: int) -> list[Entries]:
    """The outputs of a jaxpr, for a batch of `size` members."""

    def constant(numbers: PyTree, atom: Atom) -> Entries:
        is_array = isinstance(numbers, jax.Array)
        return _entries(numbers if is_array else np.asarray(numbers, type_of(atom).dtype))

    def rule(equation: Equation, inputs: list[Entries]) -> list[Entries]:
        results = _equation(equation, inputs, size)
        return results if isinstance(results, list) else [results]

    return jaxprs.interpret(traced, inputs, constant, rule)


def _equation(equation: Equation, inputs: list[Entries], size: int) -> Entries | list[Entries]:
    name, params = equation.primitive.name, equation.params
    avals = [type_of(each) for each in (*equation.outvars, *equation.invars)]
    if equation.effects or not all(0 < aval.size <= _MOST_ENTRIES for aval in avals):
        raise Unsupported(name)
    if name in _UNCHANGED:
        return inputs
    if name == "optimization_barrier":
        _computed(_flat(inputs), size)
        return inputs
    if name in REARRANGEMENTS:
        return REARRANGEMENTS[name](params, *inputs)
    arithmetic = functools.partial(_arithmetic, equation)
    if name in _LIBRARY_CALLS.split() or (name == "pow" and not _known(inputs[1].flat)):
        # A call to the C library would keep all the rest of its pass from being vectorised.
        _interrupted(inputs, size)
        _computed(_flat([results := _each(arithmetic, *inputs)]), size)
        return results
    if name in f"{_CHEAP} {_COSTLY}".split():
        return _each(arithmetic, *inputs)
    if name == "iota":
        return _entries(np.indices(avals[0].shape, avals[0].dtype)[params["dimension"]])
    if name in _COPIES:
        return _copied(equation, inputs)
    if len({aval.dtype for aval in avals}) == 1:
        if name in _REDUCTIONS:
            return _reduced(_REDUCTIONS[name], inputs[0], params["axes"])
        if name == "dot_general":
            return _product(inputs, size, *params["dimension_numbers"])
        if name == "cumsum":
            return _cumulative_sum(inputs[0], params["axis"], params["reverse"])
    if name == "scatter-add" and avals[0].dtype == float:
        return _scatter_added(equation, *inputs)
    raise Unsupported(name)


def _computed(entries: list[Scalar], size: int) -> list[Array]:
    if len(needed_by(entries)) > _MOST_OPERATIONS:
        raise Unsupported
    return computed_together(entries, size)


def _interrupted(arrays: list[Entries], size: int) -> list[Array]:
    """Their entries, from a pass that also stores what would be costly to compute again."""
    entries = _flat(arrays)
    costly = [x for x in needed_by(entries) if x.costly]
    return _computed(entries + costly, size)[: len(entries)]


def _flat(arrays: Sequence[Entries]) -> list[Scalar]:
    return [x for entries in arrays for x in entries.flat]


def _arithmetic(equation: Equation, *scalars: Scalar) -> Scalar:
    if _known(scalars):  # It may be an index or an exponent.
        return _at_once(equation, *map(np.asarray, scalars)).flat[0]
    name, function = equation.primitive.name, functools.partial(_bound, equation)
    if scalars[0].dtype == float and name in elementary.FUNCTIONS:
        function = elementary.FUNCTIONS[name]
    elif scalars[0].dtype == float and name == "pow" and isinstance(scalars[1], np.number):
        function = functools.partial(elementary.power, exponent=float(scalars[1]))
        scalars = scalars[:1]
    dtype = type_of(equation.outvars[0]).dtype
    return Expression(function, scalars, dtype, costly=name not in _CHEAP.split())


def _bound(equation: Equation, *arrays: ArrayLike) -> Array:
    if equation.primitive.name in {"add_any", "clamp", "select_n"}:  # They broadcast no scalar.
        arrays = tuple(jnp.broadcast_arrays(*arrays))
    return equation.primitive.bind(*arrays, **equation.params)


def _applied(operation: Callable[..., Array], *scalars: Scalar) -> Expression:
    return Expression(operation, scalars, scalars[0].dtype)


def _entries(array: Array | np.ndarray) -> Entries:
    """The entries of an array that the whole batch shares."""
    if array.size > _MOST_ENTRIES or not isinstance(array.dtype, np.dtype):
        raise Unsupported
    if not is_traced(array):
        return _filled(np.asarray(array).flat, array.shape)
    flat = jnp.ravel(array)
    scalars = (lax.index_in_dim(flat, i, keepdims=False) for i in range(flat.size))
    return _filled(map(Expression.of, scalars), array.shape)


def _filled(scalars: Iterable[Scalar], shape: tuple[int, ...]) -> Entries:
    return np.fromiter(scalars, object).reshape(shape)


def _each(function: Callable[..., Scalar], *arrays: Entries) -> Entries:
    together = np.broadcast(*arrays)
    return _filled((function(*scalars) for scalars in together), together.shape)


def _known(scalars: Iterable[Scalar]) -> bool:
    return all(isinstance(x, np.generic) for x in scalars)


def _indices(entries: Entries) -> np.ndarray:
    if not _known(entries.flat):
        raise Unsupported
    return np.array(entries.tolist(), entries.flat[0].dtype)


def _at_once(equation: Equation, *arrays: ArrayLike) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.asarray(_bound(equation, *arrays))


def _copied(equation: Equation, inputs: list[Entries]) -> Entries:
    """Running the operation on the entries' serial numbers shows where it puts each one."""
    pool, operands = [], []
    for i, entries in enumerate(inputs):
        if i in _COPIES[equation.primitive.name]:
            operands.append(np.arange(entries.size, dtype=float).reshape(entries.shape) + len(pool))
            pool += entries.flat
        else:
            operands.append(_indices(entries))
    if equation.params.get("fill_value") is not None:
        pool.append(pool[0].dtype.type(equation.params["fill_value"]))
        equation = equation.replace(params=equation.params | {"fill_value": len(pool) - 1.0})
    numbers = _at_once(equation, *operands)
    if np.isnan(numbers).any():
        raise Unsupported
    return _filled((pool[int(i)] for i in numbers.flat), numbers.shape)


def _scatter_added(equation: Equation, base: Entries, indices: Entries, terms: Entries) -> Entries:
    """Adding a lone 1 in place of each term shows where that term goes."""
    sums, indices = base.flatten(), _indices(indices)
    for term, lone in zip(terms.flat, np.eye(terms.size), strict=True):
        added = _at_once(equation, np.zeros(base.shape), indices, lone.reshape(terms.shape))
        for i in np.flatnonzero(added):
            sums[i] = _applied(lax.add, sums[i], term)
    return sums.reshape(base.shape)


def _reduced(operation: Callable[..., Array], entries: Entries, axes: Sequence[int]) -> Entries:
    entries = np.moveaxis(entries, axes, range(-len(axes), 0))
    shape = entries.shape[: entries.ndim - len(axes)]
    pair = functools.partial(_applied, operation)
    return _filled(
        (functools.reduce(pair, entries[*i, ...].flat) for i in np.ndindex(shape)), shape
    )


def _cumulative_sum(entries: Entries, axis: int, reverse: bool) -> Entries:
    flipped = (axis,) if reverse else ()
    add = np.frompyfunc(functools.partial(_applied, lax.add), 2, 1)
    return np.flip(add.accumulate(np.flip(entries, flipped), axis), flipped)


def _product(inputs: list[Entries], size: int, summed: _Axes, paired: _Axes) -> Entries:
    """A large matrix that the whole batch shares multiplies all its vectors at once."""
    side = int(inputs[1].ndim == 2)
    matrix, vector = inputs[side], inputs[1 - side]
    plain = (matrix.ndim, vector.ndim, len(summed[0])) == (2, 1, 1)
    if plain and matrix.size > _FUSED_ENTRIES:
        rows = np.moveaxis(matrix, summed[side][0], 1)
        numbers = [x.array if isinstance(x, Expression) else x for x in rows.flat]
        if all(x is not None and x.ndim == 0 for x in numbers):
            vectors = jnp.stack(_interrupted([vector], size))
            product = jnp.array(numbers).reshape(rows.shape) @ vectors
            return _filled(map(Expression.of, jnp.unstack(product)), rows.shape[:1])
    return _dot(inputs[0], inputs[1], summed, paired)


def _dot(left: Entries, right: Entries, summed: _Axes, paired: _Axes) -> Entries:
    """`lax.dot_general`, whose result has the paired axes, then those of `left` and `right`."""
    left, right = (
        np.moveaxis(x, (*first, *last), (*range(len(first)), *range(-len(last), 0)))
        for x, first, last in zip((left, right), paired, summed, strict=True)
    )
    first, last = len(paired[0]), len(summed[0])
    middle, end = left.ndim - last, left.ndim + right.ndim - first - 2 * last
    left = np.expand_dims(left, tuple(range(middle, end)))
    right = np.expand_dims(right, tuple(range(first, middle)))
    products = _each(functools.partial(_applied, lax.mul), left, right)
    return _reduced(lax.add, products, range(end, end + last))
