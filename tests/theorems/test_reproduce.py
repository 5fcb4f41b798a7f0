import csv
from pathlib import Path

import numpy as np
import pytest

from benchmarks import workloads
from jaxtd import Assumption, Claim
from jaxtd.command import main
from jaxtd.command import reproduce_papers as reproduce
from jaxtd.theorems.checks import (
    cases,
    catalogue,
    convergence,
    nonlinear_conditions,
    sampled_td,
    transformation,
    ultimate_bounds,
)
from jaxtd.theorems.checks.findings import Row, at_least, at_most, bounded, matches, near

GOOD, BAD = at_most("x", 1, 2), at_most("x", 3, 2)
CHEAP = [
    convergence.flows,
    transformation.existence,
    ultimate_bounds.ultimate_bound,
    ultimate_bounds.linear_remainder,
    ultimate_bounds.largest_h,
    ultimate_bounds.energy_offset,
    sampled_td.algorithm,
    convergence.lemmas,
    nonlinear_conditions.other_algorithms,
]


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Run the command on some checks, and give its exit code and table."""
    monkeypatch.setattr(reproduce, "start_jax", lambda: None)

    def run(checks, *options):
        monkeypatch.setattr(catalogue, "CHECKS", checks)
        code = main(["reproduce", "--out", str(tmp_path), *options])
        with (tmp_path / "reproduction.csv").open(encoding="utf-8-sig", newline="") as file:
            return code, list(csv.DictReader(file))

    return run


@pytest.mark.slow
def test_the_cheap_results_agree_and_the_errata_are_those_in_the_docs(command, tmp_path, capsys):
    code, table = command(CHEAP)
    assert code == 0
    page = (Path(__file__).parents[2] / "docs/theorems.md").read_text(encoding="utf-8")
    lines = page.partition("## Errata")[2].partition("\n## ")[0].splitlines()
    listed = [line.split("|")[1].strip() for line in lines if line.startswith("| ")][1:]
    errata = [row for row in table if row["verdict"] == "erratum"]
    assert [row["result"] for row in errata] == listed
    assert all("FAILS" in row["printed"] and "FAILS" not in row["computed"] for row in errata)
    assert f"{len(table)} results" in capsys.readouterr().out
    assert {path.suffix for path in tmp_path.glob("figures/theorem-3-3.*")} == {".png", ".pdf"}


def test_a_wrong_calculator_is_caught(command, monkeypatch):
    monkeypatch.setattr(convergence, "fixed_point", lambda td: np.ones(3))
    code, table = command([convergence.lemmas])
    assert (code, table[0]["verdict"]) == (1, "DISAGREES")


@pytest.mark.parametrize(
    ("findings", "printed", "verdict"),
    [
        ([GOOD], None, "agrees"),
        ([GOOD], BAD, "erratum"),
        ([GOOD, BAD], None, "DISAGREES"),
        ([BAD], BAD, "DISAGREES"),
        ([GOOD], GOOD, "DISAGREES"),
        ([], None, "DISAGREES"),
    ],
)
def test_only_agreement_or_a_confirmed_erratum_exits_with_0(command, findings, printed, verdict):
    code, (row,) = command([lambda: iter([Row("Lemma", "x ≤ 2", findings, printed)])])
    assert (code, row["verdict"]) == (int(verdict == "DISAGREES"), verdict)


def test_a_check_that_raises_disagrees_and_stops_no_other(command):
    def broken():
        yield Row("Lemma", "x ≤ 2", [at_most("x", 1 / 0, 2)])

    code, table = command([broken, ultimate_bounds.largest_h])
    assert (code, [row["verdict"] for row in table]) == (1, ["DISAGREES", "agrees", "erratum"])
    assert "ZeroDivisionError" in table[0]["computed"]
    with pytest.raises(ZeroDivisionError):
        command([broken], "--debug")


@pytest.mark.parametrize("wrong", [np.nan, 3.0])
def test_no_finding_holds_for_nan_or_a_wrong_number(wrong):
    met = Assumption("", 0, "≤", 1)
    claim = Claim("", [met], curve=np.ones_like, observe=lambda theta: theta[..., 0])
    assert bounded(claim, [[[1], [0.5]]], [0, 1]).holds
    findings = [
        at_most("", [0, wrong], 1),
        at_least("", [5, wrong], 4),
        near("", wrong, 1, 0.1),
        matches("", [1, wrong], [1, 1]),
        bounded(claim, [[[1], [0.5]], [[1], [wrong]]], [0, 1]),
    ]
    assert not any(finding.holds for finding in findings)


@pytest.mark.slow
def test_the_narrow_network_is_the_benchmarks():
    (td, theta), (same, _) = cases.narrow(), workloads.narrow(1, 1)
    np.testing.assert_allclose(td.field(theta + 1), same.field(theta + 1))
    np.testing.assert_allclose(td.field(theta), 0, atol=1e-12)
