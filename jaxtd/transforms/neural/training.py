"""The training loop, for one problem or for several of one shape side by side."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from ..._jax.wrapped import Wrapped
from ...base import distributed, interrupts
from ...base.checks import finite
from ...base.progress import progress_bar
from ...processes.operator import padded_alike
from ...simulation.blocks import one_blas_thread
from .losses import Phase
from .model import ShiftNetwork
from .objectives import Objective
from .settings import Plan
from .soap import scale_by_soap

_CHECKS = 12  # validations in a run, besides those of its first stages
_SETBACK = 1.4  # times the best validation error
_RATE = 4e-3


@dataclasses.dataclass
class TrainState:
    """One network in training.

    `best` is the result: the state with the least error in both z and θ. `sound` is where to go
    back to after a setback: the least error in z, since early folds often vanish later.
    """

    best: Any
    terms: Sequence[Objective]
    seed: int
    sound: Any = None
    rows: list[tuple[float, float, float]] = dataclasses.field(default_factory=list)
    best_error: float = np.inf
    sound_error: float = np.inf
    setbacks: int = 0
    met_nan: bool = False

    def validate(self, network: Any, step: int, training: float) -> bool:
        """Record a checkpoint. False if `network` is far worse than it has been."""
        errors = np.sum([term.errors(Wrapped(network)) for term in self.terms], axis=0)
        errors = distributed.agreed(errors)
        self.rows.append((step, training, errors[0]))
        if errors.max() < self.best_error:
            self.best, self.best_error = network, errors.max()
        if errors[0] < self.sound_error or self.sound is None:
            self.sound, self.sound_error = network, errors[0]
        return errors[0] <= _SETBACK * self.sound_error


class _State(NamedTuple):
    weights: PyTree
    average: PyTree
    optimiser: PyTree


def train(runs: Sequence[TrainState], optimizer: Any, plan: Plan, progress: bool | None) -> bool:
    """Train each run's network, and say if Ctrl-C stopped that. Each keeps its best state.

    While one thread takes a stage's steps, this one validates and solves for the next stage's data.
    A run that turns NaN or far worse goes back to its best state, and on with more caution.
    """
    weights, fixed = zip(*(_partition(run.best) for run in runs), strict=True)
    state = saved = _start(optimizer, _stack(weights))
    rest, seeds = _stack([Wrapped(part) for part in fixed]), np.array([p.seed for p in runs])
    networks, means = [run.best for run in runs], np.full(len(runs), np.nan)
    bounds = np.linspace(0, plan.steps, plan.stages + 1).astype(int)

    def new_losses(trained: bool) -> PyTree:
        current = [Wrapped(network) if trained else None for network in networks]
        pairs = zip(runs, current, strict=True)
        each = [[term.loss(now) for term in run.terms] for run, now in pairs]
        return _stack(padded_alike(each))

    def validate(step: int) -> np.ndarray:
        triples = zip(runs, networks, means, strict=True)
        return np.array([run.validate(network, step, mean) for run, network, mean in triples])

    def advance(*arguments: Any) -> tuple[_State, Array]:
        with jax.enable_x64(True):  # The caller's setting may be local to its thread.
            return jax.block_until_ready(_advance(optimizer, *arguments, plan.steps))

    bar = progress_bar("Learning T", plan.steps, progress)
    with bar, interrupts.threads(1) as worker, one_blas_thread():
        try:
            losses = new_losses(trained=False)
            for stage, (first, last) in enumerate(itertools.pairwise(bounds)):
                setbacks = np.array([run.setbacks for run in runs], np.float32)
                own = rest, losses, seeds, setbacks
                stepping, sound = worker.submit(advance, state, own, first, last), True
                if stage < 6 or stage % math.ceil(plan.stages / _CHECKS) == 0:
                    sound = validate(first)
                    at_best = [p.sound is now for p, now in zip(runs, networks, strict=True)]
                    saved = _chosen(np.array(at_best), state, saved)
                    networks = [networks[i] if sound[i] else p.sound for i, p in enumerate(runs)]
                if last < plan.steps:
                    losses = new_losses(trained=stage > 0)
                state, means = stepping.result()
                # Processes may round differently, so process 0's network is the one that counts.
                means, average = distributed.agreed((means, state.average))
                state = state._replace(average=average)
                clean = _finite((state.average, means))
                state = _chosen(clean & sound, state, saved)
                averages, means = jax.device_get((state.average, means))
                for i, run in enumerate(runs):
                    run.met_nan |= not clean[i]
                    run.setbacks += not (clean & sound)[i]
                    average = jax.tree.map(operator.itemgetter(i), averages)
                    networks[i] = eqx.combine(jax.device_put(average), fixed[i])
                bar.set_postfix_str(f"error {max(p.best_error for p in runs):.3g}", refresh=False)
                bar.update(last - first)
            validate(plan.steps)
        except KeyboardInterrupt:
            return True
    return False


def _chosen(mask: np.ndarray, these: _State, others: _State) -> _State:
    """For each run, its state from `these` where `mask` holds, and otherwise from `others`."""
    if mask.all() or not mask.any():
        return these if mask.all() else others
    pairs = jax.device_get((these, others))
    return jax.device_put(jax.tree.map(lambda a, b: np.where(mask, a.T, b.T).T, *pairs))


def _finite(tree: PyTree) -> np.ndarray:
    return np.all([finite(leaf) for leaf in jax.device_get(jax.tree.leaves(tree))], axis=0)


def _partition(network: Any) -> tuple[PyTree, PyTree]:
    trained = jax.tree.map(eqx.is_inexact_array, network)
    if isinstance(network, ShiftNetwork):
        trained = ShiftNetwork(False, False, True)  # pyright: ignore[reportArgumentType]
    return eqx.partition(network, trained)


@jax.jit
def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _unit_length() -> optax.GradientTransformation:
    """One wild trajectory would otherwise fill the optimiser's moments for hundreds of steps."""
    return optax.stateless(lambda g, _: optax.tree.scale(1 / (optax.tree.norm(g) + 1e-30), g))


def _rule(optimizer: Any) -> optax.GradientTransformationExtraArgs:
    default = optax.chain(_unit_length(), scale_by_soap(), optax.scale(-_RATE))
    return optax.with_extra_args_support(default if optimizer is None else optimizer)


@functools.partial(jax.jit, static_argnums=0)
def _start(optimizer: Any, weights: PyTree) -> _State:
    return _State(weights, weights, jax.vmap(_rule(optimizer).init)(weights))


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _advance(optimizer: Any, state: _State, own: Any, *span: Array) -> tuple[_State, Array]:
    """The steps from `first` to `last` of `steps` for each run, and their mean loss."""
    first, last, steps = span

    def step(index: Array, carry: tuple[_State, Array], *own: Any) -> tuple[_State, Array]:
        (state, total), (rest, losses, seed, setbacks) = carry, own
        key, done = jax.random.fold_in(jax.random.key(seed), index), jnp.float32(index / steps)

        def loss(weights: PyTree) -> Array:
            network = eqx.combine(weights, rest.unwrap())
            return sum(term(network, key, Phase(done, setbacks)) for term in losses)  # pyright: ignore[reportReturnType]

        value, gradient = jax.value_and_grad(loss)(state.weights)
        updates, optimiser = _rule(optimizer).update(
            gradient, state.optimiser, state.weights, value=value, grad=gradient, value_fn=loss
        )
        if optimizer is None:  # A short warm-up, then a linear decay.
            updates = optax.tree.scale(jnp.minimum(40 * (done + 1e-3), 1 - done), updates)
        weights = optax.apply_updates(state.weights, optax.tree.scale(0.5**setbacks, updates))
        # Validation and new solves use an average, since SGD's noise in T(θ₀) can grow 50-fold.
        average = optax.incremental_update(
            weights, state.average, jnp.float32(jnp.clip(60 / steps, 0.03, 1))
        )
        return _State(weights, average, optimiser), total + value

    def stage(state: _State, *own: Any) -> tuple[_State, Array]:
        return jax.lax.fori_loop(first, last, lambda i, c: step(i, c, *own), (state, 0.0))

    batch = state, *own
    if len(own[-1]) == 1:  # A batch axis of 1 would slow XLA's matrix products.
        results = stage(*jax.tree.map(lambda x: x[0], batch))
        state, totals = jax.tree.map(lambda x: x[None], results)
    else:
        state, totals = jax.vmap(stage)(*batch)
    return state, totals / (last - first)
