"""What holds for the default network whatever its weights, and the approximations around it."""

import functools
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtd
from jaxtd.transforms.neural import invariance
from jaxtd.transforms.neural.initial import initial_model
from jaxtd.transforms.neural.landmarks import Interpolation, Landmarks
from jaxtd.transforms.neural.sensitivity import ByKernel, ByMatrices
from jaxtd.transforms.neural.settings import schedule_for
from jaxtd.transforms.neural.symmetry import neuron_layers
from jaxtd.transforms.starts import split_region
from tests import problems

KEY = jax.random.key(0)
SMALL = jaxtd.LearningSettings(context_width=8, neuron_width=8, directions=4)


def near(theta, count=64):
    return theta + 0.1 * np.random.default_rng(0).normal(size=(count, len(theta)))


def random_model(td, theta):
    """The default network with random weights, less those that tell a layer's neurons apart."""
    random, points = np.random.default_rng(0), near(theta)
    starts = split_region(td, jaxtd.Trajectories(points, 1), random)
    schedule = schedule_for(td, starts, "trajectories", 1, SMALL)
    interpolation = Interpolation.fitted(td, points, random)
    model = initial_model(td, interpolation, points, points - theta, schedule, random)
    weights = jax.tree.map(lambda x: 0.3 * random.normal(size=x.shape), model.weights)
    model = eqx.tree_at(lambda x: x.weights, model, weights)

    def by_index(x):
        return x.weights.neurons.embedding, x.scales.directions, x.scales.observations[0].matrix

    return eqx.tree_at(by_index, model, replace_fn=np.zeros_like)


@jax.jit
def shift(model, theta):
    return model(theta)


def normalised(params, x):
    first, bias, scale, second, last = params
    hidden = first @ x + bias
    hidden = jnp.tanh(scale * (hidden - hidden.mean()) / jnp.sqrt(hidden.var() + 1e-3))
    return last @ jnp.tanh(hidden @ second)


def skipping(params, x):
    first, bias, scale, second, last = params
    hidden = jax.nn.relu(scale * (first @ x) + bias)
    return last @ (hidden + jnp.tanh(hidden @ second))


@pytest.mark.slow
@pytest.mark.parametrize(("apply", "later"), [(normalised, 1), (skipping, 0)])
def test_the_layers_of_any_function_are_found_though_all_sides_are_equally_long(apply, later):
    shapes, random = [(4, 4), (4,), (4,), (4, 4), (4,)], np.random.default_rng(0)
    params = [random.normal(size=shape) for shape in shapes]
    value = jaxtd.Network.from_function(apply, params, random.normal(size=(8, 4)))
    td = jaxtd.TD(problems.linear().process, value)
    blocks = neuron_layers(td.gradient, shapes, np.asarray(value.flatten(params)), random)
    layers = [(0, None), (0, None), (0, None), (0, later), (later, None)]
    assert [block[2:] for block in blocks] == layers


@pytest.fixture(scope="module")
def deep():
    """A network that represents V* at θ, that θ, and a random T."""
    td, theta = problems.network(states=5, width=4, depth=2)
    matrix = td.symmetric.matrix() + float(td.h) * td.rotation.matrix()
    td = jaxtd.TD(jaxtd.RawProcess(matrix, td.value(theta)), td.value)
    return td, theta, random_model(td, theta)


def swapped(theta):
    first, second = [2, 0, 3, 1], [1, 3, 0, 2]
    w1, b1, w2, b2, w3, b3 = np.split(np.asarray(theta), [16, 20, 36, 40, 44])
    w1, w2 = w1.reshape(4, 4), w2.reshape(4, 4)
    parts = w1[first], b1[first], w2[second][:, first], b2[second], w3[second], b3
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.slow
def test_swapping_neurons_swaps_their_parts_of_t(deep):
    _, theta, model = deep
    point, T = near(theta)[0], functools.partial(shift, model)
    assert np.abs(T(point)).min() > 1e-6
    np.testing.assert_allclose(T(swapped(point)), swapped(T(point)), atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("few_states", [32, 0])
def test_the_last_layer_keeps_true_values_and_changes_nothing_far_from_them(
    deep, few_states, monkeypatch
):
    td, theta, model = deep
    monkeypatch.setattr(invariance, "_FEW_STATES", few_states)
    size = 0.01 * model.scales.size / np.linalg.norm(shift(model, theta))
    model, points = eqx.tree_at(lambda x: x.scales.size, model, size), near(theta)
    kept = invariance.keeping_equilibria(td, model, points[:, None], arrives=False)
    assert td.energy(theta + shift(model, theta)) > 1e-9
    assert td.energy(theta + shift(kept, theta)) < 1e-10 * td.energy(theta + shift(model, theta))
    assert (np.linalg.norm(shift(kept, theta)) > 1e-3) == bool(few_states)
    np.testing.assert_allclose(shift(kept, points[0]), shift(model, points[0]), atol=1e-6)


@pytest.mark.slow
def test_with_fewer_parameters_than_states_the_last_layer_keeps_the_fixed_point():
    class Constant:
        scales = types.SimpleNamespace(size=0.1)

        def __call__(self, theta):
            return np.array([0.1, -0.2])

    features, fixed = np.random.default_rng(0).normal(size=(5, 2)), np.array([1.0, 2.0])
    td = jaxtd.TD(jaxtd.RawProcess(np.eye(5), features @ fixed), jaxtd.Linear(features))
    kept = invariance.Corrected(Constant(), Landmarks.of(td, np.arange(5)), np.eye(5), 0.03)
    near_it, far = jax.jit(jax.vmap(lambda x: kept(x)))(fixed + np.array([[1e-9], [10.0]]))
    np.testing.assert_allclose(near_it, 0, atol=1e-8)
    np.testing.assert_allclose(far, [0.1, -0.2], atol=1e-8)


@pytest.mark.slow
def test_t_is_continuous_where_a_relu_switches():
    td, theta = problems.network(states=5, width=4, depth=2, activation=jax.nn.relu)
    T, point = functools.partial(shift, random_model(td, theta)), theta.copy()
    point[16] = -theta[:4] @ np.asarray(td.value.features[0])  # the first neuron's bias
    sides = [point + step * np.eye(len(theta))[16] for step in (-1e-9, 1e-9)]
    assert np.abs(np.subtract(*td.value.jacobian(np.array(sides)))).max() > 1e-3
    np.testing.assert_allclose(*map(T, sides), atol=1e-6)


@pytest.mark.slow
def test_landmarks_of_action_values_give_their_rows_of_the_jacobian():
    random = np.random.default_rng(0)
    mdp = jaxtd.MDP(random.dirichlet(np.ones(3), (3, 2)), random.normal(size=(3, 2)), 0.9)
    model = eqx.nn.MLP(2, 2, 4, 1, jnp.tanh, key=KEY)
    q = jaxtd.Network(model, random.normal(size=(3, 2)), actions=2)
    td = jaxtd.ExpectedSARSA(mdp, q, np.full((3, 2), 0.5)).gradient_system()
    theta, pairs = np.asarray(q.flatten(model)), np.array([5, 0, 2])
    values, jacobian = jax.jit(Landmarks.linearised)(Landmarks.of(td, pairs), theta)
    rows = np.asarray(td.value.jacobian(theta))[pairs]
    np.testing.assert_allclose(values, np.asarray(td.value(theta))[pairs])
    np.testing.assert_allclose(jacobian.kernel(np.arange(3)), rows @ rows.T)
    assert np.isfinite(shift(random_model(td, theta), theta)).all()


@pytest.mark.slow
def test_a_few_landmarks_give_the_field_of_a_large_chain():
    td, theta = problems.network(states=300, inputs=1, width=4)
    interpolation = Interpolation.fitted(td, near(theta), np.random.default_rng(0))
    few = interpolation.projected(td, 16)
    assert few.value.state_count == 16
    np.testing.assert_allclose(few.field(theta), td.field(theta), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("by_kernel", "decay"), [(True, 0), (True, 0.05), (False, 0)])
def test_the_cheap_sensitivity_converges_to_the_true_one_at_second_order(by_kernel, decay):
    td, theta = problems.network(1, states=6, inputs=2, width=4)
    td, random = jaxtd.TD(td.process, td.value, weight_decay=decay), np.random.default_rng(0)
    change, form = random.normal(size=theta.size), ByMatrices(td.flow("gradient"))
    if by_kernel:
        form = ByKernel.of(td, Interpolation.fitted(td, near(theta), random), 6)

    def error(count):
        ts = np.r_[0, np.geomspace(0.003, 10, count)]
        pair = np.asarray(jaxtd.simulate(td, [theta, theta + 1e-5 * change], ts, "gradient").theta)
        true = (pair[1, -1] - pair[0, -1]) / 1e-5
        return np.linalg.norm(_moved(form, pair[0], ts, change)[-1] - true) / np.linalg.norm(true)

    assert error(62) < error(31) / 3 < 0.03


@jax.jit
def _moved(form, path, ts, change):
    return form.moved(form.stored(path, ts), change)


@pytest.mark.parametrize(
    "wrong",
    [{"depth": 0}, {"neuron_width": 3}, {"theta_weight": -1}, {"reuse": 0}, {"steps": 2.5}],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        jaxtd.LearningSettings(**wrong)
