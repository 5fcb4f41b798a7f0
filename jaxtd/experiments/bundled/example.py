"""The functions that example-4-1.toml names. An experiment's own module looks like this one."""

from jaxtyping import Array, Float

from ...dynamics.bracket import Field
from ...problems import example_4_1
from ...rules.td import TD


def values(theta: Float[Array, " 2"]) -> Float[Array, " 2"]:
    """V = (θ₁ + θ₂)² + θ."""
    return theta.sum() ** 2 + theta


def transform(td: TD) -> Field | None:
    """The paper's T, at the h of `td`."""
    return example_4_1(float(td.h)).transform
