"""Each way to make T, what a T can do, and each calculator."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import workloads

import jaxtd

from . import Case, scaled

BOX = jaxtd.Box([-1.5, -1], [1.5, 3.5])


def linear(states, seed):
    """Features of norm at most 1, as the lecture asks."""
    features = np.random.default_rng(seed).normal(size=(states, 8))
    features /= np.linalg.norm(features, axis=1).max()
    return jaxtd.TD(jaxtd.garnet(states, 4, key=jax.random.key(seed)), jaxtd.Linear(features))


def of_linear(function, *arguments, **options):
    return lambda states, seed: partial(function, linear(states, seed), *arguments, **options)


def example(seed):
    return jaxtd.problems.example_4_1(h=seed / 5000)


def polynomial(_, seed):
    return partial(jaxtd.learn_transform, example(seed).td, BOX, key=jax.random.key(seed))


def learned(objective, count, seed, effort=0.05):
    td, starts = workloads.local(seed, count)
    region, key = jaxtd.Trajectories(starts, 300), jax.random.key(seed)
    return partial(jaxtd.learn_transform, td, region, key=key, objective=objective, effort=effort)


def using(method):
    def case(count, seed):
        T = learned(None, 64, seed, effort=0.002)()
        return partial(getattr(T, method), workloads.local(seed, count)[1])

    return case


def stored(_, seed):
    T, td = learned(None, 64, seed, effort=0.002)(), workloads.local(seed, 1)[0]
    return lambda: (T.save("T.npz"), jaxtd.load_transform("T.npz", td))


def at_points(function, *arguments):
    return lambda count, seed: partial(function, *workloads.local(seed, count), *arguments)


def around_a_network(function):
    def case(states, seed):
        td, theta, key = workloads.network_problem(seed, states, workloads.mlp(2, 2, 1), 2)
        return partial(function, td, jaxtd.nearby_starts(theta, 16, key=key))

    return case


def linear_bound(states, seed):
    return partial(jaxtd.linear_bound, linear(states, seed).with_h(1e-9), 1.0)


def nonlinear_bound(_, seed):
    td, _, T = example(seed)
    return partial(jaxtd.nonlinear_bound, td, T, [0, 0], 0.01)


def sampling_gap(runs, seed):
    arguments = linear(32, seed), np.ones(8), 10, [0.1, 0.01]
    return partial(jaxtd.sampling_gap, *arguments, key=jax.random.key(seed), runs=runs)


A, B = np.random.default_rng(0).normal(size=(1, 6)), np.random.default_rng(1).normal(size=(2, 1, 6))
OPERATOR = (lambda x: A + x[0] ** 2, lambda x: B * jnp.cos(x[1]), lambda x: x[:1])


def right_inverse(count, seed):
    points = np.random.default_rng(seed).uniform(size=(count, 2))
    return partial(jaxtd.right_inverse, *OPERATOR, points)


CASES = (
    {"learn_transform, polynomial": Case(polynomial)}
    | scaled(
        "starts",
        32,
        1024,
        {
            f"learn_transform, {objective}, effort 0.05": partial(learned, objective)
            for objective in ("trajectories", "pde", "residual")
        },
    )
    | scaled("points", 1, 1024, {"T(θ)": using("__call__"), "T.inverse": using("inverse")})
    | {"T.save and load_transform": Case(stored)}
    | scaled(
        "states",
        16,
        200,
        {
            "affine_transform": of_linear(jaxtd.affine_transform),
            "fixed_point": of_linear(jaxtd.fixed_point),
            "linear_convergence": of_linear(jaxtd.linear_convergence),
            "linear_bound": linear_bound,
            "h_limits": of_linear(jaxtd.h_limits, 1.0),
            "progress_bound": of_linear(jaxtd.progress_bound),
            "update_bound": of_linear(jaxtd.update_bound),
            "mean_path_rate": of_linear(jaxtd.mean_path_rate, np.ones(8)),
            "finite_time_bound": of_linear(jaxtd.finite_time_bound, np.ones(8), 10_000, "robust"),
            "reversibility_coefficient": of_linear(jaxtd.reversibility_coefficient),
        },
    )
    | scaled(
        "points",
        1,
        256,
        {
            "characteristic_transform": at_points(jaxtd.characteristic_transform, [0, 10, 100]),
            "tangent_kernel": at_points(jaxtd.tangent_kernel),
            "conditioning_test": at_points(jaxtd.conditioning_test),
            "homogeneous_bound": at_points(jaxtd.homogeneous_bound),
            "right_inverse": right_inverse,
        },
    )
    | scaled(
        "states",
        4,
        32,
        {
            "equilibria": around_a_network(jaxtd.equilibria),
            "diagnose": around_a_network(jaxtd.diagnose),
        },
    )
    | {"nonlinear_bound": Case(nonlinear_bound)}
    | scaled("runs", 4, 256, {"sampling_gap": sampling_gap})
)
