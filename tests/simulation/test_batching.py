"""Lists of problems, summaries, blocks and how often they compile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd import simulate
from jaxtd._jax.tracing import is_tracing
from jaxtd.simulation import blocks
from tests import problems
from tests.simulation.reference import STARTS, TIMES, compilations, error, network_solution


@pytest.mark.slow
def test_new_numbers_do_not_compile():
    simulate(problems.example(), STARTS, TIMES)
    other = problems.example(0.3)
    with compilations() as seen:
        simulate(other, STARTS + 0.1, TIMES / 2, rtol=1e-5, atol=1e-6, max_steps=999)
        simulate(other.with_h(0.2), STARTS, TIMES, flow="gradient", method="explicit")
    assert not seen


@pytest.mark.slow
def test_a_list_of_h_compiles_once_and_adds_a_first_axis():
    td, ts = problems.example(), TIMES / 10
    alone = [simulate(td.with_h(h), STARTS, ts).theta for h in (0, 0.1, 0.5)]
    with compilations() as seen:
        together = simulate([td.with_h(h) for h in (0, 0.1, 0.5)], STARTS, ts)
        own = simulate([td.with_h(h) for h in (0.5, 0, 0.1)], [STARTS, STARTS[::-1], STARTS], ts)
    assert len(seen) == 1
    assert together.outcome.shape == (3, 4)
    assert_allclose(together.theta, alone, atol=1e-12)
    assert_allclose(own.theta[1], alone[0][::-1], atol=1e-12)


@pytest.mark.slow
def test_sparse_chains_with_different_patterns_and_rewards_share_a_call():
    (td, theta), ts = problems.network(states=520, width=2), TIMES / 10
    tds = [td, jaxtd.TD(jaxtd.garnet(520, 4, key=jax.random.key(1)), td.value)]
    assert tds[0].symmetric.entries.size != tds[1].symmetric.entries.size
    truth = [[network_solution(td, theta, ts)] for td in tds]
    assert error(simulate(tds, theta, ts).theta, np.array(truth)) < 1e-7


def test_problems_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        simulate([problems.linear(states=8), problems.linear(states=9)], np.ones(3), TIMES)


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.slow
def test_a_summary_is_kept_for_each_start_of_many_blocks(cores, monkeypatch):
    monkeypatch.setattr(blocks, "cores", lambda: cores)
    td, starts = problems.example(), np.random.default_rng(0).uniform(-1, 1, (700, 2))
    whole = np.asarray(simulate(td, starts, TIMES).theta)
    assert_allclose(whole[-4:], simulate(td, starts[-4:], TIMES).theta, atol=1e-11)
    run = simulate(td, starts, TIMES, summary=ends_and_peak)
    assert run.theta is None
    assert_array_equal(run.summary["end"], whole[:, -1])
    assert_array_equal(run.summary["peak"], whole.max(axis=(1, 2)))


def ends_and_peak(theta):
    return {"end": theta[-1], "peak": jnp.max(theta)}


def test_a_flows_formulas_stay_pytrees_though_its_bookkeeping_is_plain():
    td = problems.example()
    assert len(jax.tree.leaves(td.gradient_at)) == len(jax.tree.leaves(td)) > 1
    assert jax.tree.leaves(td.split) == [td.split]


def test_no_starts_give_an_empty_run():
    run = simulate(problems.example(), np.empty((0, 2)), TIMES)
    assert run.theta.shape == (0, 11, 2)
    assert "0 starts" in repr(run)


def test_a_traced_batch_that_does_not_fill_its_width_keeps_its_order():
    @jax.jit
    def doubled():
        layout = blocks.Layout.of(is_tracing(()), 7, 4, 8)
        return layout.run(
            lambda block: layout.apply(jnp.multiply, 2, block), np.arange(7), "", False
        )

    assert_array_equal(doubled(), 2 * np.arange(7))


@pytest.mark.slow
def test_a_list_of_traces_may_include_0_on_a_sparse_chain():
    chain = jaxtd.garnet(600, 3, key=jax.random.key(0))
    value = jaxtd.Linear(np.random.default_rng(0).normal(size=(600, 3)))
    problems = [jaxtd.TD(chain, value, trace=trace) for trace in (0, 0.5)]
    together = simulate(problems, np.ones(3), [0, 1]).theta
    for td, theta in zip(problems, together, strict=True):
        assert_allclose(theta, simulate(td, np.ones(3), [0, 1]).theta)
