"""Policy iteration (Howard, 1960) for the optimal action values Q*.

Value iteration goes first. Where it converges quickly it is much cheaper than a linear solve, and
where it does not it gives the first policy. Each policy is then evaluated exactly, and improved
with a lookahead of many steps, so that a reward at the end of a long corridor takes few solves.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from .bellman import bellman_system, values_for
from .decisions import DecisionTable
from .policies import deterministic, endless_states, made_proper

_EPSILON = float(np.finfo(float).eps)
_MAX_SWEEPS, _MAX_POLICIES = 2_000, 1_000
_CHECK_EVERY, _PATIENCE = 64, 16

ActionValues = Float[np.ndarray, "n actions"]
Values = Float[np.ndarray, " n"]


def optimal_action_values(table: DecisionTable, discount: float) -> ActionValues:
    """Q*. With discount 1, it is the best that policies which end the episode can do."""
    size, actions = table.shape
    rewards = table.by_pair(table.probability * table.reward)
    # With the rows in the order [a, s], the maximum over actions runs over whole vectors.
    onward = discount * table.successors()[np.arange(rewards.size).reshape(size, actions).T.ravel()]
    estimate, converged = _value_iteration(onward, rewards)
    if discount == 1:
        allowed = np.ones(table.shape, bool)
        policy = deterministic(made_proper(table, estimate.argmax(axis=1), allowed), actions)
    elif converged:
        return estimate
    else:
        # Acting at random where no reward is in sight yet lets a solve find the nearest one.
        best = estimate == estimate.max(axis=1, keepdims=True)
        policy = best / best.sum(axis=1, keepdims=True)
    values = _policy_iteration(table, discount, onward, rewards, policy)
    return rewards + (onward @ values).reshape(actions, size).T


def _value_iteration(onward: csr_array, rewards: ActionValues) -> tuple[ActionValues, bool]:
    """An estimate of Q*, and whether each state's value has converged relative to its own size."""
    paid = np.ascontiguousarray(rewards.T)
    estimate, values, greedy, gap = paid, np.zeros(len(rewards)), None, np.inf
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
) -> Values:
    """The optimal state values, from a `policy` that ends every episode if `discount` is 1."""
    values, correction, advantages = _evaluate(table, discount, rewards, policy)
    noise = np.zeros(len(values))
    for _ in range(_MAX_POLICIES):
        certain = np.where(advantages > noise[:, None], advantages, np.minimum(advantages, 0))
        chosen, promised = _look_ahead(onward, certain)
        if not promised.any():
            return values + correction
        improved = np.where(promised[:, None] > 0, deterministic(chosen, table.shape[1]), policy)
        if discount == 1 and (endless := endless_states(table, improved)).size:
            _require_bounded(endless, promised, np.abs(values).max() + np.abs(rewards).max())
            improved[endless] = policy[endless]
        policy, before, corrected_before = improved, values, correction
        values, correction, advantages = _evaluate(table, discount, rewards, policy)
        # A gain that does not come true was an error of the solve. Ignoring its like ends the loop.
        gained = (values - before) + (correction - corrected_before)
        noise = np.where(gained < promised / 2, np.maximum(noise, 4 * (promised - gained)), noise)
    raise ValueError(
        f"Policy iteration did not converge in {_MAX_POLICIES:,} policies with discount "
        f"{discount}. Lower the discount, or merge states."
    )


def _evaluate(
    table: DecisionTable, discount: float, rewards: ActionValues, policy: ActionValues
) -> tuple[Values, Values, ActionValues]:
    """V^π, its correction by one step of iterative refinement, and the advantages Q^π − V^π.

    Near γ = 1 the advantages that decide a policy can be smaller than the rounding of V^π. Those
    that are within their own, much smaller, rounding error of 0 are set to 0.
    """
    moves = table.under(policy)
    system = bellman_system(moves, discount, moves.by_source(moves.probability) == 0)
    values = values_for(*system, (policy * rewards).sum(axis=1))
    rough, scale = _advantages(table, discount, rewards, values)
    correction = values_for(*system, (policy * rough).sum(axis=1))
    advantages, _ = _advantages(table, discount, rough, correction)
    error = 8 * _EPSILON * scale + 1e-21 * np.abs(values)[:, None] + 1e-290
    return values, correction, np.where(np.abs(advantages) > error, advantages, 0)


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
    """Better actions, and the least that each state gains by them, or 0 where it should keep on.

    This is value iteration with the advantages as rewards. An action changes only for a strict
    gain, so a tie never leads into an endless loop.
    """
    paid = np.ascontiguousarray(advantages.T)
    gains, chosen, unchanged = np.zeros(len(advantages)), np.full(len(advantages), -1), 0
    for _ in range(_MAX_SWEEPS):
        estimate = paid + (onward @ gains).reshape(paid.shape)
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
