"""Small chains that each stand for a kind of fault, with their exact answers."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from jaxtd import MRP

# name: transitions, rewards, discount, terminal, stationary, true values
CHAINS = {
    "nearly-decomposable": (
        [
            [0.699999999999999, 0.3, 1e-15, 0.0],
            [0.6, 0.4, 0.0, 0.0],
            [0.0, 3e-15, 0.799999999999997, 0.2],
            [0.0, 0.0, 0.65, 0.35],
        ],
        [1, 0, -1, 2],
        0.9,
        None,
        [0.516556291390728, 0.2582781456953649, 0.172185430463576, 0.05298013245033108],
        [7.0329670329669645, 5.934065934065877, -3.757225433525804, -0.2890173410402855],
    ),
    "reducible": (
        [[0.2, 0.8, 0.0, 0.0], [0.5, 0.5, 0.0, 0.0], [0.0, 0.0, 0.9, 0.1], [0.0, 0.0, 0.3, 0.7]],
        [1, 2, 0, -1],
        0.9,
        None,
        None,
        [15.669291338582678, 16.456692913385826, -1.9565217391304348, -4.130434782608695],
    ),
    "transient": (
        [[0.5, 0.25, 0.25, 0.0], [0.0, 0.1, 0.6, 0.3], [0.0, 0.0, 0.3, 0.7], [0.0, 0.0, 0.4, 0.6]],
        [5, -1, 0, 1],
        0.9,
        None,
        [0.0, 0.0, 0.36363636363636365, 0.6363636363636364],
        [13.22182404751212, 4.317975602379272, 5.779816513761468, 6.697247706422019],
    ),
    "periodic": (
        [[0.0, 1.0, 0.0], [0.3, 0.0, 0.7], [0.0, 1.0, 0.0]],
        [1, 0, 2],
        0.9,
        None,
        [0.15, 0.5, 0.35],
        [8.24736842105263, 8.052631578947368, 9.24736842105263],
    ),
    "tiny-mass": (
        [
            [0.999999, 1e-06, 0.0, 0.0, 0.0, 0.0],
            [0.5, 0.499999, 1e-06, 0.0, 0.0, 0.0],
            [0.0, 0.5, 0.499999, 1e-06, 0.0, 0.0],
            [0.0, 0.0, 0.5, 0.499999, 1e-06, 0.0],
            [0.0, 0.0, 0.0, 0.5, 0.499999, 1e-06],
            [0.0, 0.0, 0.0, 0.0, 0.5, 0.5],
        ],
        [0, 0, 0, 0, 0, 1],
        0.9,
        None,
        [0.999998, 1.999996e-06, 3.999992e-12, 7.999984e-18, 1.5999968e-23, 3.1999936e-29],
        [
            1.17326974637945e-28,
            1.303644784230186e-23,
            7.96667249881166e-18,
            4.8685235310557036e-12,
            2.9752097097213225e-06,
            1.818184252444308,
        ],
    ),
    "row-sum-last-bit": (
        [[0.1, 0.2, 0.7], [0.7, 0.2, 0.1], [0.3, 0.6, 0.1]],
        [1, 0, -1],
        0.9,
        None,
        [0.358695652173913, 0.32608695652173914, 0.31521739130434784],
        [0.9501845018450185, 0.6849630996309963, -0.41051660516605165],
    ),
    "float32-rare-state": (
        [[0.499999999, 0.5, 1e-09], [0.25, 0.75, 0.0], [1.0, 0.0, 0.0]],
        [0, 0, 0],
        0.9,
        None,
        [0.3333333332222222, 0.6666666664444444, 3.3333333322222223e-10],
        [0, 0, 0],
    ),
    "float32-impossible-state": (
        [
            [0.21, 0.19, 0.15, 0.13, 0.16, 0.16, 0.0],
            [0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0],
            [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0],
            [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0],
            [0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0],
            [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0],
            [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        ],
        [0, 0, 0, 0, 0, 0, 0],
        0.9,
        None,
        [
            0.2375296912114014,
            0.04513064133016627,
            0.08076009501187649,
            0.11163895486935867,
            0.1496437054631829,
            0.1876484560570071,
            0.1876484560570071,
        ],
        [0, 0, 0, 0, 0, 0, 0],
    ),
    "terminal": (
        [[0.5, 0.5, 0.0], [0.25, 0.0, 0.75], [0.0, 0.0, 1.0]],
        [-1, -1, -1],
        1,
        [2],
        None,
        [-4.0, -2.0, 0.0],
    ),
    "stop-gradient": (
        [[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]],
        [1, 0, -2],
        0.9,
        None,
        [0.2876712328767123, 0.3287671232876712, 0.3835616438356164],
        [-3.1847133757961785, -5.015923566878981, -5.812101910828026],
    ),
    "tf32": (
        [[0.1, 0.9, 0.0], [0.0, 0.3, 0.7], [0.6, 0.0, 0.4]],
        [1, 2, 3],
        0.999,
        None,
        [0.2641509433962264, 0.33962264150943394, 0.39622641509433965],
        [2131.074787529945, 2132.3327953016387, 2132.522031388156],
    ),
    "one-member-diverges": (
        [[0.5, 0.0, 0.5], [0.5, 0.5, 0.0], [0.0, 0.5, 0.5]],
        [0, 0, 0],
        0.9,
        None,
        [0.3333333333333333, 0.3333333333333333, 0.3333333333333333],
        [0.0, 0.0, 0.0],
    ),
}


def build(name):
    return MRP(*CHAINS[name][:4])


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix, scipy.sparse.coo_array])
@pytest.mark.parametrize("name", CHAINS)
def test_every_entry_is_right_relatively(name, form):
    transitions, rewards, discount, terminal, stationary, values = CHAINS[name]
    mrp = MRP(form(np.array(transitions)), rewards, discount, terminal)
    assert_allclose(mrp.true_values, values, rtol=1e-12)
    if stationary:
        assert_allclose(mrp.stationary, stationary, rtol=1e-12)


@pytest.mark.parametrize("asked", ["stationary", "matrix", "irreversibility", "period"])
def test_several_closed_classes_are_named(asked):
    mrp = build("reducible")
    assert mrp.closed_classes == [[0, 1], [2, 3]]
    assert "2 closed classes" in repr(mrp)
    with pytest.raises(ValueError, match=r"not unique.*2 closed classes, \[0, 1\] and \[2, 3\]"):
        getattr(mrp, asked)


def test_transient_states_and_period():
    assert build("transient").transient_states == [0, 1]
    assert build("transient").period == 1
    assert build("periodic").period == 2
    assert build("terminal").transient_states == []


def test_a_printed_table_is_refused_until_rescaled():
    table = np.array([[0.333, 0.333, 0.333], [0.167, 0.667, 0.167], [0.25, 0.25, 0.5]])
    with pytest.raises(ValueError, match=r"row 0 sums to 0\.999,.*rescale"):
        MRP(table, [1, 2, 3], 0.999)
    mrp = MRP(table / table.sum(axis=1)[:, None], [1, 2, 3], 0.999)
    values = [2075.8223038287397, 2076.74571130249, 2078.1295939640854]
    assert_allclose(mrp.true_values, values, rtol=1e-12)


def test_a_transposed_matrix_is_recognised():
    table = np.array([[0.9, 0.2, 0.4], [0.1, 0.5, 0.4], [0.0, 0.3, 0.2]])
    with pytest.raises(ValueError, match="columns do: transpose"):
        MRP(table, np.ones(3), 0.9)
    assert_allclose(MRP(table.T, np.ones(3), 0.9).stationary, np.array([28, 8, 3]) / 39)


def test_discount_one_names_the_states_that_never_end():
    with pytest.raises(ValueError, match=r"discount 1.*states \[1\] cannot reach a terminal"):
        MRP([[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], [1, 1, 0], 1, terminal=[2])
