"""Abstract interpretation of jaxprs: the interpreter and the passes that all analyses share.

`jax.make_jaxpr` is public, but JAX has no stable way to read, edit or run what it returns. Its
guide to custom interpreters uses `jax.extend.core` and `jax.core.eval_jaxpr`, as this module does.
Dead-code elimination is exported only from `jax.interpreters`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar, cast

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, primitives
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, PyTree

Traced = ClosedJaxpr
Equation = JaxprEqn
Atom = Var | Literal
ArrayType = jax.core.ShapedArray
_T = TypeVar("_T")

# The primitives that only call a jaxpr, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
# Without one of these, an input that a function reads has a gradient.
_WITHOUT_GRADIENT = ("stop_gradient", "lt", "le", "gt", "ge", "eq", "ne")
_WITHOUT_GRADIENT += ("floor", "ceil", "round", "sign", "argmax", "argmin")


def trace(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[Traced, PyTree]:
    """The jaxpr of `function` as it is now, and the shapes of its results."""
    # JAX would reuse an earlier trace of the same function, and can't hash a module of arrays.
    return jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)


def evaluate(
    traced: Traced, *inputs: PyTree, constants: Sequence[object] | None = None
) -> list[Array]:
    """The outputs of a jaxpr, with its own constants unless others are given."""
    constants = traced.consts if constants is None else constants
    return jax.core.eval_jaxpr(traced.jaxpr, constants, *inputs)


def type_of(atom: Atom) -> ArrayType:
    """The shape and dtype of an equation's input or output."""
    return cast(ArrayType, atom.aval)


def called(equation: Equation) -> Traced | None:
    """The jaxpr that an equation calls, if that is all it does."""
    parameter = CALLS.get(equation.primitive.name)
    return None if parameter is None else _closed(equation.params[parameter])


def inner_jaxprs(equation: Equation) -> Iterator[Traced]:
    """All the jaxprs in an equation's parameters, such as a loop's test and body."""
    for parameter in equation.params.values():
        for each in parameter if isinstance(parameter, tuple) else [parameter]:
            if isinstance(each, Jaxpr | ClosedJaxpr):
                yield _closed(each)


def plain_parameters(equation: Equation) -> tuple[object, ...]:
    """An equation's parameters, less its jaxprs."""
    groups = (x if isinstance(x, tuple) else [x] for x in equation.params.values())
    return tuple(x for group in groups for x in group if not isinstance(x, Jaxpr | ClosedJaxpr))


def equations(traced: Traced, outside: str | None = None) -> Iterator[Equation]:
    """The equations at any depth, less those of the primitive `outside` and all within them."""
    for equation in traced.eqns:
        if equation.primitive.name != outside:
            yield equation
            for inner in inner_jaxprs(equation):
                yield from equations(inner, outside)


def uses(traced: Traced, names: Collection[str], outside: str | None = None) -> bool:
    """Whether one of `equations(traced, outside)` applies one of these primitives."""
    return any(equation.primitive.name in names for equation in equations(traced, outside))


def interpret(
    traced: Traced,
    inputs: Sequence[_T],
    constant: Callable[[object, Atom], _T],
    rule: Callable[[Equation, list[_T]], Sequence[_T]],
    body: Callable[[Equation], Traced | None] = called,
) -> list[_T]:
    """The outputs of a jaxpr, run on values of any kind.

    Args:
        constant: the value of a literal or constant, from its numbers and its atom.
        rule: the values of an equation's outputs, from those of its inputs.
        body: the jaxpr to run in an equation's place, or None to apply `rule`.
    """
    jaxpr = traced.jaxpr
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    values.update(zip(jaxpr.constvars, map(constant, traced.consts, jaxpr.constvars), strict=True))

    def read(atoms: Sequence[Atom]) -> list[_T]:
        return [constant(x.val, x) if isinstance(x, Literal) else values[x] for x in atoms]

    for equation in jaxpr.eqns:
        if (inner := body(equation)) is None:
            outputs = rule(equation, read(equation.invars))
        else:
            outputs = interpret(inner, read(equation.invars), constant, rule, body)
        values.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def inlined(
    traced: Traced, body: Callable[[Equation], Traced | None], keep_literals: bool = True
) -> Traced:
    """One jaxpr with `body(equation)` in each equation's place. Literals may become constants."""
    copies: list[Equation] = []
    constants: dict[Var, object] = {}

    def constant(numbers: object, atom: Atom) -> Atom:
        if isinstance(atom, Literal):
            if keep_literals:
                return atom
            numbers = np.asarray(numbers, type_of(atom).dtype)
        constants[variable := Var(atom.aval)] = numbers
        return variable

    def copy(equation: Equation, inputs: list[Atom]) -> Sequence[Atom]:
        outputs = [Var(output.aval) for output in equation.outvars]
        copies.append(equation.replace(invars=inputs, outvars=outputs))
        return outputs

    outputs = interpret(traced, list[Atom](traced.jaxpr.invars), constant, copy, body)
    jaxpr = traced.jaxpr.replace(constvars=list(constants), eqns=copies, outvars=outputs)
    return ClosedJaxpr(jaxpr, list(constants.values()))


def lifted(traced: Traced) -> tuple[Traced, list[object]]:
    """A jaxpr that takes its constants and literals as its first inputs, and their values."""
    whole = inlined(traced, lambda _: None, keep_literals=False)
    inputs = [*whole.jaxpr.constvars, *whole.jaxpr.invars]
    about = whole.jaxpr.debug_info._replace(arg_names=None)
    jaxpr = whole.jaxpr.replace(constvars=[], invars=inputs, debug_info=about)
    return ClosedJaxpr(jaxpr, []), whole.consts


def pruned(traced: Traced, outputs: Sequence[Atom]) -> Traced:
    """The same inputs, with these atoms as outputs, and only the equations that they need."""
    about = traced.jaxpr.debug_info._replace(result_paths=None)
    jaxpr = traced.jaxpr.replace(outvars=list(outputs), debug_info=about)
    return ClosedJaxpr(dce_jaxpr(jaxpr, [True] * len(outputs), instantiate=True)[0], traced.consts)


def has_gradient(traced: Traced) -> list[bool]:
    """For each input, whether the derivative of the outputs in it can differ from zero."""
    if not uses(traced, _WITHOUT_GRADIENT):
        return _used_inputs(traced)
    inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in map(type_of, traced.jaxpr.invars)]
    real = [i for i, x in enumerate(inputs) if jnp.issubdtype(x.dtype, np.inexact)]

    def derivative(inputs: list[Array], tangents: dict[int, Array]) -> list[Array]:
        def value(varied: dict[int, Array]) -> list[Array]:
            return evaluate(traced, *(varied.get(i, x) for i, x in enumerate(inputs)))

        return jax.jvp(value, ({i: inputs[i] for i in real},), (tangents,))[1]

    used = _used_inputs(trace(derivative, inputs, {i: inputs[i] for i in real})[0])
    found = dict(zip(real, used[len(inputs) :], strict=True))
    return [found.get(i, False) for i in range(len(inputs))]


def without_stops(function: Callable[[Array], Array], like: Array) -> Callable[[Array], Array]:
    """The same values, with derivatives that pass through `stop_gradient`, and so are true."""
    traced = _unstopped(trace(function, like)[0])
    return lambda x: evaluate(traced, x)[0]


def _closed(jaxpr: Jaxpr | ClosedJaxpr) -> Traced:
    return jaxpr if isinstance(jaxpr, ClosedJaxpr) else ClosedJaxpr(jaxpr, [])


def _used_inputs(traced: Traced) -> list[bool]:
    return dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))[1]


def _unstopped(part: _T) -> _T:
    """A jaxpr, or any parameter of an equation, with each `stop_gradient` made a copy."""
    if type(part) is tuple:
        return cast(_T, tuple(map(_unstopped, part)))
    if not isinstance(part, Jaxpr | ClosedJaxpr) or not uses(_closed(part), ["stop_gradient"]):
        return part
    changed = [
        each.replace(primitive=primitives.copy_p)
        if each.primitive.name == "stop_gradient"
        else each.replace(params={name: _unstopped(x) for name, x in each.params.items()})
        for each in part.eqns
    ]
    jaxpr = _closed(part).jaxpr.replace(eqns=changed)
    return cast(_T, jaxpr if isinstance(part, Jaxpr) else ClosedJaxpr(jaxpr, part.consts))
