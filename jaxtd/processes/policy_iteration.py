"""Policy iteration (Howard, 1960) for the optimal action values Q*.

Value iteration goes first. Where it converges quickly it is much cheaper than a linear solve, and
where it does not it gives the first policy. Each policy is then evaluated exactly, and improved
with a lookahead of many steps, so that a reward at the end of a long corridor takes few solves.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from .bellman import System, bellman_system, values_for
from .decisions import DecisionTable
from .policies import best_actions, deterministic, endless_states, made_proper

_EPSILON = float(np.finfo(float).eps)
_MAX_SWEEPS, _MAX_POLICIES = 2_000, 1_000
_CHECK_EVERY, _PATIENCE = 64, 16

ActionValues = Float[np.ndarray, "n actions"]
Values = Float[np.ndarray, " n"]


class Optimum(NamedTuple):
    """Q*, and an optimal action for each state."""

    action_values: ActionValues
    actions: Int[np.ndarray, " n"]


def optimum(table: DecisionTable, discount: float) -> Optimum:
    """The optimum. With discount 1, it is the best that policies which end the episode can do."""
    size, actions = table.shape
    rewards = table.by_pair(table.probability * table.reward)
    # With the rows in the order [a, s], the maximum over actions runs over whole vectors.
    onward = discount * table.successors()[np.arange(rewards.size).reshape(size, actions).T.ravel()]
    estimate, converged = _value_iteration(onward, rewards)
    if discount == 1:
        policy = deterministic(made_proper(table, estimate.argmax(axis=1)), actions)
    elif converged:
        return Optimum(estimate, best_actions(estimate, discount).argmax(axis=1))
    else:
        # Acting at random where no reward is in sight yet lets a solve find the nearest one.
        best = estimate == estimate.max(axis=1, keepdims=True)
        policy = best / best.sum(axis=1, keepdims=True)
    values, policy = _policy_iteration(table, discount, onward, rewards, policy)
    action_values = rewards + (onward @ values).reshape(actions, size).T
    first = best_actions(action_values, discount).argmax(axis=1)
    # Without a discount, actions that each tie with the best can together circle for ever.
    if discount == 1 and not _attains(table, rewards, deterministic(first, actions), values):
        return Optimum(action_values, policy.argmax(axis=1))
    return Optimum(action_values, first)


def _value_iteration(onward: csr_array, rewards: ActionValues) -> tuple[ActionValues, bool]:
    """An estimate of Q*, and whether each state's value has converged relative to its own size."""
    paid = np.ascontiguousarray(rewards.T)
    estimate, values, greedy, gap = paid, np.zeros(len(rewards)), np.zeros(0), np.inf
    for sweep in range(1, _MAX_SWEEPS + 1):
        estimate = paid + (onward @ values).reshape(paid.shape)
        previous, values = values, estimate.max(axis=0)
        if sweep % _CHECK_EVERY == 0:
            change = np.abs(values - previous)
            if (change <= 2 * _EPSILON * np.abs(values)).all():
                return estimate.T, True
            if change.max() > gap / 4 and np.array_equal(greedy, estimate.argmax(axis=0)):
                break
            greedy, gap = estimate.argmax(axis=0), change.max()
    return estimate.T, False


def _policy_iteration(
    table: DecisionTable,
    discount: float,
    onward: csr_array,
    rewards: ActionValues,
    policy: ActionValues,
) -> tuple[Values, ActionValues]:
    """The optimal state values and policy. With discount 1, `policy` must end every episode."""
    values, correction, advantages = _evaluate(table, discount, rewards, policy)
    noise = np.zeros(len(values))
    for _ in range(_MAX_POLICIES):
        scale = np.abs(values).max() + np.abs(rewards).max()
        chosen, promised = _look_ahead(onward, advantages - noise[:, None])
        if not promised.any():
            if advantages.max() > 1e-10 * scale:
                break
            return values, policy
        improved = np.where(promised[:, None] > 0, deterministic(chosen, table.shape[1]), policy)
        if discount == 1 and (endless := endless_states(table, improved)).size:
            _require_bounded(endless, promised, scale)
            improved[endless] = policy[endless]
        policy, before, corrected_before = improved, values, correction
        values, correction, advantages = _evaluate(table, discount, rewards, policy)
        # A gain that does not come true was an error of the solve. Ignoring its like ends the loop.
        gained = (values - before) + (correction - corrected_before)
        noise += 2 * promised * (gained < promised / 2)
    raise ValueError(
        f"Policy iteration does not converge with discount {discount}, since some episodes hardly "
        "ever end. Lower the discount."
    )


def _system(table: DecisionTable, discount: float, policy: ActionValues) -> System:
    moves = table.under(policy)
    return bellman_system(moves, discount, moves.by_source(moves.probability) == 0)


def _attains(
    table: DecisionTable, rewards: ActionValues, policy: ActionValues, values: Values
) -> bool:
    """Whether `policy` ends every episode and, without a discount, has these `values`."""
    if endless_states(table, policy).size:
        return False
    try:
        own = values_for(*_system(table, 1.0, policy), (policy * rewards).sum(axis=1))
    except ValueError:  # Its episodes are too long to solve for.
        return False
    return bool((np.abs(own - values) <= 1e-7 * np.abs(values).max()).all())


def _evaluate(
    table: DecisionTable, discount: float, rewards: ActionValues, policy: ActionValues
) -> tuple[Values, Values, ActionValues]:
    """V^π, its correction by iterative refinement, and lower bounds on the advantages Q^π − V^π.

    Near γ = 1 the advantages that decide a policy can be smaller than the rounding of V^π, and the
    correction resolves them. Taking their rounding error off makes each step cost a little, so no
    policy is chosen that puts off the end for so long that these errors add up.
    """
    system = _system(table, discount, policy)
    values = values_for(*system, (policy * rewards).sum(axis=1))
    rough, scale = _advantages(table, discount, rewards, values)
    correction = values_for(*system, (policy * rough).sum(axis=1))
    if discount == 1 and np.abs(correction).max() > 1e-11 * np.abs(values).max():
        correction[:] = 0  # In episodes of over 1e20 steps, it is only its own rounding error.
    advantages, _ = _advantages(table, discount, rough, correction)
    resolution = _EPSILON if discount == 1 else 1e-21
    error = 8 * _EPSILON * scale + resolution * np.abs(values)[:, None] + 1e-290
    return values, correction, advantages - error


def _advantages(
    table: DecisionTable, discount: float, rewards: ActionValues, values: Values
) -> tuple[ActionValues, ActionValues]:
    """r + γPV − V, from differences of values, and the sum of the sizes of its terms."""
    here = values[table.source]
    onward = discount * (values[table.target] - here) - (1 - discount) * here
    terms = table.probability * np.where(table.ends, -here, onward)
    return rewards + table.by_pair(terms), np.abs(rewards) + table.by_pair(np.abs(terms))


def _look_ahead(
    onward: csr_array, advantages: ActionValues
) -> tuple[Int[np.ndarray, " n"], Values]:
    """Better actions, and the least that each state gains by them, or 0 where it needs no change.

    This is value iteration with the advantages as rewards. An action changes only for a strict
    gain, and gains shrink by more than their rounding, so a tie never leads into an endless loop.
    """
    paid = np.ascontiguousarray(advantages.T)
    gains, chosen, unchanged = np.zeros(len(advantages)), np.full(len(advantages), -1), 0
    for _ in range(_MAX_SWEEPS):
        estimate = paid + (onward @ (gains * (1 - 1e-12))).reshape(paid.shape)
        best = estimate.max(axis=0)
        rose = np.flatnonzero(best > gains * (1 + 1e-9))
        better = estimate[:, rose].argmax(axis=0)
        unchanged = unchanged + 1 if np.array_equal(better, chosen[rose]) else 0
        gains[rose], chosen[rose] = best[rose], better
        if not rose.size or unchanged == _PATIENCE:
            break
    return chosen, gains


def _require_bounded(endless: Int[np.ndarray, " states"], gains: Values, scale: float) -> None:
    """Fail if never ending the episode gains more than rounding explains."""
    if gains[endless].max() > 1e-13 * scale:
        raise ValueError(
            f"With discount 1 the optimal values are infinite: from state number "
            f"{endless[gains[endless].argmax()]}, a policy can collect rewards forever and never "
            "end the episode. Lower the discount."
        )
