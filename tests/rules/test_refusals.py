"""A combination that has no meaning is refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtd
from tests.rules import cases
from tests.rules.cases import BAIRD, BEHAVIOUR, POLICY, N, rule

KEY, START = jax.random.key(0), np.zeros(3)
MDP, CHAIN, TABLE, PAIRS = cases.mdp(), cases.process(False), jaxtd.Tabular(N), jaxtd.Tabular(2 * N)
LOG = jaxtd.Transitions([0, 1], [0.0, 1.0], [1, 2])
RAW, SYSTEM = jaxtd.RawProcess(np.eye(N), np.zeros(N)), (lambda x: x @ x, lambda x: x, 3)


def sample(rule, **options):
    return jaxtd.sample(rule, np.zeros(rule.parameter_count), 2, 0.1, key=KEY, **options)


def target(**options):
    return rule("target", rate=None, **options)


REFUSALS = {
    "give rate, polyak or period": target,
    "rate and period each say": lambda: rule("target", period=3),
    "polyak is 1.5": lambda: target(polyak=1.5),
    "period must be a whole number": lambda: target(period=2.5),
    "period must be at least 1": lambda: target(period=0),
    "rate is -1": lambda: rule("target", rate=-1),
    "ratio is 0, but must be above": lambda: rule("gtd2", ratio=0),
    "regularization is NaN": lambda: rule("tdrc", regularization=np.nan),
    "weight_decay must be one number": lambda: rule("td", weight_decay=[1, 2]),
    "period counts in updates": lambda: jaxtd.simulate(target(period=3), START, [1]),
    "polyak counts in updates": lambda: jaxtd.equilibria(target(polyak=0.1), [START]),
    "an optimiser has no step size": lambda: jaxtd.mean_path(
        rule("dqn"), START, 2, optimizer=optax.sgd(0.1)
    ),
    "no state besides θ": lambda: jaxtd.simulate(rule("residual"), START, [1], auxiliary=START),
    r"auxiliary has shape \(2,\)": lambda: rule("gtd2").field(START, [0, 0]),
    "the same rule": lambda: jaxtd.simulate([rule("gtd2"), rule("tdrc")], START, [1]),
    "all or none of them further state": lambda: jaxtd.mean_path(
        [rule("td"), rule("tdrc")], START, 2, 0.1
    ),
    "GTD2 needs a chain's transitions": lambda: jaxtd.GTD2(RAW, TABLE),
    "gives only the matrix A. Use energy": lambda: jaxtd.TD(RAW, TABLE).value_error(np.zeros(N)),
    "EmphaticTD is a one-step rule": lambda: jaxtd.EmphaticTD(jaxtd.Algorithm(CHAIN, 3), TABLE),
    r"pass mdp.under\(policy\)": lambda: jaxtd.TDC(MDP, TABLE),
    "Use QLearning or ExpectedSARSA": lambda: jaxtd.TD(CHAIN, jaxtd.Linear(np.ones((N, 2, 3)))),
    "mdp must be an MDP": lambda: jaxtd.QLearning(CHAIN, PAIRS, behaviour=BEHAVIOUR),
    "QLearning needs to know how often": lambda: jaxtd.QLearning(MDP, PAIRS),
    "ExpectedSARSA needs to know": lambda: jaxtd.ExpectedSARSA(MDP, PAIRS, jax.nn.softmax),
    "one for each pair": lambda: jaxtd.ExpectedSARSA(MDP, TABLE, POLICY),
    "one for each state and action": lambda: jaxtd.QLearning(MDP, PAIRS, weights=np.ones(N)),
    "probabilities that sum to 1": lambda: rule("softmax", policy=jnp.exp),
    "two independent successors": lambda: sample(rule("residual", off_policy=False), log=LOG),
    "each transition's action": lambda: sample(rule("q"), log=LOG),
    "holds no importance ratios": lambda: sample(rule("tdrc"), log=LOG),
    "replayed in batches": lambda: sample(rule("emphatic", off_policy=False), log=LOG, batch=2),
    "have emphasis but no weight": lambda: sample(rule("emphatic", weights=np.arange(N))),
    "does not keep visiting": lambda: sample(cases.on_baird(jaxtd.TDC), sampling="markov"),
    "no transitions to sample": lambda: sample(jaxtd.PerturbedGradient(*SYSTEM)),
    "Subclass Rule instead": lambda: type("Own", (jaxtd.TD,), {"mean_signal": lambda *_: 0})(
        CHAIN, TABLE
    ),
    "has 8 parameters": lambda: BAIRD.td.bellman_error(START),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_meaningless_combination_is_refused(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSALS[message]()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("residual", "ResidualGradient .* no skew part"),
        ("emphatic", "EmphaticTD .* Transform that TD"),
        ("target", "TargetTD .* target network"),
        ("gtd2", "GTD2 .* saddle point"),
        ("tdrc", "TDC .* saddle point"),
        ("q", "QLearning .* the max"),
        ("softmax", "ExpectedSARSA .* policy changes"),
    ],
)
def test_a_rule_without_a_transformation_says_why(name, reason):
    own = rule(name)
    for call in (
        lambda: jaxtd.learn_transform(own, jaxtd.Box(-1, 1), key=KEY),
        lambda: jaxtd.compare(own, jnp.sin, START, [1]),
        lambda: jaxtd.simulate(own, START, [1], flow="gradient"),
        lambda: jaxtd.equilibria(own, [START], flow="gradient"),
    ):
        with pytest.raises(TypeError, match=reason):
            call()


def test_a_target_network_takes_expected_sarsas_transformation_away():
    with pytest.raises(TypeError, match="target network"):
        jaxtd.compare(rule("sarsa", rate=1), jnp.sin, START, [1])
