import tomllib

import numpy as np
import pytest

import jaxtd
from jaxtd.experiments.bundled import bundled_file
from tests.experiments.figures import save_only


@pytest.mark.slow
def test_example_4_1_gives_the_known_distances_and_orders(tmp_path, monkeypatch):
    names = ("portrait-paper,h=0.1", "portrait-learned,h=0.1", "distance-against-h")
    save_only(monkeypatch, *names)
    tables = tomllib.loads(bundled_file("example-4-1").read_text("utf-8"))
    tables["sweep"]["h"] = [0.1, 0.0125]
    table = jaxtd.run_experiment(tables, tmp_path).table.set_index("transform")
    paper, learned = table.loc["paper"], table.loc["learned"]
    np.testing.assert_allclose(paper.distance, [0.0398772, 0.0048675], rtol=1e-4)
    np.testing.assert_allclose(paper.transformed_distance, [0.0094743, 0.00017650], rtol=1e-4)
    slope = np.polyfit(np.log(learned.h), np.log(learned.transformed_distance), 1)[0]
    assert slope == pytest.approx(2, abs=0.2)
    assert len(list((tmp_path / "transforms").iterdir())) == 2
    for name in names:
        for suffix in ("png", "pdf"):
            assert (tmp_path / "figures" / f"{name}.{suffix}").stat().st_size > 5000
