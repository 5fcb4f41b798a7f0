"""The closed form of a flow whose value function is linear."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

from ..dynamics.flow import Flow
from ..solvers.loop import HUGE
from ..solvers.outcome import Outcome
from ..values.linear import Linear, Tabular
from .blocks import Layout
from .stepping import Job, Member, Solved, step_block

_MAX_BYTES = 2**28


def closed_form_pays(flow: Flow, problems: int, starts: int, times: int) -> bool:
    """Whether a matrix exponential for each time costs less than about 1,000 field evaluations."""
    if not isinstance(flow.value, Linear | Tabular):
        return False
    n, m = flow.value.state_count, flow.value.size
    field = 4 * n * m * isinstance(flow.value, Linear) + 2 * flow.operator.entries.size
    # Matrix products run several times faster than the products with vectors in a field.
    exponentials = times * (30 * m**3 / 8 + 1e5) + m * field / 8
    fits = 8 * problems * times * (m + 1) ** 2 <= _MAX_BYTES
    return fits and exponentials <= starts * 1000 * field + 1e8


def propagators(flows: Sequence[Flow], ts: Float[Array, " time"]) -> Array:
    """exp(tG) for each flow and time, where (θ, 1)˙ = G(θ, 1): no fixed point has to exist."""
    return jax.device_put(np.stack([_propagators(flow, np.asarray(ts)) for flow in flows]))


def closed_form_block(layout: Layout, maps: Array, job: Job, members: Member) -> Solved:
    """Solve one block exactly. Starts that overflow are stepped, to find when."""
    solved = jax.device_get(layout.apply(_propagated, (maps, job.ts), members))
    failed = solved.outcome != Outcome.FINISHED
    if not failed.any():
        return solved
    stepped = jax.device_get(step_block(layout, job, members))
    return jax.tree.map(lambda new, old: np.where(failed, new.T, old.T).T, stepped, solved)


def _propagators(flow: Flow, ts: np.ndarray) -> np.ndarray:
    matrix, target = flow.operator.matrix(), np.asarray(flow.true_values)
    m = flow.value.size
    features = np.asarray(flow.value.features) if isinstance(flow.value, Linear) else np.eye(m)
    generator = np.zeros((m + 1, m + 1))
    generator[:m, :m] = -features.T @ (matrix @ features)
    drive = features.T @ (matrix @ target)
    # Large rewards would otherwise set how often `expm` halves the time, and cost it digits.
    scale = np.abs(drive).max() / (np.abs(generator).max() or 1) or 1
    generator[:m, m] = drive / scale
    with np.errstate(all="ignore"):
        maps = scipy.linalg.expm(ts[:, None, None] * generator)[:, :m]
        maps[:, :, m] *= scale
    return maps


def _propagated(shared: tuple[Array, Array], member: Member) -> Solved:
    maps, ts = shared
    own = maps[0] if len(maps) == 1 else maps[member.problem]
    theta = own @ jnp.append(member.start, 1)
    bounded = jnp.all(jnp.abs(theta) <= HUGE)
    outcome = jnp.where(bounded, jnp.int32(Outcome.FINISHED), jnp.int32(Outcome.DIVERGED))
    return Solved(theta, ts[-1], jnp.int32(0), outcome, jnp.array(False))
