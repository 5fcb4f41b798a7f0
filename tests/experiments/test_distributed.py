"""Two processes, on loopback, that would each come to a T or a decision of their own."""

import signal

import jax
import numpy as np
import pytest

import jaxtd
from tests.experiments.tiny import TOML, write_tiny
from tests.launch import ON_LOOPBACK, QUICK_COMPILING, finish, free_address, start

pytestmark = pytest.mark.slow
OWN = """
import equinox as eqx, jax, jaxtd, numpy, optax, signal
me = jax.process_index()

def transform(td):
    layer = eqx.nn.Linear(2, 2, key=jax.random.key(me))
    options = {"network": layer, "optimizer": optax.adam(1e-2 / (1 + me)), "effort": 0.03}
    box, key = jaxtd.Box(-1, 1), jax.random.key(me)
    made = jaxtd.learn_transform(td, box, key=key, objective="residual", **options)
    numpy.save(f"learned{me}.npy", made(numpy.eye(2)))
    return made

def module(td):
    return jaxtd.affine_transform(td.with_h(td.h * (1 + me)))

def closure(td):
    return lambda theta: 0.01 * me * theta

def alone(td):
    if me:
        jaxtd.simulate(td, numpy.ones((2, 2)), [0, 1], method="explicit")
    return module(td)

def terminated(td):
    signal.raise_signal(signal.SIGTERM)
    return module(td)
"""
SCRIPT = """
import jaxtd
jax.config.update("jax_enable_x64", True)
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
jaxtd.run_experiment("tiny.toml", "out", figures=False)
td, starts, _ = jaxtd.experiment_setting("tiny.toml")
run = jaxtd.sample(td, starts, 5000, 0.01, key=jax.random.key(0))
jax.numpy.save(f"sampled{sys.argv[2]}.npy", run.theta)
jaxtd.run_experiment("last.toml", "last", figures=False)
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    one = TOML.replace("[0.02, 0.01, 0.005]", "[0.02]")
    table = '[transforms.{0}]\nkind = "function"\nfunction = "own:{0}"\n'
    write_tiny(folder).write_text(one + "".join(map(table.format, ["alone", "closure", "module"])))
    (folder / "last.toml").write_text(one.replace("own:transform", "own:terminated"))
    (folder / "own.py").write_text(OWN)
    address = free_address()
    ends = finish(
        *(start(folder, "-c", ON_LOOPBACK + SCRIPT, address, i, **QUICK_COMPILING) for i in "01")
    )
    assert (folder / "out" / "results.nc").exists(), ends
    return folder, jaxtd.load_results(folder / "out"), [code for _, code in ends]


def test_all_processes_learn_one_transformation(ran):
    folder, results, _ = ran
    assert "own,h=0.02" not in results.failures
    np.testing.assert_array_equal(*(np.load(folder / f"learned{i}.npy") for i in "01"))


def test_every_start_is_judged_with_the_transformation_that_is_saved(ran):
    folder, results, _ = ran
    td = jaxtd.experiment_setting(folder / "tiny.toml").td
    saved = jaxtd.load_transform(folder / "out" / "transforms" / "module,h=0.02.npz", td)
    one = results.dataset.sel(transform="module", h=0.02)
    np.testing.assert_allclose(one.transformed, one.td + saved(one.td.values), atol=1e-12)


def test_what_cannot_be_shared_fails_its_piece_and_hangs_no_one(ran):
    failures = ran[1].failures
    assert "Its T is not that of process 0" in failures["closure,h=0.02"]
    assert "Every process must make the same calls" in failures["alone,h=0.02"]


def test_sampling_in_short_calls_gives_the_runs_of_one_process(ran):
    td, starts, _ = jaxtd.experiment_setting(ran[0] / "tiny.toml")
    alone = jaxtd.sample(td, starts, 5000, 0.01, key=jax.random.key(0)).theta
    np.testing.assert_allclose(np.load(ran[0] / "sampled1.npy"), alone, rtol=1e-10)


def test_sigterm_is_not_swallowed_under_a_users_own_jax_distributed(ran):
    codes = ran[2]
    assert -signal.SIGTERM in codes and 0 not in codes
