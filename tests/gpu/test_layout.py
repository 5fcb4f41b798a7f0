"""The loops and blocks of an accelerator, run on a CPU, and the memory that sizes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxtd
from jaxtd._linalg.singular_values import left_singular_vectors, singular_values
from jaxtd.base import machine
from jaxtd.base.bursts import fori_in_bursts
from jaxtd.simulation import blocks, costs
from tests import problems
from tests.gpu.pretending import as_on_a_gpu
from tests.simulation.reference import STARTS

GIB = 2**30


def test_a_loop_in_bursts_takes_each_step_once_and_in_order():
    def digest(count, total):
        return (3 * total + count) % 1_000_003

    loop = jax.jit(lambda first, last: fori_in_bursts(first, last, digest, jnp.int64(1)))
    for first, last in (0, 0), (3, 9), (0, 16), (5, 70), (70, 5):
        expected = 1
        for count in range(first, last):
            expected = digest(count, expected)
        with as_on_a_gpu():
            assert loop(first, last) == expected


@pytest.mark.slow
def test_tsit5_in_bursts_takes_the_steps_that_a_cpu_takes(monkeypatch):
    """Some steps pass many saved times and some none. Starts fail, and calls run out of budget."""
    ts = np.r_[0, 0, np.linspace(1, 1.01, 150), 2, 5, 5, 30]
    starts = np.vstack([STARTS[:3], [1e200, 0]])

    def runs():
        limits = 10_000, 40
        return [jaxtd.simulate(td, starts, ts, method="explicit", max_steps=n) for n in limits]

    td = problems.example()
    expected = runs()
    short = costs.Costs.of(td)._replace(explicit_budget=25)
    monkeypatch.setattr(costs.Costs, "of", lambda flow: short)
    with as_on_a_gpu():
        found = runs()
    assert set(np.concatenate([run.outcome for run in expected])) == {0, 2, 3}
    for run, right in zip(found, expected, strict=True):
        assert_array_equal(run.outcome, right.outcome)
        assert_allclose(run.steps, right.steps, atol=3)
        assert_allclose(run.theta[:3], right.theta[:3], atol=1e-7)


def test_blocks_and_results_are_sized_by_the_card(monkeypatch):
    monkeypatch.setattr(machine, "host_memory", lambda: 512 * GIB)
    for card, width in (6, 2048), (60, 20_480):
        for module in machine, blocks:
            monkeypatch.setattr(module, "device_memory", lambda card=card: card * GIB)
        with as_on_a_gpu():
            assert blocks.Layout.of(False, 10**6, 1, 2**20).width == width
    machine.require_memory("A file", 40 * GIB, "")
    with pytest.raises(MemoryError, match=r"this accelerator has 60\.0 GiB"):
        jaxtd.simulate(problems.example(), np.ones((2**16, 2)), np.ones(2**15))


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/job/step\n", {"job/memory.max": "700\n", "job/step/memory.max": "max\n"}, [700]),
        ("0::/\n", {"memory.max": "900\n"}, [900]),
        ("4:memory:/docker/a\n3:cpu:/b\n", {"memory/memory.limit_in_bytes": "800\n"}, [800]),
        ("0::/job\n", {"other/memory.max": "5\n"}, []),
        (None, {}, []),
    ],
    ids=["slurm", "container", "version 1", "no limit", "not linux"],
)
def test_the_limits_of_control_groups_are_found(tmp_path, groups, files, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cgroup_limits(tmp_path) == limits


@pytest.mark.parametrize("shape", [(3, 9), (9, 3)])
def test_the_svd_by_way_of_qr_is_numpys(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    both = jax.jit(lambda x: (singular_values(x), left_singular_vectors(x)))
    alone, (vectors, found) = both(matrix)
    assert_allclose([alone, found], [values] * 2)
    assert_allclose(np.abs(left.T @ vectors), np.eye(3), atol=1e-12)
