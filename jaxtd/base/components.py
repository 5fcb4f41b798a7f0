"""Running a function of tiny arrays with each of their entries as a scalar of its own.

Under `vmap`, XLA can't vectorise over the batch once an axis of length 2 to 4 is reversed, stacked,
indexed or summed. So this evaluates the function's jaxpr on NumPy arrays whose entries are JAX
scalars. NumPy does all the rearranging while tracing, and only arithmetic is left for XLA, each
operation on one contiguous vector of the batch. Loops carry their state in the same form.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import JaxprEqn, Literal
from jax.typing import ArrayLike
from jaxtyping import Array

from . import elementary
from .primitives import uses

_State = TypeVar("_State")
Entries = np.ndarray
"""An array of objects, each a traced scalar or a NumPy one."""

_MOST_ENTRIES = 1024  # in one array. Compiling more would take longer than it saves.
_FUSED_ENTRIES = 64  # in a matrix whose product is faster as scalar arithmetic
_REPEATED_ENTRIES = 4  # in a vector that is computed again for each use, not stored
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_UNCHANGED = {"copy", "stop_gradient", "nondifferentiable"}
_ARITHMETIC = (
    "abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp "
    "convert_element_type cos cosh div eq erf erfc exp exp2 expm1 floor ge gt integer_pow "
    "is_finite le log log1p logistic lt max min mul ne neg not or pow rem round rsqrt select_n "
    "sign sin sinh sqrt square sub tan tanh xor"
)
_REDUCTIONS = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
# Each takes the equation's parameters, and then its operands.
_REARRANGEMENTS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda p, x: np.broadcast_to(
        np.expand_dims(x, tuple({*range(len(p["shape"]))} - {*p["broadcast_dimensions"]})),
        p["shape"],
    ),
    "concatenate": lambda p, *xs: np.concatenate(xs, p["dimension"]),
    "reshape": lambda p, x: (x.transpose(p["dimensions"]) if p["dimensions"] else x).reshape(
        p["new_sizes"]
    ),
    "rev": lambda p, x: np.flip(x, p["dimensions"]),
    "slice": lambda p, x: x[
        *map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim), ...
    ],
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "squeeze": lambda p, x: x.squeeze(tuple(p["dimensions"])),
    "stack": lambda p, *xs: np.stack(xs, p["axis"]),
    "tile": lambda p, x: np.tile(x, p["reps"]),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
    "unstack": lambda p, x: [
        np.moveaxis(x, p["axis"], 0)[i, ...] for i in range(x.shape[p["axis"]])
    ],
}
# These copy entries too. Each has the positions of the operands that hold them, not their indices.
_COPIES = {
    "pad": (0, 1),
    "gather": (0,),
    "scatter": (0, 2),
    "dynamic_slice": (0,),
    "dynamic_update_slice": (0, 1),
}


class _Unsupported(Exception):
    """The function has an operation with no rule here."""


def scan_by_components(
    one: Array, step: Callable[[_State, Array], tuple[_State, Array]], state: _State, xs: Array
) -> tuple[_State, Array]:
    """`lax.scan(step, state, xs)`, on scalars if all the operations of `step` allow that.

    `one` is a 1.0 whose value the compiler can't know.
    """
    traced = jax.make_jaxpr(step)(state, xs[0])
    leaves, structure = jax.tree.flatten(state)

    def on_scalars(scalars: list[Array], x: Array) -> tuple[list[Array], list[Array]]:
        *after, y = _Interpreter(one).run(traced, [*_shaped(scalars, like), _entries(x)])
        return _flat(after), _flat([y])

    try:
        like = [_entries(jnp.asarray(leaf)) for leaf in leaves]
        scalars, ys = lax.scan(on_scalars, _flat(like), xs)
    except _Unsupported:
        return lax.scan(step, state, xs)
    ys = jnp.stack(ys, axis=1).reshape(len(xs), *traced.out_avals[-1].shape)
    return jax.tree.unflatten(structure, map(_whole, _shaped(scalars, like))), ys


def only_sums(function: Callable[[Array], Array], like: Array) -> bool:
    """Whether it never reorders, picks or mixes entries, and needs no function that is slow."""
    slow = {*_REARRANGEMENTS, *_COPIES, *elementary.FUNCTIONS, "dot_general", "cumsum", "pow"}
    return not uses(jax.make_jaxpr(lambda x: function(x))(like), slow - {"broadcast_in_dim"})


class _Interpreter:
    """Evaluates jaxprs on `Entries`."""

    def __init__(self, one: Array) -> None:
        self.one = one

    def run(self, traced: Any, inputs: Sequence[Entries]) -> list[Entries]:
        """The outputs of a jaxpr, which may be closed."""
        jaxpr = getattr(traced, "jaxpr", traced)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        values.update(
            zip(jaxpr.constvars, map(_entries, getattr(traced, "consts", ())), strict=True)
        )

        def read(atom: Any) -> Entries:
            if isinstance(atom, Literal):
                aval: Any = atom.aval
                return _entries(np.asarray(atom.val, aval.dtype))
            return values[atom]

        for equation in jaxpr.eqns:
            results = self._equation(equation, list(map(read, equation.invars)))
            results = results if isinstance(results, list) else [results]
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: JaxprEqn, inputs: list[Entries]) -> Entries | list[Entries]:
        name, params = equation.primitive.name, equation.params
        avals: list[Any] = [each.aval for each in (*equation.outvars, *equation.invars)]
        if equation.effects or not all(0 < aval.size <= _MOST_ENTRIES for aval in avals):
            raise _Unsupported(name)
        if name in _CALLS:
            return self.run(params["jaxpr" if "jaxpr" in params else "call_jaxpr"], inputs)
        if name in _UNCHANGED:
            return inputs
        if name == "while":
            return self._while(params, inputs)
        if name == "optimization_barrier":
            return [_each(self._store, x) for x in inputs]
        if name in _REARRANGEMENTS:
            return _REARRANGEMENTS[name](params, *inputs)
        if name in _ARITHMETIC.split():
            return _each(functools.partial(self._arithmetic, equation), *inputs)
        if name == "iota":
            return _entries(np.indices(avals[0].shape, avals[0].dtype)[params["dimension"]])
        if name in _COPIES:
            return _copied(equation, inputs)
        if len({aval.dtype for aval in avals}) == 1:
            if name in _REDUCTIONS:
                return _reduced(_REDUCTIONS[name], inputs[0], params["axes"])
            if name == "dot_general":
                return self._product(inputs, avals[0].size, params["dimension_numbers"])
            if name == "cumsum":
                return _cumulative_sum(inputs[0], params["axis"], params["reverse"])
        if name == "scatter-add" and avals[0].dtype == float:
            return _scatter_added(equation, *inputs)
        raise _Unsupported(name)

    def _arithmetic(self, equation: JaxprEqn, *scalars: Any) -> Any:
        name = equation.primitive.name
        if _known(scalars):  # It may be an index or an exponent.
            return _at_once(equation, *scalars)[()]
        if scalars[0].dtype == float and name in elementary.FUNCTIONS:
            result = elementary.FUNCTIONS[name](*scalars)
            return self._store(result) if name.startswith("log") else result
        if scalars[0].dtype == float and name == "pow" and _known(scalars[1:]):
            return elementary.power(scalars[0], float(scalars[1]))
        return equation.primitive.bind(*scalars, **equation.params)

    def _product(self, inputs: list[Entries], size: int, axes: Any) -> Entries:
        sizes = [x.size for x in inputs]
        if min(size, *sizes) <= _REPEATED_ENTRIES or max(sizes) > _FUSED_ENTRIES:
            return _dot(*inputs, *axes)
        left, right = (_each(self._store, x) if x.ndim == 1 else x for x in inputs)
        return _each(self._store, _dot(left, right, *axes))

    def _store(self, x: Array) -> Array:
        """The same number, which XLA computes once and stores.

        It drops barriers before it fuses on a CPU, and then repeats all cheap arithmetic for each
        use. It never repeats a division.
        """
        return lax.div(x, self.one) if x.dtype == float else x

    def _while(self, params: dict[str, Any], inputs: list[Entries]) -> list[Entries]:
        first = params["cond_nconsts"]
        second = first + params["body_nconsts"]
        like = inputs[second:]

        def going(state: list[Array]) -> Array:
            return self.run(params["cond_jaxpr"], inputs[:first] + _shaped(state, like))[0].item()

        def step(state: list[Array]) -> list[Array]:
            return _flat(
                self.run(params["body_jaxpr"], inputs[first:second] + _shaped(state, like))
            )

        return _shaped(lax.while_loop(going, step, _flat(like)), like)


def _entries(array: Any) -> Entries:
    if array.size > _MOST_ENTRIES or not isinstance(array.dtype, np.dtype):
        raise _Unsupported
    if isinstance(array, jax.core.Tracer):
        flat: Any = array.reshape(-1)
        return _filled(
            [lax.index_in_dim(flat, i, keepdims=False) for i in range(flat.size)], array.shape
        )
    return _filled(np.asarray(array).flat, array.shape)


def _filled(scalars: Iterable[Any], shape: tuple[int, ...]) -> Entries:
    return np.fromiter(scalars, object).reshape(shape)


def _whole(entries: Entries) -> Array:
    return jnp.stack(list(entries.flat)).reshape(entries.shape)


def _flat(arrays: Sequence[Entries]) -> list[Array]:
    return [x for entries in arrays for x in entries.flat]


def _shaped(scalars: Sequence[Array], like: Sequence[Entries]) -> list[Entries]:
    rest = iter(scalars)
    return [_filled([next(rest) for _ in each.flat], each.shape) for each in like]


def _each(function: Callable[..., Any], *arrays: Entries) -> Entries:
    together = np.broadcast(*arrays)
    return _filled((function(*scalars) for scalars in together), together.shape)


def _known(scalars: Iterable[Any]) -> bool:
    return all(isinstance(x, np.generic) for x in scalars)


def _indices(entries: Entries) -> np.ndarray:
    if not _known(entries.flat):
        raise _Unsupported
    return np.array(entries.tolist(), entries.flat[0].dtype)


def _at_once(equation: JaxprEqn, *arrays: ArrayLike) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.asarray(equation.primitive.bind(*arrays, **equation.params))


def _copied(equation: JaxprEqn, inputs: list[Entries]) -> Entries:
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
        raise _Unsupported
    return _filled((pool[int(i)] for i in numbers.flat), numbers.shape)


def _scatter_added(equation: JaxprEqn, base: Entries, indices: Entries, terms: Entries) -> Entries:
    """Adding a lone 1 in place of each term shows where that term goes."""
    sums, indices = base.flatten(), _indices(indices)
    for term, lone in zip(terms.flat, np.eye(terms.size), strict=True):
        added = _at_once(equation, np.zeros(base.shape), indices, lone.reshape(terms.shape))
        for i in np.flatnonzero(added):
            sums[i] = lax.add(sums[i], term)
    return sums.reshape(base.shape)


def _reduced(operation: Callable[..., Array], entries: Entries, axes: Sequence[int]) -> Entries:
    entries = np.moveaxis(entries, axes, range(-len(axes), 0))
    shape = entries.shape[: entries.ndim - len(axes)]
    return _filled(
        (functools.reduce(operation, entries[*i, ...].flat) for i in np.ndindex(shape)), shape
    )


def _cumulative_sum(entries: Entries, axis: int, reverse: bool) -> Entries:
    flipped = (axis,) if reverse else ()
    return np.flip(np.cumsum(np.flip(entries, flipped), axis), flipped)


def _dot(left: Entries, right: Entries, summed: Any, paired: Any) -> Entries:
    """`lax.dot_general`, whose result has the paired axes, then those of `left` and `right`."""
    if not paired[0] and len(summed[0]) == 1 and {left.ndim, right.ndim} == {1, 2}:
        side = right.ndim - 1
        matrix, vector = (left, right)[side], (right, left)[side]
        if matrix.size > _FUSED_ENTRIES:
            rows = np.moveaxis(matrix, summed[side][0], 1).tolist()
            return _filled(_matrix_product(rows, vector.tolist()), (len(rows),))
    left, right = (
        np.moveaxis(x, (*first, *last), (*range(len(first)), *range(-len(last), 0)))
        for x, first, last in zip((left, right), paired, summed, strict=True)
    )
    first, last = len(paired[0]), len(summed[0])
    middle, end = left.ndim - last, left.ndim + right.ndim - first - 2 * last
    left = np.expand_dims(left, tuple(range(middle, end)))
    right = np.expand_dims(right, tuple(range(first, middle)))
    return _reduced(lax.add, _each(lax.mul, left, right), range(end, end + last))


def _sums_of_products(rows: list[list[Array]], vector: list[Array]) -> list[Array]:
    return [functools.reduce(operator.add, map(operator.mul, row, vector)) for row in rows]


_matrix_product = custom_vmap(_sums_of_products)


@_matrix_product.def_vmap
def _batched_product(
    size: int, batched: list[Any], rows: list[list[Array]], vector: list[Array]
) -> tuple[list[Array], list[bool]]:
    """A matrix that the whole batch shares multiplies all its vectors at once."""
    vector = [jnp.broadcast_to(x, size) for x in vector]
    if np.any(batched[0]):
        return _sums_of_products(rows, vector), [True] * len(rows)
    return list(jnp.array(rows) @ jnp.stack(vector)), [True] * len(rows)
