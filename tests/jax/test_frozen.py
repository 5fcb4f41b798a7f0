"""Users' functions and modules are seen as they are now, and jaxtd's go to `jax.jit`."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxtd
from jaxtd._jax.frozen import Frozen
from jaxtd.dynamics.images import transformed
from tests import problems
from tests.simulation.reference import compilations
from tests.values.models import FEATURES, chain, standardised

SETTINGS = {"h": 0.1}
THETA = np.array([-1.0, 3.0])


def shift(scale, theta):
    return SETTINGS["h"] * scale * (theta[::-1] - theta)


class Shift(eqx.Module):
    scale: jax.Array

    def __call__(self, theta):
        return shift(self.scale, theta)


def made_for(td, T):
    return jaxtd.Transform.made_for(td, T, jaxtd.Report("pde"))


USES = {
    "residual": lambda td, T: td.residual(T, THETA),
    "bracket": lambda td, T: jaxtd.bracket(td.gradient, T, THETA),
    "image": lambda _, T: transformed(T, THETA),
    "formula": lambda _, T: jaxtd.Formula(T, 2)(THETA),
    "transform": lambda td, T: made_for(td, T)(THETA),
    "compare": lambda td, T: jaxtd.compare(td, T, THETA, [0, 1.0], remainder=False).transformed,
}


@pytest.mark.slow
@pytest.mark.parametrize("use", USES)
def test_a_module_sees_a_variable_that_has_changed(use, monkeypatch):
    td = jaxtd.TD(problems.example().process, jaxtd.Tabular(2))
    for kind in (Shift,) if use == "compare" else (Shift, lambda scale: Partial(shift, scale)):
        monkeypatch.setitem(SETTINGS, "h", 0.1)
        T, expected = kind(np.ones(())), USES[use](td, kind(np.array(3.0)))
        monkeypatch.setitem(SETTINGS, "h", 0.3)
        assert_allclose(USES[use](td, T), expected, rtol=1e-12)


@pytest.mark.slow
def test_new_arrays_in_a_module_compile_nothing_and_have_derivatives():
    td = problems.example()
    td.residual(Shift(np.array(2.0)), THETA)
    with compilations() as found:
        assert_allclose(td.residual(Shift(np.array(1.0)), THETA), 0, atol=1e-12)
    assert not found
    assert_allclose(jax.jacfwd(lambda x: td.residual(Shift(x), THETA))(1.0), td.skew(THETA))


def test_a_formula_keeps_the_variables_that_its_module_read(monkeypatch):
    value = jaxtd.Formula(Shift(np.array(7.0)), 2)
    monkeypatch.setitem(SETTINGS, "h", 0.5)
    assert_allclose(value(THETA), [2.8, -2.8])


@pytest.mark.slow
def test_flows_values_and_methods_go_to_jit_shard_map_and_pickle():
    td = jaxtd.TD(chain(), jaxtd.Network(standardised(), FEATURES))
    theta = np.array([0.1, 0.2, 0.3, 0.4])
    for function in (td.flow(), td.field, pickle.loads(pickle.dumps(td)).field):
        assert_allclose(jax.jit(function)(theta), td.field(theta), rtol=1e-12)
    assert_allclose(jax.jit(td.value)(theta), td.value(theta), rtol=1e-12)
    assert_allclose(jax.jit(made_for(td, jnp.sin))(theta), np.sin(theta), rtol=1e-12)
    mesh, rows = jax.make_mesh((1,), ("a",), (AxisType.Auto,)), PartitionSpec("a")
    spread = jax.jit(jax.shard_map(td.field, mesh=mesh, in_specs=rows, out_specs=rows))
    assert_allclose(spread(theta[None])[0], td.field(theta), rtol=1e-12)


def lifted(function):
    return Frozen.lifted(function, np.float64(0))


def test_lifted_functions_of_one_form_differ_only_in_their_leaves():
    def of(rate, table):
        return lifted(lambda x: rate * x + table.sum() + jnp.sum(table * x))

    first, second = of(2.0, np.ones(3)), of(5.0, np.arange(3.0))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    call = jax.jit(lambda function: function(1.0))
    assert (call(first), call(second)) == (8, 11)
    assert jax.tree.structure(lifted(lambda x: 2 * x)) != jax.tree.structure(
        lifted(lambda x: 2 + x)
    )


def test_lifted_functions_keep_their_own_derivatives():
    def of(slope):
        function = jax.custom_jvp(lambda x: x)
        function.defjvps(lambda tangent, *_: slope * tangent)
        return lifted(function)

    derivative = jax.jit(lambda function: jax.grad(function)(1.0))
    assert (derivative(of(2.0)), derivative(of(3.0))) == (2, 3)
