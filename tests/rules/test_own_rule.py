"""A rule or flow that a user writes."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from tests.rules import cases
from tests.rules.cases import DECAY

THETA, KEY = cases.point(3)[0], jax.random.key(0)


class Plain(jaxtd.Rule):
    """TD, through `expected`."""

    def mean_signal(self, values):
        def error(x):
            return x.reward + x.discount * values[x.next_state] - values[x.state]

        return self.weights * self.expected(error)

    def sampled_update(self, v, transition):
        return v.td_error(transition) * v.gradient(transition.state)


class Mixture(jaxtd.Rule):
    """Baird's mixture of TD and the residual gradient."""

    share: jax.Array
    successors: ClassVar[int] = 2

    def __init__(self, share):
        super().__init__(cases.process(), cases.value("linear")[0], weight_decay=DECAY)
        self.share = jnp.asarray(share, float)

    def mean_signal(self, values):
        errors = self.weights * self.td_errors(values)
        return errors - self.share * self.predecessors(errors)

    def sampled_update(self, v, transition):
        other = transition.second
        onward = self.share * other.ratio * other.discount * v.gradient(other.next_state)
        return v.td_error(transition) * (v.gradient(transition.state) - onward)


def own(kind=Plain, *setting, **members):
    kind = type("Own", (kind,), members) if members else kind
    return kind(cases.process(*setting), cases.value("linear")[0], weight_decay=DECAY)


def test_expected_averages_over_the_target_policys_transitions():
    for setting in cases.SETTINGS:
        expected = cases.reference("td", "linear", *setting)(THETA)
        assert_allclose(own(Plain, *setting).field(THETA), expected)


@pytest.mark.slow
def test_its_numbers_batch_in_mean_and_sampled_steps():
    rules = [Mixture(0), Mixture(1)]
    built_in = [cases.rule("td"), cases.rule("residual")]
    assert_allclose(
        jaxtd.mean_path(rules, THETA, 10, 0.1).theta,
        jaxtd.mean_path(built_in, THETA, 10, 0.1).theta,
    )
    sampled = [jaxtd.sample(x, THETA, 10, 0.1, key=KEY).theta for x in (rules[1], built_in[1])]
    assert_allclose(*sampled)
    with pytest.raises(ValueError, match="Mixture needs two independent successors"):
        jaxtd.sample(rules[0], THETA, 1, 0.1, log=jaxtd.Transitions([0], [0.0], [1]))


def test_a_class_is_taken_with_the_numbers_that_it_reads_now():
    factor = 1
    rule = own(mean_signal=lambda self, values: factor * Plain.mean_signal(self, values))
    before = np.asarray(rule.field(THETA)) + DECAY * THETA
    factor = 3
    assert_allclose(rule.field(THETA) + DECAY * THETA, 3 * before)


def test_a_mistake_in_a_rule_is_named():
    with pytest.raises(ValueError, match=r"Own.mean_signal returns shape \(\)"):
        own(mean_signal=lambda self, values: values.sum()).field(THETA)
    with pytest.raises(TypeError, match=r"Own.sampled_update must return .* v.gradient"):
        jaxtd.sample(own(sampled_update=lambda self, v, x: v.td_error(x)), THETA, 1, 0.1, key=KEY)
    with pytest.raises(TypeError, match=r"Plain has no transformation .* PerturbedGradient"):
        jaxtd.compare(own(), jnp.sin, THETA, [1])


class Oscillator(jaxtd.Flow):
    size, parameter_count = 2, 1

    def __call__(self, state):
        return jnp.array([state[1], -state[0]])


@pytest.mark.slow
def test_a_flows_further_state_starts_at_zero():
    run = jaxtd.simulate(Oscillator(), [1.0], [2.0])
    assert_allclose(cases.states(run)[0, 0], [np.cos(2), -np.sin(2)], rtol=1e-6)


def test_a_mistake_in_a_flow_is_named():
    class Sized(jaxtd.Flow):
        size: int

        def __call__(self, state):
            return state

    class Short(Sized):
        size: int = eqx.field(static=True)

        def __call__(self, state):
            return state[:1]

    with pytest.raises(TypeError, match=r"Sized.size .* eqx.field\(static=True\)"):
        Sized(2).field([0, 0])
    with pytest.raises(ValueError, match=r"Short must return a vector of its size, 2"):
        Short(2).field([0, 0])
    with pytest.raises(ValueError, match="further state must have θ's length"):
        type("Odd", (Oscillator,), {"size": 3})().field([0])
