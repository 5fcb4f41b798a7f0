"""`simulate` beside its peers: python benchmarks/simulation.py [CASE ...]

Writes a table for each case, and error-against-time plots, to benchmarks/results/. With no case
named it runs all but the two for a GPU.
"""

import argparse
from pathlib import Path

import jax
import simulation_cases
import simulation_environments
import simulation_gradient
import simulation_kinks
import simulation_rules
import simulation_scale
import simulation_small

from jaxtd.base.machine import cores

CPU_CASES = (
    simulation_environments.CASES
    | simulation_rules.CASES
    | simulation_cases.CPU_CASES
    | simulation_kinks.CASES
    | simulation_small.CASES
    | simulation_gradient.CASES
    | simulation_scale.CASES
)
CASES = CPU_CASES | simulation_cases.NAMED_ONLY
HEADER = "| Case | Peer | jaxtd, s | Peer, s | Speed-up | Notes |\n" + "|---" * 6 + "|\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument("--seed", type=int, default=100, help="for the environments and gradient")
    parser.add_argument("--draws", type=int, default=12, help="how many problems `family` draws")
    parser.add_argument("--full", action="store_true", help="run Tsit5 to the end in large-mlp")
    parser.add_argument("--tiny", action="store_true", help="shrink each case, to check the script")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"{unknown[0]!r} is not a case. Choose from {', '.join(CASES)}.")
    jax.config.update("jax_enable_x64", True)
    options.out.mkdir(parents=True, exist_ok=True)
    heading = f"{jax.devices()[0].device_kind}, {cores()} cores, jax {jax.__version__}\n\n{HEADER}"
    print(heading, end="")
    for name in options.cases or CPU_CASES:
        table = ""
        for row in CASES[name](name, options):
            table += row.line(name)
            print(row.line(name), end="", flush=True)
        (options.out / f"simulation-{name}.md").write_text(heading + table, encoding="utf-8")


if __name__ == "__main__":
    main()
