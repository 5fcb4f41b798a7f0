"""An autonomous ODE ẋ = f(x): what simulation needs to know of a learning rule or other system."""

import abc
import functools
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from .._jax.frozen import Recording
from .._jax.lapack import map_points
from .._jax.wrapped import Jittable
from ..base.checks import real_array
from ..values.value import fitting
from .parameters import Parameters, is_run, points_of
from .stiff_part import StiffPart

if TYPE_CHECKING:
    from .gradient_system import GradientSystem

State = Float[Array, " size"]
Points = TypeVar("Points", bound=Array | np.ndarray)

_MAX_ROUNDING = 1e-3  # the largest relative rounding error allowed in the field at a point
# The methods that `simulate` calls to check its arguments. None is ever passed to JAX.
_BOOKKEEPING = frozenset(
    {"ode", "bare", "_without_extras", "_replaced", "linear_form", "reduced", "require_accuracy"}
    | {"in_order", "fitting", "initial_auxiliary", "joined", "split", "_rewards"}
)


class LinearForm(NamedTuple):
    """θ̇ = −ΦᵀM(Φθ − target), which has a closed form. None stands for Φ = I.

    `matrix()` forms M, which has `entries` stored entries.
    """

    features: Float[Array, "n m"] | None
    matrix: Callable[[], np.ndarray | csr_array]
    entries: int
    target: Float[Array, " n"]


class Flow(Jittable):
    """A vector field, for `simulate`, `mean_path` and `equilibria`.

    A subclass gives `size` and `__call__`. The state x is θ, followed by any further state of θ's
    length, such as a target network's weights. With further state, it also gives `parameter_count`.

    Attributes:
        size: the length of x.
    """

    size: eqx.AbstractVar[int]
    # `jit` knows a module by its class and shapes. This also tells it what the methods compute.
    _recording: Recording | None = eqx.field(default=None, static=True, repr=False, kw_only=True)

    if not TYPE_CHECKING:  # A type checker would take this to allow any attribute.

        def __getattribute__(self, name: str) -> object:
            # equinox wraps a method in a new module at each use, which would double a tiny solve.
            found = object.__getattribute__(self, name)
            if type(found) is not MethodType or name in _BOOKKEEPING:
                return found
            return eqx.Module.__getattribute__(self, name)

    @abc.abstractmethod
    def __call__(self, state: State) -> State:
        """ẋ at one state."""

    def stiff_part(self) -> StiffPart | None:
        """The structure that lets BDF avoid a size × size Jacobian, or None if none is known."""

    @property
    def parameter_count(self) -> int:
        """m, the length of θ."""
        return self.size

    @property
    def output_count(self) -> int:
        """How many intermediate values the field computes, which with `size` sets its cost."""
        return self.size

    @property
    def smoothness(self) -> int:
        """0 if the field has kinks or jumps, and 3 if it has two continuous derivatives."""
        return 3

    @property
    def is_continuous(self) -> bool:
        """Whether the field is known to have no jumps, even if it has kinks."""
        return self.smoothness > 0

    @property
    def has_energy(self) -> bool:
        """Whether the flow is known to be the gradient flow of an energy, plus a skew part."""
        return False

    def field(
        self, theta: Parameters, auxiliary: ArrayLike | None = None
    ) -> Float[Array, "*batch m"]:
        """θ̇ at one θ, an array of them or a run.

        Any further state is by default the run's, and otherwise at its start.
        """
        velocity = self._at_each(_velocity, self._states(theta, auxiliary))
        return velocity if self.size == self.parameter_count else self.split(velocity)[0]

    def auxiliary_field(
        self, theta: Parameters, auxiliary: ArrayLike | None = None
    ) -> Float[Array, "*batch m"] | None:
        """The time derivative of the further state, or None if there is none."""
        return self.split(self._at_each(_velocity, self._states(theta, auxiliary)))[1]

    def flow(self, name: str = "td") -> "Flow":
        """The vector field x ↦ ẋ of `"td"`, which is its own, or of `"gradient"`."""
        return self.ode(name).prepared()

    def ode(self, name: str) -> "Flow":
        """The `bare` form of the flow `"td"` or `"gradient"`, refused if there is no such flow."""
        if name not in ("td", "gradient"):
            raise ValueError(f'flow must be "td" or "gradient", not {name!r}.')
        return self.bare() if name == "td" else self.gradient_system().gradient_flow()

    def gradient_system(self) -> "GradientSystem":
        """The flow as a gradient plus a skew part, refused with the reason if it is not one."""
        raise TypeError(
            f"{type(self).__name__} has no transformation T and no gradient flow to compare with: "
            f"{self._why_no_energy()}"
        )

    def bare(self) -> Self:
        """The flow as `jit` should see it, so that others of its shape share its compiled code."""
        if self._built_in:
            return self._without_extras()
        self._check_fields()
        recording = Recording.of(_velocity, self, np.zeros(self.size))
        if (shape := getattr(recording.shapes, "shape", None)) != (self.size,):
            raise ValueError(
                f"{type(self).__name__} must return a vector of its size, {self.size}, not "
                f"{recording.shapes if shape is None else f'shape {shape}'}."
            )
        return self._replaced(_recording=recording)

    def prepared(self) -> Self:
        """The flow with its constant terms computed once, ahead of a loop of steps."""
        return self

    def linear_form(self) -> LinearForm | None:
        """The flow's matrices, if it is of that form."""

    def reduced(self) -> Self:
        """The same field in a form that is cheaper to evaluate many times."""
        return self

    def require_accuracy(self, error: float) -> None:
        """Fail if rounding costs the field more than the relative `error`."""

    def tolerance_scale(
        self, start: State, horizon: Float[Array, ""], share: float = 1e-6
    ) -> Float[Array, ""]:
        """What `atol` is a share of: the size of the start's largest entry, if that is below 1.

        It stays above a `share` of the distance that x is expected to move, so that the default
        `atol` is never below the field's rounding.
        """
        scale = jnp.maximum(jnp.abs(start).max(), share * self._expected_distance(start, horizon))
        return jax.lax.stop_gradient(jnp.where(scale > 0, jnp.clip(scale, 1e-150, 1), 1))

    def in_order(self, name: str, theta: ArrayLike) -> ArrayLike:
        """θ with its entries matched to the parameters by label, if both have labels."""
        return theta

    def fitting(self, name: str, theta: Points) -> Points:
        """`theta`, refused unless its last axis has θ's length."""
        return fitting(name, theta, self.parameter_count, self._owner())

    def checked(self, name: str, theta: ArrayLike) -> Float[Array, "*batch m"]:
        """`theta` as a float64 array whose last axis has θ's length."""
        return self.fitting(name, real_array(name, self.in_order(name, theta)))

    def initial_auxiliary(self, theta: Points) -> Points | None:
        """Where the further state starts, which is 0 by default, or None if there is none."""
        if self.size == self.parameter_count:
            return None
        return theta.__array_namespace__().zeros_like(theta)

    def joined(self, theta: Points, auxiliary: Points | None) -> Points:
        """The states made of θ and the further state, which by default is at its start."""
        default = self.initial_auxiliary(theta)
        if default is None:
            if auxiliary is not None:
                raise ValueError(
                    f"auxiliary is given, but this {type(self).__name__} has no state besides θ."
                )
            return theta
        further = default if auxiliary is None else self.fitting("auxiliary", auxiliary)
        numpy = (theta if isinstance(theta, jax.Array) else further).__array_namespace__()
        try:
            further = numpy.broadcast_to(further, theta.shape)
        except ValueError:
            raise ValueError(
                f"auxiliary has shape {further.shape}, but must be one vector, or have one for "
                f"each θ of the shape {theta.shape}."
            ) from None
        return numpy.concatenate([theta, further], axis=-1)

    def split(self, states: Points) -> tuple[Points, Points | None]:
        """θ and the further state."""
        m = self.parameter_count
        if m == self.size:
            return states, None
        return cast(Points, states[..., :m]), cast(Points, states[..., m:])

    def arrays(self, theta: Float[Array, " m"]) -> PyTree[Array]:
        """θ as an optimiser sees it: one vector, or a network's arrays in their shapes."""
        return theta

    @property
    def optimised_vectors(self) -> int:
        """How many of the state's vectors of θ's length an optimiser moves."""
        return self.size // self.parameter_count

    def require_optimiser(self) -> None:
        """Fail if the flow's steps have no meaning with an optimiser in place of a step size."""

    def after_update(
        self, count: Array, old: tuple[PyTree, ...], new: tuple[PyTree, ...]
    ) -> tuple[PyTree, ...]:
        """θ and the further state after the discrete update number `count`, counted from 1."""
        return new

    @property
    def _built_in(self) -> bool:
        return type(self).__module__.startswith("jaxtd.")

    def _check_fields(self) -> None:
        """Fail unless a user's flow can pass through `jit`."""
        name = type(self).__name__
        for path, leaf in jax.tree.leaves_with_path(self):
            where = jax.tree_util.keystr(path)
            if where in (".size", ".parameter_count") or not eqx.is_array_like(leaf):
                raise TypeError(
                    f"{name}{where} can't be traced as an array, so declare it with "
                    "eqx.field(static=True)."
                )
        if self.size not in (m := self.parameter_count, 2 * m):
            raise ValueError(
                f"{name} has size {self.size} and parameter_count {m}, but further state must have "
                "θ's length. For any other state, leave parameter_count out."
            )

    def _owner(self) -> str:
        return f"this {type(self).__name__}"

    def _without_extras(self) -> Self:
        """A copy without the fields that the vector field does not read, such as labels."""
        return self

    def _why_no_energy(self) -> str:
        return (
            "it is not known to be a gradient plus a skew part. If it is one, write it as a "
            "PerturbedGradient."
        )

    def _expected_distance(self, start: State, horizon: Float[Array, ""]) -> Float[Array, ""]:
        """About how far x will move: its speed, times the time its velocity takes to change."""
        velocity, bend = jax.jvp(self, (start,), (self(start),))
        speed = jnp.abs(velocity).max()
        return speed * jnp.fmin(horizon, speed / jnp.abs(bend).max())

    def _points(self, theta: Parameters) -> Float[Array, "*batch m"]:
        return self.fitting("theta", points_of(theta, self.in_order))

    def _states(
        self, theta: Parameters, auxiliary: ArrayLike | None
    ) -> Float[Array, "*batch size"]:
        further = None if auxiliary is None else self.checked("auxiliary", auxiliary)
        if not is_run(theta):
            return self.joined(self.checked("theta", cast(ArrayLike, theta)), further)
        if further is None and self.size > self.parameter_count:
            further = getattr(theta, "auxiliary", None)
        return self.joined(self._points(theta), further)

    def _at_each(self, formula: Callable[..., Array], states: Array, *others: PyTree) -> Array:
        """`formula(flow, *others, state)` at each state, in one compiled call."""
        self.require_accuracy(_MAX_ROUNDING)
        return _vectorised(formula, self.bare(), states, *others)


def _velocity(flow: Flow, state: State) -> State:
    return flow(state)


@functools.partial(jax.jit, static_argnums=0)
def _vectorised(formula: Callable[..., Array], flow: Flow, states: Array, *others: PyTree) -> Array:
    return map_points(functools.partial(formula, flow, *others), states)
