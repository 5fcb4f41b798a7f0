"""The sampled rules as a JAX user would write them: rlax and optax in `scan` and `vmap`.

rlax has no residual gradient or gradient TD, so those two use its TD error and `jax.grad`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import rlax

STEP_SIZE, TRACE, POLYAK, PERIOD, RATIO, ACTIONS = 0.003, 0.5, 0.01, 100, 2.0, 4
EMPHATIC_STEP = STEP_SIZE / 10  # The follow-on trace tends to 1/(1 − γ).


class Step(NamedTuple):
    """One transition. `other` is a second successor, and control's states are pairs s·A + a."""

    count: jax.Array
    state: jax.Array
    reward: jax.Array
    discount: jax.Array
    following: jax.Array
    other: jax.Array


def added(tree, *terms):
    """tree + Σ factor · vector."""
    for factor, vector in terms:
        tree = jax.tree.map(lambda x, y, factor=factor: x + factor * y, tree, vector)
    return tree


def zeros_like(tree):
    return jax.tree.map(jnp.zeros_like, tree)


def semi_gradient(error_of, theta, size=STEP_SIZE):
    """θ + αδ∇V(s), where rlax's δ has −∇V(s) for its gradient."""
    error, gradient = jax.value_and_grad(error_of)(theta)
    return added(theta, (-size * error, gradient))


def td_error(v, theta, target, t):
    return rlax.td_learning(v(theta, t.state), t.reward, t.discount, v(target, t.following))


def td(v, theta, _, t):
    return semi_gradient(lambda x: td_error(v, x, theta, t), theta), None


def tabular_td(v, theta, _, t):
    return theta.at[t.state].add(STEP_SIZE * td_error(v, theta, theta, t)), None


def td_lambda(v, theta, trace, t):
    error, gradient = jax.value_and_grad(td_error, 1)(v, theta, theta, t)
    trace = jax.tree.map(lambda z, g: t.discount * TRACE * z - g, trace, gradient)
    return added(theta, (STEP_SIZE * error, trace)), trace


def residual(v, theta, _, t):
    error, here = jax.value_and_grad(td_error, 1)(v, theta, theta, t)
    change, there = STEP_SIZE * error, jax.grad(v)(theta, t.other)
    return added(theta, (-change, here), (-change * t.discount, there)), None


def emphatic(v, theta, follow_on, t):
    follow_on = 1 + t.discount * follow_on
    size = EMPHATIC_STEP * follow_on
    return semi_gradient(lambda x: td_error(v, x, theta, t), theta, size), follow_on


def polyak(v, theta, target, t):
    later = semi_gradient(lambda x: td_error(v, x, target, t), theta)
    return later, optax.incremental_update(theta, target, POLYAK)


def periodic(v, theta, target, t):
    later = semi_gradient(lambda x: td_error(v, x, target, t), theta)
    return later, optax.periodic_update(later, target, t.count + 1, PERIOD)


def gradient_td(corrected):
    def rule(v, theta, w, t):
        (value, here), (estimate, bend) = jax.jvp(
            lambda x: jax.value_and_grad(v)(x, t.state), (theta,), (w,)
        )
        onward, there = jax.value_and_grad(v)(theta, t.following)
        error = rlax.td_learning(value, t.reward, t.discount, onward)
        gap = STEP_SIZE * (error - estimate)
        terms = (STEP_SIZE * (error if corrected else estimate), here), (-gap, bend)
        later = added(theta, *terms, (-STEP_SIZE * t.discount * estimate, there))
        return later, added(w, (RATIO * gap, here))

    return rule


def control(error_of):
    def rule(q, theta, _, t):
        state, action = jnp.divmod(t.state, ACTIONS)
        onward = q(theta, t.following // ACTIONS)
        return semi_gradient(
            lambda x: error_of(q(x, state), action, t.reward, t.discount, onward), theta
        ), None

    return rule


def expected_sarsa(*arguments):
    return rlax.expected_sarsa(*arguments, jnp.full(ACTIONS, 1 / ACTIONS))


def adam(v, theta, state, t):
    def loss(theta):
        errors = jax.vmap(lambda t: td_error(v, theta, theta, t))(t._replace(count=None))
        return rlax.l2_loss(errors).mean()

    changes, state = optax.adam(STEP_SIZE).update(jax.grad(loss)(theta), state)
    return optax.apply_updates(theta, changes), state


# Each rule's update, and its further state as a function of θ.
RULES = {
    "td": (td, lambda _: None),
    "trace": (td_lambda, zeros_like),
    "residual": (residual, lambda _: None),
    "emphatic": (emphatic, lambda _: jnp.zeros(())),
    "polyak": (polyak, lambda theta: theta),
    "periodic": (periodic, lambda theta: theta),
    "gtd2": (gradient_td(corrected=False), zeros_like),
    "tdc": (gradient_td(corrected=True), zeros_like),
    "q-learning": (control(rlax.q_learning), lambda _: None),
    "expected-sarsa": (control(expected_sarsa), lambda _: None),
    "adam": (adam, optax.adam(STEP_SIZE).init),
}


def successor_tables(chain):
    """Each state's cumulative probabilities, successors, rewards and ends, padded to one width."""
    listed = chain.moves
    order = np.argsort(np.asarray(listed.source), kind="stable")
    source = np.asarray(listed.source)[order]
    column = np.arange(len(source)) - np.searchsorted(source, source)

    def table(entries, kind):
        rows = np.zeros((listed.size, column.max() + 1), kind)
        rows[source, column] = np.asarray(entries)[order]
        return jnp.asarray(rows)

    bounds = jnp.cumsum(table(listed.probability, float), axis=1)[:, :-1]
    rest = (listed.target, np.int32), (chain.move_rewards, float), (listed.ends, bool)
    return bounds, *(table(*each) for each in rest)


def rlax_loop(case, chain, value_at, numbers, unroll):
    """The runs of `case`, as a function of the parameters and a key. It gives θ at each save."""
    bounds, successors, rewards, ends = successor_tables(chain)
    origin = jnp.cumsum(chain.start if case.episodic else chain.stationary)
    independent, (learn, initial) = case.sampling == "independent", RULES[case.rule]
    learn = tabular_td if (case.rule, case.values) == ("td", "tabular") else learn
    batch = (case.batch,) * (case.batch > 1)
    shape = 1 + (independent or case.episodic or case.rule == "residual"), *batch
    counts = np.arange(case.steps).reshape(case.peer_saves, -1)

    def fresh_state(uniform):
        return jnp.searchsorted(origin, uniform, method="scan_unrolled").astype(np.int32)

    def step(carry, given):
        (theta, further, state, key), (count, uniforms) = carry, given
        if uniforms is None:
            key, own = jax.random.split(key)
            uniforms = jax.random.uniform(own, shape)
        state = fresh_state(uniforms[1]) if independent else state
        drawn, other = (
            (state, jnp.sum(uniforms[i][..., None] >= bounds[state], -1)) for i in (0, -1)
        )
        following, reward, discount = successors[drawn], chain.rewards[state], chain.discount
        if case.episodic:
            reward, discount = rewards[drawn], jnp.where(ends[drawn], 0, discount)
        discount = jnp.broadcast_to(discount, batch)
        transition = Step(count, state, reward, discount, following, successors[other])
        theta, further = learn(value_at, theta, further, transition)
        if case.episodic:
            following = jnp.where(ends[drawn], fresh_state(uniforms[1]), following)
        return (theta, further, following, key), None

    def until_saved(carry, given):
        carry = jax.lax.scan(step, carry, given, unroll=unroll)[0]
        return carry, carry[0]

    def run(theta, key, uniforms):
        first, key = jax.random.split(key)
        if numbers == "ahead by run":
            uniforms = jax.random.uniform(key, (*counts.shape, *shape))
        carry = theta, initial(theta), fresh_state(jax.random.uniform(first, batch)), key
        return jax.lax.scan(until_saved, carry, (counts, uniforms))[1]

    @jax.jit
    def runs(theta, key):
        keys, uniforms = jax.random.split(key, case.runs + 1), None
        if numbers == "ahead by step":  # Each step's numbers then lie together in memory.
            uniforms = jax.random.uniform(keys[-1], (*counts.shape, case.runs, *shape))
        return jax.vmap(run, (None, 0, 2))(theta, keys[:-1], uniforms)

    return runs
