"""The change of variables z = θ + T(θ), with its report, its inverse and its file."""

import dataclasses
import os
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._jax.frozen import frozen
from .._jax.lapack import map_points
from .._jax.wrapped import Jittable, Wrapped
from .._linalg.damped_newton import invert
from ..base.checks import is_traced, real_array, real_numpy
from ..dynamics.bracket import Field
from ..dynamics.flow import Flow
from ..dynamics.gradient_system import GradientSystem
from ..dynamics.images import shifts_at
from ..rules.td import TD
from . import storage
from .embedding import Embedding
from .report import Report, as_checked

# The figures of a report that say nothing of another h.
_ONLY_AT_ITS_H = (
    "gain gain_in_theta horizon smallest_stretch largest_stretch separation energy_rises "
    "transformed_energy_rises"
)


class Transform(Jittable):
    """T, which takes one θ or an array of them. z = θ + T(θ) should follow the gradient flow.

    Attributes:
        report: how well it does.
    """

    function: Wrapped
    factor: Float[Array, ""]
    report: Report
    # A θ, with 𝒮 and 𝒜 there. They identify the problem that T was made for.
    signature: Float[Array, "3 m"]
    # Set if it was loaded for a network whose θ leaves out some of the arrays that T takes.
    embedding: Embedding | None = None

    @classmethod
    def made_for(
        cls, td: GradientSystem, function: Field, report: Report, signature: ArrayLike | None = None
    ) -> Self:
        """`function` as a transformation of `td`, by default signed at an arbitrary θ."""
        if signature is None:
            signature = _signature(td.bare(), np.random.default_rng(0).normal(size=td.size))
        held = Wrapped(frozen(function, (td.size,)))
        return cls(held, jax.device_put(np.ones(())), report, jax.device_put(signature))

    def __call__(self, theta: ArrayLike) -> Float[Array, "*batch m"]:
        if self.embedding and self.embedding.is_short(theta):
            return self.embedding.through(self, real_array("theta", theta))
        return _shifts(self.function, self.factor, self._checked("theta", theta))

    def inverse(self, z: ArrayLike) -> Float[Array, "*batch m"]:
        """The θ with θ + T(θ) = z, by Newton's method. Inside `jit`, a failure gives NaN."""
        if self.embedding and self.embedding.is_short(z):
            return self.embedding.through(self.inverse, real_array("z", z))
        theta = _inverses(self.function, self.factor, self._checked("z", z))
        if not is_traced(theta) and (failed := np.isnan(np.asarray(theta)).any(axis=-1)).any():
            raise ValueError(
                f"No θ with θ + T(θ) = z was found for {failed.sum()} of the {failed.size} values "
                "of z. The map is not invertible near them, or they are far outside its region."
            )
        return theta

    def with_h(self, h: ArrayLike) -> Self:
        """T for `td.with_h(h)`. Only solutions of the PDE, which are linear in h, have one."""
        old, h = self.report, real_numpy("h", h)
        if old.objective == "trajectories":
            raise ValueError(
                'This T was fitted to trajectories at one h (objective="trajectories"), so it is '
                'not linear in h. Learn one for the new h, or use objective="pde".'
            )
        if h.ndim or h < 0 or old.h == 0:
            raise ValueError(f"T can't be scaled from h = {old.h:g} to h = {h}.")
        ratio = float(h / old.h)
        unknown = dict.fromkeys(_ONLY_AT_ITS_H.split(), np.nan)
        unknown |= dict.fromkeys(("held_out", "failed", "unresolved", "examined"), 0)
        obstruction = old.obstruction if ratio else None  # At h = 0, T = 0 solves the PDE.
        report = dataclasses.replace(
            old, h=h, slope=ratio * old.slope, folds=None, obstruction=obstruction, **unknown
        )
        scaled = ratio * np.asarray(self.factor), [[1], [1], [ratio]] * np.asarray(self.signature)
        factor, signature = jax.device_put(scaled)
        return type(self)(self.function, factor, report, signature, self.embedding)

    def fits(self, td: GradientSystem) -> bool:
        """Whether T was made for the gradient flow of `td`, at any h."""
        stored = np.asarray(self.signature)
        return stored.shape[1] == td.size and bool(_agreement(td, stored)[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write T and its report to `path`, for `load_transform`."""
        parts = {"factor": self.factor, "report": self.report, "signature": self.signature}
        check = self(np.asarray(self.signature)[0])
        storage.write(path, parts | {"function": self.function.unwrap(), "check": check})

    def _checked(self, name: str, points: ArrayLike) -> Array:
        array, size = real_array(name, points), self.signature.shape[-1]
        if array.shape[-1:] != (size,):
            raise ValueError(f"{name} has shape {array.shape}, but T takes {size} parameters.")
        return array

    def __repr__(self) -> str:
        return repr(self.report)


def load_transform(path: str | os.PathLike[str], td: Flow, like: Field | None = None) -> Transform:
    """The transformation saved at `path`, refused unless it was made for `td`.

    A file holds numbers and no code, so a T learned with your own `network` needs a network of
    the same shape as `like`. A T that was made when θ held all of a network's arrays takes that
    θ, and also the network's own θ if it moves none of the other arrays.
    """
    system: GradientSystem = td.gradient_system()
    value = system.value if isinstance(system, TD) else None
    parts = storage.read(path, value, like)
    stored, embedding = np.asarray(parts["signature"]), None
    if stored.shape[1] != (parts["value"] or system).size:
        raise ValueError(
            f"{path} was made for a problem with {stored.shape[1]} parameters, and this one has "
            f"{system.size}."
        )
    if value is not None and parts["value"] is not value:
        embedding = Embedding(value, parts["value"], [*stored[1:], parts["check"]])
        system = eqx.tree_at(lambda system: system.value, system, parts["value"])
    same_gradient, same_skew = _agreement(system, stored)
    if not same_gradient:
        raise ValueError(f"{path} was made for another process or value function than this one.")
    if not same_skew or abs(parts["report"].h - float(system.h)) > 1e-9 * float(system.h):
        raise ValueError(
            f"{path} was made for another skew part: its h is {parts['report'].h:.9g}, and this "
            f"problem's is {float(system.h):.9g}. Load it with the problem that it was made for."
        )
    report = as_checked(parts["report"], stored.shape[1])
    check = np.asarray(parts["check"])
    try:
        held = Wrapped(frozen(parts["function"], check.shape))
        loaded = Transform(held, parts["factor"], report, parts["signature"], embedding)
        error = np.linalg.norm(np.asarray(loaded(stored[0])).reshape(check.shape) - check)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(f"{path} is damaged, and its T can't be evaluated: {error}") from error
    if not error <= 1e-9 * np.linalg.norm(check):
        raise ValueError(
            f"The T loaded from {path} does not give the values that were saved. If it is your own "
            "network, like= must have the same activations and settings as well as shapes."
        )
    return loaded


def _agreement(td: GradientSystem, signature: np.ndarray) -> np.ndarray:
    """Whether 𝒮 and whether 𝒜 are those of a signature."""
    errors = np.linalg.norm(np.asarray(_signature(td.bare(), signature[0])) - signature, axis=1)
    return errors[1:] <= 1e-9 * np.linalg.norm(signature[1:])


@jax.jit
def _signature(td: GradientSystem, point: Array) -> Float[Array, "3 m"]:
    return jnp.stack([point, td.gradient(point), td.skew(point)])


@jax.jit
def _shifts(function: Wrapped, factor: Array, theta: Array) -> Array:
    return factor * shifts_at(function, theta)


@jax.jit
def _inverses(function: Wrapped, factor: Array, zs: Array) -> Array:
    def shift(theta: Array) -> Array:
        return factor * function.unwrap()(theta)

    def one(z: Array) -> Array:
        theta, error = invert(shift, z)
        scale = jnp.linalg.norm(z) + jnp.linalg.norm(theta)
        return jnp.where(error <= 1e-9 * scale, theta, jnp.nan)

    return map_points(one, zs)
