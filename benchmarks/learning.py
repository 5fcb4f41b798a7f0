"""`learn_transform` on each workload: python benchmarks/learning.py [CASE ...] [--seeds N ...]

Every run is a new process, so its time includes all compilation. T is judged here on further
starts, which `learn_transform` never saw. Rows go to benchmarks/results/learning.md as they come.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from measuring import once

import jaxtd

HORIZON, JUDGED = 300, 64
# The workload, its number of starts, the share of its h, and the objective.
NETWORKS = {
    "narrow": (workloads.narrow, 2048, 1, None),
    "local": (workloads.local, 4096, 1, None),
    "local-pde": (workloads.local, 4096, 0.1, "pde"),
    "local-residual": (workloads.local, 4096, 1, "residual"),
    "wide": (workloads.wide, 1024, 1, None),
    "fresh": (workloads.fresh, 16384, 1, None),
}
HEADER = (
    "| Case | Seed | Time, s | Residual | Gain | Gain in θ | Separation | Gain to 3× the horizon "
    "| Affine T's gain |\n" + "|---" * 9 + "|"
)


def learned(td, region, key, objective=None):
    return once(lambda: jaxtd.learn_transform(td, region, key=key, objective=objective))


def gains(td, T, starts, horizon):
    result = jaxtd.compare(td, T, starts, workloads.saved_times(horizon), remainder=False)
    return np.nanmedian(result.gain), np.nanmedian(result.gain_in_theta)


def affine_gain(td, starts, judged):
    """The gain of the ridge fit of an affine T to g(θ₀) − θ, for the ridge that does best."""
    ts = workloads.saved_times(HORIZON)
    paths, flows = (
        np.asarray(jaxtd.simulate(td, starts[:256], ts, flow, 1e-5, 1e-5).theta)
        for flow in ("td", "gradient")
    )
    points, gaps = (x.reshape(-1, td.value.size) for x in (paths, flows - paths))
    centred = points - points.mean(0)
    spreads, axes = np.linalg.eigh(centred.T @ centred)

    def gain(ridge):
        matrix = axes / (spreads + ridge * spreads[-1]) @ axes.T @ (centred.T @ gaps)
        T = jax.tree_util.Partial(affine, matrix, gaps.mean(0) - points.mean(0) @ matrix)
        return min(gains(td, T, judged[:16], HORIZON))

    return max(map(gain, (1e-6, 1e-4, 1e-2)))


def affine(matrix, offset, theta):
    return jnp.dot(theta, matrix) + offset


def network_row(name, seed):
    make, count, share, objective = NETWORKS[name]
    td, starts = make(seed, count + JUDGED)
    td, starts, judged = td.with_h(share * td.h), starts[JUDGED:], starts[:JUDGED]
    seconds, T = learned(td, jaxtd.Trajectories(starts, HORIZON), jax.random.key(seed), objective)
    figures = [*gains(td, T, judged, HORIZON), T.report.separation]
    figures += [min(gains(td, T, judged[:16], 3 * HORIZON)), affine_gain(td, starts, judged)]
    return [f"{seconds:.0f}", f"{T.report.residual:.2g}", *(f"{x:.3g}" for x in figures)]


def few_row(name, seed):
    td, box = workloads.few_parameters(name)
    seconds, T = learned(td, box, jax.random.key(seed))
    points = np.random.default_rng(seed).uniform(box.low, box.high, (4096, td.value.size))
    residual = np.linalg.norm(td.residual(T, points)) / np.linalg.norm(td.skew(points))
    figures = T.report.gain, T.report.gain_in_theta, T.report.separation
    return [f"{seconds:.1f}", f"{residual:.1e}", *(f"{x:.3g}" for x in figures), "", ""]


def peer_row(name, seed):
    import learning_peer

    seconds, residual = learning_peer.solve(name.removeprefix("deepxde-"), seed)
    return [f"{seconds:.0f}", f"{residual:.1e}", *[""] * 5]


def batch_row(name, seed):
    """32 transformations for "local" in one call. Its time is to be set beside that of one."""
    td, starts = workloads.local(seed)
    keys = jax.random.split(jax.random.key(seed), 32)
    seconds, transforms = learned(td, jaxtd.Trajectories(starts, HORIZON), keys)
    reports = [T.report for T in transforms]
    figures = np.median([(r.residual, r.gain, r.gain_in_theta, r.separation) for r in reports], 0)
    return [f"{seconds:.0f}", *(f"{x:.3g}" for x in figures), "", ""]


USUAL = dict.fromkeys(workloads.FEW, few_row) | dict.fromkeys(NETWORKS, network_row)
CASES = USUAL | {"deepxde-example": peer_row, "deepxde-sine": peer_row, "gpu-batch": batch_row}


def row(name, seed):
    jax.config.update("jax_enable_x64", True)
    return "| " + " | ".join([name, str(seed), *CASES[name](name, seed)]) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7])
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"{unknown[0]!r} is not a case. Choose from {', '.join(CASES)}.")
    out = Path(__file__).parent / "results"
    out.mkdir(exist_ok=True)
    print(HEADER)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        for seed in options.seeds:
            for name in options.cases or USUAL:
                line = processes.submit(row, name, seed).result()
                print(line, flush=True)
                with (out / "learning.md").open("a", encoding="utf-8") as table:
                    print(line, file=table)


if __name__ == "__main__":
    main()
