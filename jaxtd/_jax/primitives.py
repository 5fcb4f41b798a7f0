"""Which operations a traced function performs."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.core
from jax.extend.core import jaxprs_in_params, primitives
from jaxtyping import Array


def uses(jaxpr: Any, names: Collection[str], outside: str | None = None) -> bool:
    """Whether `jaxpr` holds one of these primitives, other than within one named `outside`."""
    return any(
        equation.primitive.name in names
        or any(uses(inner, names, outside) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
        if equation.primitive.name != outside
    )


def without_stops(function: Callable[[Array], Array], like: Array) -> Callable[[Array], Array]:
    """The same values, with derivatives that pass through `stop_gradient`, and so are true."""
    traced = jax.make_jaxpr(lambda x: function(x))(like)
    return lambda x: jax.core.eval_jaxpr(_unstopped(traced.jaxpr), traced.consts, x)[0]


def _unstopped(part: Any) -> Any:
    """A jaxpr, or a parameter of an equation, with each `stop_gradient` made a copy."""
    if type(part) is tuple:
        return tuple(map(_unstopped, part))
    if not hasattr(part, "eqns") or not uses(part, ["stop_gradient"]):
        return part
    if getattr(part, "jaxpr", part) is not part:
        return part.replace(jaxpr=_unstopped(part.jaxpr))
    equations = [
        each.replace(primitive=primitives.copy_p)
        if each.primitive.name == "stop_gradient"
        else each.replace(params={name: _unstopped(x) for name, x in each.params.items()})
        for each in part.eqns
    ]
    return part.replace(eqns=equations)
