"""One small MDP, a value function of each kind, and every rule's field written out in NumPy."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxtd

N, ACTIONS, DISCOUNT = 5, 2, 0.8
DECAY, RATE, RATIO, REGULARIZATION = 0.03, 0.7, 1.5, 0.4

_random = np.random.default_rng(0)
TRANSITIONS = _random.dirichlet(np.ones(N), (N, ACTIONS))
REWARDS = _random.normal(size=(N, ACTIONS, N))
POLICY, BEHAVIOUR = _random.dirichlet([5, 5], (2, N))
INPUTS = _random.normal(size=(N, 2))

PREDICTION = {
    "td": jaxtd.TD,
    "residual": jaxtd.ResidualGradient,
    "emphatic": jaxtd.EmphaticTD,
    "target": functools.partial(jaxtd.TargetTD, rate=RATE),
    "gtd2": functools.partial(jaxtd.GTD2, ratio=RATIO),
    "tdrc": functools.partial(jaxtd.TDC, ratio=RATIO, regularization=REGULARIZATION),
}
CONTROL = {
    "q": jaxtd.QLearning,
    "dqn": functools.partial(jaxtd.QLearning, rate=RATE),
    "sarsa": functools.partial(jaxtd.ExpectedSARSA, policy=POLICY),
    "softmax": functools.partial(jaxtd.ExpectedSARSA, policy=jax.nn.softmax),
}
RULES = PREDICTION | CONTROL
KINDS = ("tabular", "linear", "formula", "network")
# Whether it is off policy, and whether the last state ends an episode.
SETTINGS = [(False, False), (True, False), (True, True)]


@functools.cache
def mdp(episodic=False):
    return jaxtd.MDP(TRANSITIONS, REWARDS, DISCOUNT, terminal=[N - 1] * episodic)


@functools.cache
def process(off_policy=True, episodic=False):
    return mdp(episodic).under(POLICY, BEHAVIOUR if off_policy else None)


@functools.cache
def value(kind, control=False):
    """A value function, and the same function in plain JAX, with a value for each state or pair."""
    outputs = ACTIONS if control else 1
    features = np.random.default_rng(1).normal(size=(N * outputs, 3))
    if kind == "tabular":
        return jaxtd.Tabular(N * outputs), lambda theta: theta
    if kind == "linear":
        return jaxtd.Linear(features), lambda theta: features @ theta

    def formula(theta):
        return jnp.sin(features @ theta) + theta[0] * theta[1]

    def network(theta):
        first, bias, second, offset = jnp.split(theta, [6, 9, 9 + 3 * outputs])
        hidden = jnp.tanh(INPUTS @ first.reshape(3, 2).T + bias)
        return (hidden @ second.reshape(outputs, 3).T + offset).ravel()

    if kind == "formula":
        return jaxtd.Formula(formula, 3), formula
    model = eqx.nn.MLP(2, outputs, 3, 1, jnp.tanh, key=jax.random.key(0))
    return jaxtd.Network(model, INPUTS, actions=ACTIONS if control else None), network


def rule(name, kind="linear", off_policy=True, episodic=False, **options):
    options = {"weight_decay": DECAY} | options
    if name in PREDICTION:
        return RULES[name](process(off_policy, episodic), value(kind)[0], **options)
    behaviour = BEHAVIOUR if off_policy else POLICY
    return RULES[name](mdp(episodic), value(kind, True)[0], behaviour=behaviour, **options)


def point(size):
    """θ, and a second vector for the rules that have one."""
    return np.random.default_rng(2).normal(size=(2, size))


@functools.cache
def derivatives(kind, control=False):
    """θ ↦ V, ∇V and ∇²V."""
    function = value(kind, control)[1]
    gradient = jax.jacfwd(function)
    each = jax.jit(lambda theta: (function(theta), gradient(theta), jax.jacfwd(gradient)(theta)))
    return lambda theta: [np.asarray(x) for x in each(theta)]


def visits(policy, episodic):
    """Each state's share of the steps. An episode restarts from any state but the last."""
    chain, live = np.einsum("sa,sat->st", policy, TRANSITIONS), N - episodic
    chain = chain[:live, :live] + chain[:live, live:].sum(axis=1, keepdims=True) / live
    return np.pad(np.linalg.matrix_power(chain, 200)[0], (0, N - live))


def tables(control=False, off_policy=True, episodic=False):
    """d, r and γP, over states or pairs."""
    acting, live = BEHAVIOUR if off_policy else POLICY, np.arange(N) < N - episodic
    weights = visits(acting, episodic)
    rewards = (TRANSITIONS * REWARDS).sum(axis=-1) * live[:, None]
    onward = DISCOUNT * TRANSITIONS * live * live[:, None, None]
    if control:
        return (weights[:, None] * acting).ravel(), rewards.ravel(), onward.reshape(-1, N)
    return weights, (POLICY * rewards).sum(axis=1), np.einsum("sa,sat->st", POLICY, onward)


def next_values(name, values):
    if name in PREDICTION:
        return values
    rows = values.reshape(-1, ACTIONS)
    if name in ("q", "dqn"):
        return rows.max(axis=1)
    policy = POLICY if name == "sarsa" else np.exp(rows) / np.exp(rows).sum(axis=1, keepdims=True)
    return (policy * rows).sum(axis=1)


def field(name, at, table, theta, further):
    """The derivative of the whole state. `at` gives V's derivatives, and `table` d, r and γP."""
    (values, jacobian, hessians), (d, rewards, onward) = at(theta), table
    later = at(further)[0] if name in ("target", "dqn") else values
    delta, decay = rewards + onward @ next_values(name, later) - values, DECAY * theta
    if name == "residual":
        return (jacobian - onward @ jacobian).T @ (d * delta) - decay
    if name == "emphatic":
        return jacobian.T @ (np.linalg.solve(np.eye(len(d)) - onward.T, d) * delta) - decay
    plain = jacobian.T @ (d * delta) - decay
    if name in ("target", "dqn"):
        return np.r_[plain, RATE * (theta - further)]
    if name not in ("gtd2", "tdrc"):
        return plain
    u = jacobian @ further
    c, fit = (d * (delta - u)) @ (hessians @ further), jacobian.T @ (d * (delta - u))
    if name == "gtd2":
        return np.r_[(jacobian - onward @ jacobian).T @ (d * u) - c - decay, RATIO * fit]
    correction = (onward @ jacobian).T @ (d * u)
    return np.r_[plain - correction - c, RATIO * (fit - REGULARIZATION * further)]


def reference(name, kind="linear", off_policy=True, episodic=False):
    """state ↦ its derivative, for the rule that `rule` makes from these arguments."""
    control = name in CONTROL
    at, table = derivatives(kind, control), tables(control, off_policy, episodic)
    m = value(kind, control)[0].size
    return lambda state: field(name, at, table, state[:m], state[m:])


def state_of(rule):
    return point(rule.value.size).ravel()[: rule.size]


def whole_field(rule, state):
    theta, further = rule.split(state)
    velocity = rule.field(theta, further)
    return velocity if further is None else np.r_[velocity, rule.auxiliary_field(theta, further)]


def states(run):
    return np.concatenate([x for x in (run.theta, run.auxiliary) if x is not None], axis=-1)


BAIRD = jaxtd.problems.baird()


def on_baird(kind, **options):
    return kind(BAIRD.process.chain, BAIRD.td.value, weights=np.ones(7), **options)
