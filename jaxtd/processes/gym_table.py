"""A Gymnasium environment's transition table, and whether the environment follows it."""

import contextlib
import copy
import numbers
from collections import Counter, defaultdict
from typing import NoReturn

import gymnasium
import numpy as np
from gymnasium import wrappers
from scipy.special import bdtr

from ..base.checks import real_numpy
from .decisions import DecisionTable

# The `step` and `reset` of these leave transitions, rewards and ends as they are.
_HARMLESS = (
    gymnasium.Wrapper,
    gymnasium.ObservationWrapper,
    wrappers.Autoreset,
    wrappers.DelayObservation,
    wrappers.FrameStackObservation,
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeAwareObservation,
    wrappers.TimeLimit,
)
_STEPS, _LONGEST_EPISODE = 20_000, 2_000
_FALSE_ALARM = 1e-9

Outcome = tuple[int | None, float, bool]  # the next state unless it ends, the reward, and the end


def decision_table(env: gymnasium.Env | str) -> DecisionTable:
    """The outcomes in `env.unwrapped.P`, refused if `env` does something else."""
    if isinstance(env, str):
        with contextlib.closing(gymnasium.make(env)) as made:
            return decision_table(made)
    base = _without_wrappers(env)
    table = getattr(base, "P", None)
    if not isinstance(table, dict | list) or not table:
        raise ValueError(
            f"env {type(base).__name__} has no transition table (env.unwrapped.P). Use one that "
            "has, such as FrozenLake-v1, CliffWalking-v1 or Taxi, or build an MDP from arrays."
        )
    if getattr(base, "fickle_passenger", False):
        raise ValueError(
            "env has fickle_passenger=True, which acts in step() and is missing from its "
            "transition table. Make it with fickle_passenger=False."
        )
    size, actions = len(table), len(table[0])
    outcomes = [
        (state, action, *outcome)
        for state, action in np.ndindex(size, actions)
        for outcome in table[state][action]
    ]
    source, action, probability, target, rewards, done = map(np.array, zip(*outcomes, strict=True))
    if (bad := np.flatnonzero((target < 0) | (target >= size))).size:
        raise ValueError(
            f"env.unwrapped.P[{source[bad[0]]}][{action[bad[0]]}] leads to state {target[bad[0]]}, "
            f"but the states are 0 to {size - 1}."
        )
    real_numpy("env's probabilities", probability)  # Their own type tells their rounding.
    start = getattr(base, "initial_state_distrib", None)
    columns = source, action, target, probability, rewards, done != 0
    return _checked(base, DecisionTable(*columns, (size, actions), start))


def _without_wrappers(env: gymnasium.Env) -> gymnasium.Env:
    """The environment inside `env`, refused if a wrapper could change what it does."""
    while isinstance(env, gymnasium.Wrapper):
        if any(_definer(env, name) not in _HARMLESS for name in ("step", "reset")):
            raise ValueError(
                f"env is wrapped in {type(env).__name__}, whose step or reset can change "
                "transitions or rewards and is missing from the transition table. Pass "
                "env.unwrapped for the chain without it, or make the change in env.unwrapped.P."
            )
        env = env.env
    return getattr(env, "unwrapped", env)


def _checked(env: gymnasium.Env, table: DecisionTable) -> DecisionTable:
    """`table`, refused if a copy of `env` is seen to depart from it.

    Only a `step` or `reset` that is not Gymnasium's own is tried. Where the table has no start
    distribution, it gets that of `reset`.
    """
    definers = _definer(env, "step"), _definer(env, "reset")
    if gymnasium.Env in definers or all(
        definer.__module__.startswith("gymnasium.envs.toy_text") for definer in definers
    ):
        return table
    trial = _Trial(env, table)
    if table.ends.any():
        table = table._replace(start=trial.start_distribution())
    trial.follow_episodes()
    trial.try_every_action()
    trial.require_frequencies()
    return table


def _definer(env: object, method: str) -> type:
    """The class that `method` comes from, or `object` if it was set on the instance."""
    if method in getattr(env, "__dict__", ()):
        return object
    return next((cls for cls in type(env).__mro__ if method in vars(cls)), gymnasium.Env)


class _Trial:
    """A seeded copy of an environment, with counts of the outcomes that it has shown."""

    def __init__(self, env: gymnasium.Env, table: DecisionTable) -> None:
        self.name, self.table = type(env).__name__, table
        if object in (_definer(env, "step"), _definer(env, "reset")):
            # Such a function is not copied, so trying it would change the user's own environment.
            self._refuse("its step or reset was replaced on the instance")
        self.env = copy.deepcopy(env)
        self.env.render_mode = None
        self.env.reset(seed=0)
        known = (
            n for n in ("s", "state") if isinstance(getattr(self.env, n, None), numbers.Integral)
        )
        self.attribute = next(known, None)
        self.expected: dict[tuple[int, int], dict[Outcome, float]] = defaultdict(dict)
        self.seen: dict[tuple[int, int], Counter[Outcome]] = defaultdict(Counter)
        columns = table.source, table.action, table.target, table.probability, table.reward
        for state, action, target, probability, reward, ends in zip(
            *(column.tolist() for column in (*columns, table.ends)), strict=True
        ):
            probabilities, outcome = self.expected[state, action], _outcome(target, reward, ends)
            probabilities[outcome] = probabilities.get(outcome, 0) + probability

    def start_distribution(self) -> np.ndarray:
        """The table's, or else the uniform one on the states where `reset` is seen to start."""
        size, given = self.table.shape[0], self.table.start
        starts = [self._reset() for _ in range(max(_STEPS // 10, 25 * size * (given is None)))]
        counts = np.bincount(starts, minlength=size)
        weights = 1.0 * (counts > 0) if given is None else np.asarray(given, float)
        if _unlikely(counts, len(starts), weights / weights.sum()).any():
            raise ValueError(
                f"env {self.name} does not start its episodes as env.unwrapped."
                "initial_state_distrib says, or uniformly if it has none. Set that to the "
                "probability with which reset starts in each state."
            )
        return weights

    def follow_episodes(self) -> None:
        """Act at random, which shows what depends on the time or the history of an episode."""
        state, length = self._reset(), 0
        for action in np.random.default_rng(0).integers(self.table.shape[1], size=_STEPS).tolist():
            state, length = self._step(state, action), length + 1
            if state is None or length == _LONGEST_EPISODE:
                state, length = self._reset(), 0

    def try_every_action(self) -> None:
        """Put the environment in each state, since random actions seldom reach a goal."""
        if self.attribute is None:
            return
        table = self.table
        entered = np.unique(table.target[~table.ends & (table.probability > 0)]).tolist()
        pairs = [(state, action) for state in entered for action in range(table.shape[1])]
        pairs *= _STEPS // max(len(pairs), 1) + 1
        # Those that can't end come first, and so make one very long episode.
        pairs.sort(key=lambda pair: any(ends for *_, ends in self.expected[pair]))
        self._reset()
        for state, action in pairs:
            setattr(self.env, self.attribute, state)
            if self._step(state, action) is None:
                self._reset()

    def require_frequencies(self) -> None:
        rows = [
            (*pair, counts[outcome], counts.total(), probability)
            for pair, counts in self.seen.items()
            for outcome, probability in self.expected[pair].items()
        ]
        if (unlikely := _unlikely(*map(np.array, list(zip(*rows, strict=True))[2:]))).any():
            state, action, count, total, probability = rows[unlikely.argmax()]
            self._refuse(
                f"in state {state}, action {action} had an outcome of probability "
                f"{probability:.3g} in {count} of {total} steps"
            )

    def _reset(self) -> int:
        return self._state(self.env.reset()[0])

    def _step(self, state: int, action: int) -> int | None:
        """The next state, or None if the episode is over."""
        observation, reward, ends, truncated, _ = self.env.step(action)
        target = None if ends else self._state(observation)
        outcome = _outcome(target, float(reward), bool(ends))
        if not self.expected[state, action].get(outcome):
            end = "ended the episode" if ends else f"led to state {target}"
            self._refuse(f"in state {state}, action {action} paid {float(reward):g} and {end}")
        self.seen[state, action][outcome] += 1
        return None if truncated else target

    def _state(self, observation: object) -> int:
        state = observation if self.attribute is None else getattr(self.env, self.attribute)
        if not isinstance(state, numbers.Integral) or not 0 <= int(state) < self.table.shape[0]:
            raise ValueError(
                f"env {self.name} has a step of its own, which can't be checked against its "
                f"transition table, since {state!r} is not one of the table's states. Keep the "
                "number of the current state in env.unwrapped.s."
            )
        return int(state)

    def _refuse(self, finding: str) -> NoReturn:
        raise ValueError(
            f"env {self.name} has a step that does not follow its transition table: {finding}. "
            "Make the change to the transitions or rewards in env.unwrapped.P instead."
        )


def _outcome(target: int | None, reward: float, ends: bool) -> Outcome:
    # Environments often return their rewards in float32.
    return None if ends else target, float(np.float32(reward)), ends


def _unlikely(
    counts: np.ndarray, totals: np.ndarray | int, probabilities: np.ndarray
) -> np.ndarray:
    """Which counts lie too far out in a tail of their binomial distributions."""
    probabilities = probabilities.clip(0, 1)
    tails = np.minimum(
        bdtr(counts, totals, probabilities), bdtr(totals - counts, totals, 1 - probabilities)
    )
    return tails < _FALSE_ALARM / len(counts)
