"""The training loop, for one problem or for several of one shape side by side."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from ..base.progress import progress_bar
from ..base.wrapped import Wrapped
from ..simulation.blocks import one_blas_thread
from .lessons import Lesson
from .network import ShiftNetwork
from .plan import Plan
from .soap import scale_by_soap

_CHECKS = 12  # validations in a run, at most
_RATE = 4e-3


@dataclasses.dataclass
class Pupil:
    """One network in training, with the best state that it has been in."""

    best: Any
    lessons: Sequence[Lesson]
    seed: int
    rows: list[tuple[float, float, float]] = dataclasses.field(default_factory=list)
    best_error: float = np.inf
    met_nan: bool = False

    def validate(self, network: Any, step: int, training: float) -> None:
        """Record a checkpoint, and keep `network` if it is the best so far."""
        error = sum(lesson.error(Wrapped(network)) for lesson in self.lessons)
        self.rows.append((step, training, error))
        if error < self.best_error:
            self.best, self.best_error = network, error


class _State(NamedTuple):
    weights: PyTree
    average: PyTree
    optimiser: PyTree


def train(pupils: Sequence[Pupil], optimizer: Any, plan: Plan, progress: bool | None) -> bool:
    """Train each pupil's network, and say if Ctrl-C stopped that. Each keeps its best state.

    While one thread takes a stage's steps, this one validates and solves for the next stage's data.
    """
    weights, fixed = zip(*(_partition(pupil.best) for pupil in pupils), strict=True)
    state = _start(optimizer, _stack(weights))
    rest, seeds = _stack([Wrapped(part) for part in fixed]), np.array([p.seed for p in pupils])
    networks, means = [pupil.best for pupil in pupils], np.full(len(pupils), np.nan)
    bounds = np.linspace(0, plan.steps, plan.stages + 1).astype(int)

    def new_losses(trained: bool) -> PyTree:
        current = [Wrapped(network) if trained else None for network in networks]
        pairs = zip(pupils, current, strict=True)
        return _stack([[lesson.loss(now) for lesson in pupil.lessons] for pupil, now in pairs])

    def validate(step: int) -> None:
        for pupil, network, mean in zip(pupils, networks, means, strict=True):
            if not pupil.met_nan:
                pupil.validate(network, step, mean)

    def advance(*arguments: Any) -> tuple[_State, Array]:
        with jax.enable_x64(True):  # The caller's setting may be local to its thread.
            return jax.block_until_ready(_advance(optimizer, *arguments, plan.steps))

    bar = progress_bar("Learning T", plan.steps, progress)
    with bar, ThreadPoolExecutor(1) as worker, one_blas_thread():
        try:
            losses = new_losses(trained=False)
            for stage, (first, last) in enumerate(itertools.pairwise(bounds)):
                stepping = worker.submit(advance, state, rest, losses, seeds, first, last)
                if stage % math.ceil(plan.stages / _CHECKS) == 0:
                    validate(first)
                if last < plan.steps:
                    losses = new_losses(trained=stage > 0)
                state, means = stepping.result()
                averages, means = jax.device_get((state.average, means))
                for i, pupil in enumerate(pupils):
                    average = jax.tree.map(operator.itemgetter(i), averages)
                    leaves = jax.tree.leaves((average, means[i]))
                    pupil.met_nan |= not all(np.isfinite(leaf).all() for leaf in leaves)
                    if not pupil.met_nan:
                        networks[i] = eqx.combine(jax.device_put(average), fixed[i])
                if all(pupil.met_nan for pupil in pupils):
                    break
                bar.set_postfix_str(f"error {max(p.best_error for p in pupils):.3g}", refresh=False)
                bar.update(last - first)
            validate(plan.steps)
        except KeyboardInterrupt:
            return True
    return False


def _partition(network: Any) -> tuple[PyTree, PyTree]:
    trained = jax.tree.map(eqx.is_inexact_array, network)
    if isinstance(network, ShiftNetwork):
        trained = ShiftNetwork(False, False, True)  # pyright: ignore[reportArgumentType]
    return eqx.partition(network, trained)


@jax.jit
def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _rule(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    default = optax.chain(scale_by_soap(), optax.scale(-_RATE))
    return optax.with_extra_args_support(default if optimizer is None else optimizer)


@functools.partial(jax.jit, static_argnums=0)
def _start(optimizer: Any, weights: PyTree) -> _State:
    return _State(weights, weights, jax.vmap(_rule(optimizer).init)(weights))


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _advance(
    optimizer: Any, state: _State, rest: Any, losses: Any, seeds: Array, *span: Array
) -> tuple[_State, Array]:
    """The steps from `first` to `last` of `steps` for each pupil, and their mean loss."""
    first, last, steps = span

    def step(index: Array, carry: tuple[_State, Array], *own: Any) -> tuple[_State, Array]:
        (state, total), (rest, losses, seed) = carry, own
        key, done = jax.random.fold_in(jax.random.key(seed), index), jnp.float32(index / steps)

        def loss(weights: PyTree) -> Array:
            network = eqx.combine(weights, rest.unwrap())
            return sum(term(network, key, done) for term in losses)  # pyright: ignore[reportReturnType]

        value, gradient = jax.value_and_grad(loss)(state.weights)
        updates, optimiser = _rule(optimizer).update(
            gradient, state.optimiser, state.weights, value=value, grad=gradient, value_fn=loss
        )
        if optimizer is None:  # A short warm-up, then a linear decay.
            updates = optax.tree.scale(jnp.minimum(40 * (done + 1e-3), 1 - done), updates)
        weights = optax.apply_updates(state.weights, updates)
        # Validation and new solves use an average, since SGD's noise in T(θ₀) can grow 50-fold.
        average = optax.incremental_update(
            weights, state.average, jnp.float32(jnp.clip(60 / steps, 0.03, 1))
        )
        return _State(weights, average, optimiser), total + value

    def stage(state: _State, *own: Any) -> tuple[_State, Array]:
        return jax.lax.fori_loop(first, last, lambda i, c: step(i, c, *own), (state, 0.0))

    batch = state, rest, losses, seeds
    if len(seeds) == 1:  # A batch axis of 1 would slow XLA's matrix products.
        results = stage(*jax.tree.map(lambda x: x[0], batch))
        state, totals = jax.tree.map(lambda x: x[None], results)
    else:
        state, totals = jax.vmap(stage)(*batch)
    return state, totals / (last - first)
