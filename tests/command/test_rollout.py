import gymnasium
import numpy as np
import pandas as pd
import pytest
import xarray

import jaxtd
from jaxtd.command import main
from tests.experiments.figures import save_only

EXPERIMENT = """
[process]
kind = "log"
path = "rollout.csv"
next_state = "next_state"
reward = "reward"
discount = 0.99

[value]
kind = "tabular"

[starts]
kind = "uniform"
low = -1
high = 1
count = 4

[times]
horizon = 50
count = 6

[transforms.exact]
kind = "affine"
"""
# It often reaches the goal, so that V* is far from 0, and strays enough to go everywhere.
POLICY = 0.05 + 0.8 * np.eye(4)[[0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]]


@pytest.mark.slow
def test_a_frozen_lake_rollout_gives_gains_figures_and_the_tables_values(tmp_path, monkeypatch):
    env, rng, log = gymnasium.make("FrozenLake-v1"), np.random.default_rng(0), []
    state, _ = env.reset(seed=0)
    for draw in rng.random(40_000):
        action = np.searchsorted(POLICY[state].cumsum(), draw)
        after, reward, terminated, truncated, _ = env.step(action)
        log.append((state, reward, after, terminated or truncated, truncated and not terminated))
        state = env.reset()[0] if terminated or truncated else after
    names = ["state", "reward", "next_state", "done", "timeout"]
    pd.DataFrame(log, columns=names).to_csv(tmp_path / "rollout.csv", index=False)
    (tmp_path / "lake.toml").write_text(EXPERIMENT)
    monkeypatch.chdir(tmp_path)
    save_only(monkeypatch, "distance")
    monkeypatch.setattr("jaxtd.command.run_experiment.start_jax", lambda *_, **__: None)

    assert main(["run", "lake.toml", "--out", "out"]) == 0
    assert (xarray.load_dataset("out/results.nc")["gain"] > 1).all()
    assert list(tmp_path.glob("out/**/*.png"))
    read = jaxtd.experiment_setting("lake.toml").td.process
    table = jaxtd.from_gymnasium("FrozenLake-v1", policy=POLICY)
    assert read.states == table.states and (read.terminal == table.terminal).all()
    np.testing.assert_allclose(read.true_values, table.true_values, atol=0.04)
    np.testing.assert_allclose(read.stationary, table.stationary, atol=0.01)
    np.testing.assert_allclose(read.irreversibility, table.irreversibility, rtol=0.1)
