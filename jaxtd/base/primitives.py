"""Which operations a traced function performs."""

from collections.abc import Collection
from typing import Any

from jax.extend.core import jaxprs_in_params


def uses(jaxpr: Any, names: Collection[str], outside: str | None = None) -> bool:
    """Whether `jaxpr` holds one of these primitives, other than within one named `outside`."""
    return any(
        equation.primitive.name in names
        or any(uses(inner, names, outside) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
        if equation.primitive.name != outside
    )
