"""`learn_transform` on each workload: python benchmarks/learning.py [CASE ...] [--seeds N ...]

Every run is a new process, so its time includes all compilation. T is judged here on further
starts, which `learn_transform` never saw. Rows go to benchmarks/results/learning.md as they come.
"""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import learning_baselines as baselines
import numpy as np
import workloads
from measuring import once

import jaxtd

HORIZON, JUDGED = 300, 32


def on(name, architecture="mlp", activation=jnp.tanh):
    return functools.partial(workloads.environment, name, architecture, activation), 1024, 1, None


# The workload, its number of starts, the share of its h, and the objective.
NETWORKS = {
    "four-rooms": on("four_rooms"),
    "four-rooms-layer-norm": on("four_rooms", "layer-norm", jax.nn.gelu),
    "four-rooms-skip": on("four_rooms", "skip"),
    "four-rooms-relu": on("four_rooms", activation=jax.nn.relu),
    "taxi": on("taxi"),
    "mountain-car": on("mountain_car"),
    "narrow": (workloads.narrow, 2048, 1, None),
    "local": (workloads.local, 4096, 1, None),
    "local-pde": (workloads.local, 4096, 0.1, "pde"),
    "local-residual": (workloads.local, 4096, 1, "residual"),
    "wide": (workloads.wide, 1024, 1, None),
    "fresh": (workloads.fresh, 16384, 1, None),
}
COLUMNS = (
    "Case", "Seed", "Time, s", "Residual", "Gain", "Gain in θ", "Separation",
    "Rising intervals: θ, z", "E(z) to 10× the horizon: end, largest rise", "Affine T", "Blend",
)  # fmt: skip


def learned(td, region, key, objective=None):
    return once(lambda: jaxtd.learn_transform(td, region, key=key, objective=objective))


def gains(td, T, starts):
    rtol = 1e-8 if td.value.size < 256 else 3e-7
    result = jaxtd.compare(td, T, starts, workloads.saved_times(HORIZON), rtol, remainder=False)
    return np.nanmedian(result.gain), np.nanmedian(result.gain_in_theta)


def baseline_gains(td, starts, judged):
    """The lesser gain of the affine T and of the blend, each for the ridge that does best."""
    data = baselines.gaps_along(td, starts[:512], workloads.saved_times(HORIZON))
    return [
        max(min(gains(td, fit(*data, ridge), judged[:8])) for ridge in (1e-4, 1e-2))
        for fit in (baselines.affine, baselines.blend)
    ]


def energy_course(td, T, starts):
    """The worst E(z) at ten times the horizon, and its worst rise, as shares of its start."""
    ts = np.append(0, np.geomspace(HORIZON / 1000, 10 * HORIZON, 127))
    paths = jaxtd.simulate(td, starts, ts, rtol=1e-10, atol=1e-12).theta
    energies = np.asarray(td.energy(paths + T(paths)))
    shares = energies / energies[:, :1]
    return f"{shares[:, -1].max():.0e}, {max(np.diff(shares).max(), 0):.0e}"


def network_row(name, seed, with_baselines):
    make, count, share, objective = NETWORKS[name]
    td, starts = make(seed, count + JUDGED)
    td, starts, judged = td.with_h(share * td.h), starts[JUDGED:], starts[:JUDGED]
    seconds, T = learned(td, jaxtd.Trajectories(starts, HORIZON), jax.random.key(seed), objective)
    report = T.report
    return [
        f"{seconds:.0f}",
        f"{report.residual:.2g}",
        *(f"{x:.3g}" for x in (*gains(td, T, judged), report.separation)),
        f"{report.energy_rises:.1%}, {report.transformed_energy_rises:.1%}",
        energy_course(td, T, judged) if name == "local" else "",
        *(f"{x:.3g}" for x in (baseline_gains(td, starts, judged) if with_baselines else ())),
    ]


def few_row(name, seed, _):
    td, box = workloads.few_parameters(name)
    seconds, T = learned(td, box, jax.random.key(seed))
    points = np.random.default_rng(seed).uniform(box.low, box.high, (4096, td.value.size))
    residual = np.linalg.norm(td.residual(T, points)) / np.linalg.norm(td.skew(points))
    figures = T.report.gain, T.report.gain_in_theta, T.report.separation
    return [f"{seconds:.1f}", f"{residual:.1e}", *(f"{x:.3g}" for x in figures)]


def peer_row(name, seed, _):
    import learning_peer

    seconds, residual = learning_peer.solve(name.removeprefix("deepxde-"), seed)
    return [f"{seconds:.0f}", f"{residual:.1e}"]


def batch_row(name, seed, _):
    """32 transformations for "local" in one call. Its time is to be set beside that of one."""
    td, starts = workloads.local(seed)
    keys = jax.random.split(jax.random.key(seed), 32)
    seconds, transforms = learned(td, jaxtd.Trajectories(starts, HORIZON), keys)
    reports = [T.report for T in transforms]
    figures = np.median([(r.residual, r.gain, r.gain_in_theta, r.separation) for r in reports], 0)
    return [f"{seconds:.0f}", *(f"{x:.3g}" for x in figures)]


USUAL = dict.fromkeys(workloads.FEW, few_row) | dict.fromkeys(NETWORKS, network_row)
CASES = USUAL | {"deepxde-example": peer_row, "deepxde-sine": peer_row, "gpu-batch": batch_row}


def row(name, seed, with_baselines):
    jax.config.update("jax_enable_x64", True)
    return table_line([name, str(seed), *CASES[name](name, seed, with_baselines)])


def table_line(cells):
    return "| " + " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7])
    parser.add_argument("--baselines", action="store_true", help="add the affine T and the blend")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"{unknown[0]!r} is not a case. Choose from {', '.join(CASES)}.")
    out = Path(__file__).parent / "results"
    out.mkdir(exist_ok=True)
    print(table_line(COLUMNS), table_line(["---"] * len(COLUMNS)), sep="\n")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        for seed in options.seeds:
            for name in options.cases or USUAL:
                line = processes.submit(row, name, seed, options.baselines).result()
                print(line, flush=True)
                with (out / "learning.md").open("a", encoding="utf-8") as table:
                    print(line, file=table)


if __name__ == "__main__":
    main()
