import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxtd
from jaxtd import plots


@pytest.mark.slow
def test_a_study_on_a_grid_draws_each_rules_last_values(tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(plots, "save", lambda ax, path: [drawn.setdefault(path.name, ax)])
    (tmp_path / "own.py").write_text("from jaxtd import TD\n\ndef rule(p, v):\n    return TD(p, v)")
    monkeypatch.chdir(tmp_path)
    tables = {
        "process": {"kind": "gymnasium", "env": "FrozenLake-v1"},
        "value": {"kind": "tabular"},
        "starts": {"kind": "uniform", "low": 0, "high": 1, "count": 1},
        "run": {"kind": "mean-path", "steps": 4, "step_size": 0.1},
        "rules": {"own": {"kind": "function", "function": "own:rule"}},
        "keep": {"errors": ["value"]},
    }
    theta = jaxtd.run_experiment(tables, "out").dataset.theta.values.reshape(-1, 16)[-1]
    picture = drawn["values-own"].images[0].get_array()
    assert np.flatnonzero(picture.mask).tolist() == [5, 7, 11, 12, 15]
    assert_allclose(picture.data.ravel(), theta)

    # Drawing them again runs the rule's module, which has to be asked for.
    drawn.clear()
    jaxtd.draw_figures("out")
    assert drawn.keys() == {"value-error"}
    jaxtd.draw_figures("out", inputs=".")
    assert "values-own" in drawn
