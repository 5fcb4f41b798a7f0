"""Readers, processes and the dynamics at a point."""

from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pandas as pd
import scipy.io
import workloads
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import jaxtd

from . import scaled


def matrix_file(suffix, entries, seed):
    n = round(entries**0.5)
    table, path = pd.DataFrame(workloads.dense_chain(n, seed)), Path(f"chain-{seed}.{suffix}")
    table.index = table.columns = [f"s{i}" for i in range(n)]
    writers = {"csv": table.to_csv, "xlsx": table.to_excel, "npy": partial(np.save, arr=table)}
    writers[suffix](path)
    return path


def market_file(entries, seed):
    scipy.io.mmwrite(f"chain-{seed}.mtx", workloads.sparse_chain(entries // 4, seed))
    return Path(f"chain-{seed}.mtx")


def log_file(rows, seed):
    random, path = np.random.default_rng(seed), Path(f"log-{seed}.csv")
    states = np.char.add("s", (random.integers(0, 3, rows).cumsum() % 20).astype(str))
    table = {"state": states, "reward": random.normal(size=rows).round(3)}
    pd.DataFrame(table).to_csv(path, index=False)
    return path


def reading(write, read=jaxtd.read_matrix):
    return lambda size, seed: partial(read, write(size, seed))


def set_up(make, **algorithm):
    """Everything that TD needs of a chain: μ, V*, S, Ω and h."""

    def case(size, seed):
        build = make(size, seed)

        def call():
            chain = build()
            return jaxtd.TD(chain, jaxtd.Tabular(len(chain.true_values)), **algorithm)

        return call

    return case


def dense(entries, seed):
    matrix = workloads.dense_chain(round(entries**0.5), seed)
    return partial(jaxtd.MRP, matrix, matrix[0], 0.9)


def sparse(n, seed):
    return partial(jaxtd.MRP, workloads.sparse_chain(n, seed), np.cos(np.arange(n)), 0.9)


def garnet(n, seed):
    return partial(jaxtd.garnet, n, 4, key=jax.random.key(seed))


def ring(n, seed):
    return partial(jaxtd.ring, n, 0.5 + seed / 1000, 0.1)


def walk(n, seed):
    return partial(jaxtd.random_walk, n, payoffs=(0, seed))


def lake(n, seed):
    board = generate_random_map(round(n**0.5), 0.95, seed)
    return partial(jaxtd.from_gymnasium, gymnasium.make("FrozenLake-v1", desc=board))


def raw(entries, seed):
    matrix = workloads.dense_chain(round(entries**0.5), seed)
    return partial(jaxtd.RawProcess, np.eye(len(matrix)) - 0.9 * matrix, matrix[0])


def of_chain(function):
    return lambda entries, seed: partial(function, dense(entries, seed)())


def at_points(name, *transform):
    def case(count, seed):
        td, points = workloads.local(seed, count)
        return partial(getattr(td, name), *transform, points)

    return case


def fresh_starts(count, seed):
    td, _, key = workloads.network_problem(seed, 8, MODEL, 4)
    return partial(jaxtd.fresh_starts, td.value, MODEL, count, key=key)


MODEL = workloads.mlp(4, 16, 1)
CASES = (
    scaled(
        "entries",
        16,
        100_000,
        {
            "read_matrix, CSV": reading(partial(matrix_file, "csv")),
            "read_matrix, npy": reading(partial(matrix_file, "npy")),
            "read_matrix, Matrix Market": reading(market_file),
        },
    )
    | scaled("entries", 16, 10_000, {"read_matrix, xlsx": reading(partial(matrix_file, "xlsx"))})
    | scaled(
        "rows",
        1000,
        100_000,
        {"read_log": reading(log_file, partial(jaxtd.read_log, reward="reward"))},
    )
    | scaled(
        "entries",
        16,
        10_000,
        {
            "MRP, dense, to TD": set_up(dense),
            "RawProcess, to TD": set_up(raw),
            "5-step TD": set_up(dense, steps=5),
            "TD(λ)": set_up(dense, trace=0.7),
            "MRP.with_h": of_chain(lambda chain: chain.with_h(chain.irreversibility / 2)),
            "describe": of_chain(jaxtd.describe),
        },
    )
    | scaled(
        "states",
        16,
        10_000,
        {
            "MRP, sparse, to TD": set_up(sparse),
            "garnet, to TD": set_up(garnet),
            "ring, to TD": set_up(ring),
            "random_walk, to TD": set_up(walk),
        },
    )
    | scaled("states", 16, 1000, {"from_gymnasium, to TD": set_up(lake)})
    | scaled(
        "points",
        1,
        1024,
        {
            "fresh_starts": fresh_starts,
            "td.field": at_points("field"),
            "td.residual": at_points("residual", workloads.some_transform),
            "td.remainder": at_points("remainder", workloads.some_transform),
        },
    )
)
