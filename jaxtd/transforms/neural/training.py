"""Minibatch training with validation, for one problem or several of one shape side by side."""

import dataclasses
import functools
import itertools
import math
import operator
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
from ...dynamics.bracket import Field
from ...processes.operator import padded_alike
from ...simulation.blocks import one_blas_thread
from .format_1 import ShiftNetwork
from .losses import Phase
from .model import ShiftModel
from .objectives import Objective
from .settings import Schedule
from .soap import scale_by_soap

_CHECKS = 8  # validations in a run, besides those of its first stages
_SETBACK = 1.4  # times the best validation error

Optimizer = optax.GradientTransformation


@dataclasses.dataclass
class TrainState:
    """One network in training.

    `best` is the result: the checkpoint with the least error in both z and θ. `fallback` is the one
    to restore after a setback: that with the least error in z, since early folds often vanish.
    """

    best: Field
    objectives: Sequence[Objective]
    seed: int
    fallback: Field | None = None
    rows: list[tuple[float, float, float]] = dataclasses.field(default_factory=list)
    best_error: float = np.inf
    fallback_error: float = np.inf
    setbacks: int = 0
    met_nan: bool = False

    def validate(self, network: Field, step: int, training: float) -> bool:
        """Record a checkpoint. False if `network` is far worse than it has been."""
        errors = np.sum([term.errors(Wrapped(network)) for term in self.objectives], axis=0)
        errors = distributed.agreed(errors)
        self.rows.append((step, training, errors[0]))
        if errors.max() < self.best_error:
            self.best, self.best_error = network, errors.max()
        if errors[0] < self.fallback_error or self.fallback is None:
            self.fallback, self.fallback_error = network, errors[0]
        return errors[0] <= _SETBACK * self.fallback_error


class _State(NamedTuple):
    weights: PyTree
    average: PyTree
    optimiser: PyTree


class _Stage(NamedTuple):
    """The steps from `first` to `last`, and the shares of training done before and after them."""

    first: int
    last: int
    before: float
    after: float


def train(
    runs: Sequence[TrainState],
    optimizer: Optimizer | None,
    schedule: Schedule,
    deadline: float | None,
    progress: bool | None,
) -> bool:
    """Train each run's network, and say if Ctrl-C stopped that. Each keeps its best checkpoint.

    While one thread takes a stage's steps, this one validates and solves for the next stage's data.
    After a NaN or a jump in validation error, the best weights are restored and the learning rate
    is halved. With a `deadline` on the clock of `time.monotonic`, training lasts until then.
    """
    weights, fixed = zip(*(_partition(run.best) for run in runs), strict=True)
    state = saved = _start(optimizer, _stack(weights))
    rest, seeds = _stack([Wrapped(part) for part in fixed]), np.array([run.seed for run in runs])
    networks, means = [run.best for run in runs], np.full(len(runs), np.nan)
    rate = np.float32(schedule.settings.learning_rate * (0.5 if schedule.continued else 1))

    def new_losses(trained: bool) -> PyTree:
        current = [Wrapped(each) if trained or schedule.continued else None for each in networks]
        pairs = zip(runs, current, strict=True)
        losses = [[term.loss(now) for term in run.objectives] for run, now in pairs]
        return _stack(padded_alike(losses, traced=False))

    def validate(step: int) -> np.ndarray:
        triples = zip(runs, networks, means, strict=True)
        return np.array([run.validate(network, step, mean) for run, network, mean in triples])

    def advance(*arguments: PyTree) -> tuple[_State, Array]:
        with jax.enable_x64(True):  # The caller's setting may be local to its thread.
            return jax.block_until_ready(_advance(optimizer, rate, *arguments))

    bar = progress_bar("Learning T", 100, progress)
    stages = _counted_stages(schedule) if deadline is None else _timed_stages(schedule, deadline)
    with bar, interrupts.threads(1) as worker, one_blas_thread():
        try:
            losses, last, checked = new_losses(trained=False), 0, 0.0
            for number, stage in enumerate(stages):
                setbacks = np.array([run.setbacks for run in runs], np.float32)
                own, last = (rest, losses, seeds, setbacks), stage.last
                stepping, stable = worker.submit(advance, state, own, stage), True
                if number in (0, 1, 2, 4) or stage.before >= checked + 1 / _CHECKS:
                    stable, checked = validate(stage.first), stage.before
                    pairs = list(zip(runs, networks, np.atleast_1d(stable), strict=True))
                    saved = _chosen(
                        np.array([x.fallback is now for x, now, _ in pairs]), state, saved
                    )
                    networks = [now if good else x.fallback or now for x, now, good in pairs]
                if stage.after < 1:
                    losses = new_losses(trained=number > 0)
                state, means = stepping.result()
                # Processes may round differently, so process 0's network is the one that counts.
                means, average = distributed.agreed((means, state.average))
                state = state._replace(average=average)
                clean = _finite((state.average, means))
                state = _chosen(clean & stable, state, saved)
                averages, means = jax.device_get((state.average, means))
                for i, run in enumerate(runs):
                    run.met_nan |= not clean[i]
                    run.setbacks += not (clean & stable)[i]
                    average = jax.tree.map(operator.itemgetter(i), averages)
                    networks[i] = eqx.combine(jax.device_put(average), fixed[i])
                bar.set_postfix_str(f"error {max(x.best_error for x in runs):.3g}", refresh=False)
                bar.update(int(100 * stage.after) - int(100 * stage.before))
            validate(last)
        except KeyboardInterrupt:
            return True
    return False


def _counted_stages(schedule: Schedule) -> Iterator[_Stage]:
    steps = schedule.steps
    bounds = np.linspace(0, steps, math.ceil(steps / schedule.stage) + 1).astype(int).tolist()
    return (_Stage(a, b, a / steps, b / steps) for a, b in itertools.pairwise(bounds))


def _timed_stages(schedule: Schedule, deadline: float) -> Iterator[_Stage]:
    """Stages until the deadline. The first two compile, so only later ones show how many fit."""
    size, done, times = schedule.stage, 0.0, []
    for number in itertools.count():
        times.append(distributed.agreed(np.array(deadline - time.monotonic())).item())
        if times[-1] <= 0 and number:
            return
        each = (times[2] - times[-1]) / (number - 2) if number > 2 else times[-1] / 30
        last = times[-1] < 1.5 * each or times[-1] <= 0
        after = 1.0 if last else done + (1 - done) * each / times[-1]
        yield _Stage(number * size, (number + 1) * size, done, after)
        if (done := after) == 1:
            return


def _chosen(mask: np.ndarray, these: _State, others: _State) -> _State:
    """For each run, its state from `these` where `mask` holds, and otherwise from `others`."""
    if mask.all() or not mask.any():
        return these if mask.all() else others
    pairs = jax.device_get((these, others))
    return jax.device_put(jax.tree.map(lambda a, b: np.where(mask, a.T, b.T).T, *pairs))


def _finite(tree: PyTree) -> np.ndarray:
    return np.all([finite(leaf) for leaf in jax.device_get(jax.tree.leaves(tree))], axis=0)


def _partition(network: Field) -> tuple[PyTree, PyTree]:
    trained = jax.tree.map(eqx.is_inexact_array, network)
    if isinstance(network, ShiftModel | ShiftNetwork):
        trained = type(network)(False, False, True)  # pyright: ignore[reportArgumentType]
    return eqx.partition(network, trained)


@jax.jit
def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _unit_length() -> optax.GradientTransformation:
    """One wild trajectory would otherwise fill the optimiser's moments for hundreds of steps."""
    return optax.stateless(lambda g, _: optax.tree.scale(1 / (optax.tree.norm(g) + 1e-30), g))


def _rule(optimizer: Optimizer | None) -> optax.GradientTransformationExtraArgs:
    default = optax.chain(_unit_length(), scale_by_soap())
    return optax.with_extra_args_support(default if optimizer is None else optimizer)


@functools.partial(jax.jit, static_argnums=0)
def _start(optimizer: Optimizer | None, weights: PyTree) -> _State:
    return _State(weights, weights, jax.vmap(_rule(optimizer).init)(weights))


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _advance(
    optimizer: Optimizer | None, rate: Array, state: _State, own: PyTree, stage: _Stage
) -> tuple[_State, Array]:
    """One stage's steps for each run, and their mean loss."""
    count = stage.last - stage.first
    share = jnp.float32((stage.after - stage.before) / count)

    def step(index: Array, carry: tuple[_State, Array], *own: PyTree) -> tuple[_State, Array]:
        (state, total), (rest, losses, seed, setbacks) = carry, own
        key = jax.random.fold_in(jax.random.key(seed), index)
        done = jnp.float32(stage.before + (index - stage.first) * share)

        def loss(weights: PyTree) -> Array:
            network = eqx.combine(weights, rest.unwrap())
            return jnp.asarray(sum(term(network, key, Phase(done, setbacks)) for term in losses))

        value, gradient = jax.value_and_grad(loss)(state.weights)
        updates, optimiser = _rule(optimizer).update(
            gradient, state.optimiser, state.weights, value=value, grad=gradient, value_fn=loss
        )
        if optimizer is None:  # A short warm-up, then a linear decay.
            updates = optax.tree.scale(-rate * jnp.minimum(40 * (done + 1e-3), 1 - done), updates)
        weights = optax.apply_updates(state.weights, optax.tree.scale(0.5**setbacks, updates))
        # Validation and new solves use an average, since SGD's noise in T(θ₀) can grow 50-fold.
        average = optax.incremental_update(weights, state.average, jnp.clip(60 * share, 0.03, 1))
        return _State(weights, average, optimiser), total + value

    def steps(state: _State, *own: PyTree) -> tuple[_State, Array]:
        return jax.lax.fori_loop(*stage[:2], lambda i, c: step(i, c, *own), (state, 0.0))

    batch = state, *own
    if len(own[-1]) == 1:  # A batch axis of 1 would slow XLA's matrix products.
        results = steps(*jax.tree.map(lambda x: x[0], batch))
        state, totals = jax.tree.map(lambda x: x[None], results)
    else:
        state, totals = jax.vmap(steps)(*batch)
    return state, totals / count
