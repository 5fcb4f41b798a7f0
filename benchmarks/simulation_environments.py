"""Networks on real environments against CVODE: fixed cases, and a family of random ones."""

import functools
import statistics
from typing import NamedTuple

import jax
import networks
import numpy as np
from simulation_race import Row, against_cvode
from simulation_rules import RULES

import jaxtd

ENVIRONMENTS = {
    "Four Rooms": jaxtd.problems.four_rooms,
    "Taxi": jaxtd.problems.taxi,
    "Mountain Car": jaxtd.problems.mountain_car,
}


class Draw(NamedTuple):
    """One problem. `options` go to the environment, and `features` may replace its own."""

    environment: str
    architecture: str = "mlp"
    activation: str = "tanh"
    width: int = 64
    depth: int = 2
    horizon: float = 1e4
    features: str = "own"
    options: tuple = ()
    rule: str = "TD"

    def problem(self, seed, count=2):
        """The rule, and independent initialisations."""
        built = ENVIRONMENTS[self.environment](**dict(self.options))
        features, random = np.asarray(built.features), np.random.default_rng(seed)
        if self.features == "Fourier":
            angles = features @ random.normal(size=(features.shape[1], 8))
            features = np.hstack([np.cos(angles), np.sin(angles)])
        elif self.features == "random":
            features = random.normal(size=(len(features), 8))
        inputs = features.shape[1]
        if self.architecture == "embedding":
            features, inputs = np.arange(len(features)), len(features)
        sizes = inputs, self.width, self.depth, networks.ACTIVATIONS[self.activation]
        make = functools.partial(networks.ARCHITECTURES[self.architecture], *sizes)
        first, rest = jax.random.split(jax.random.key(seed))
        value = jaxtd.Network(make(first), features)
        return RULES[self.rule](built.process, value), jaxtd.fresh_starts(
            value, make, count, key=rest
        )

    def __str__(self):
        options = "".join(f", {name} {value:g}" for name, value in self.options)
        network = f"{self.architecture}, {self.activation}, {self.depth}×{self.width}"
        features = f", {self.features} features" if self.features != "own" else ""
        return f"{self.rule}, {self.environment}{options}{features}, {network}, to {self.horizon:g}"


def drawn(seed, rules):
    random = np.random.default_rng([12, seed])

    def one(*choices):
        return choices[random.integers(len(choices))]

    environment = one(*ENVIRONMENTS)
    options = (("discount", one(0.9, 0.95, 0.99)), ("epsilon", one(0.1, 0.3)))
    options += (("bins", one(20, 30)),) if environment == "Mountain Car" else ()
    architecture = one("mlp", "layer-norm", "skip", *networks.ARCHITECTURES)
    network = architecture, one("tanh", "gelu", "silu"), one(16, 32, 64, 96), one(1, 2, 2, 3)
    horizon, features = one(1e3, 1e4, 3e4), one("own", "Fourier", "random")
    return Draw(environment, *network, horizon, features, options, one(*RULES) if rules else "TD")


def raced(draw, seed, options):
    return against_cvode(*draw.problem(seed), 1 if options.tiny else draw.horizon, draw)


def fixed(draws, name, options):
    for draw in draws[: 1 if options.tiny else None]:
        yield raced(draw, options.seed, options)


def family(name, options):
    """`--draws` problems from `--seed` on. jaxtd was tuned on seeds below 100 only."""
    rows = []
    for seed in range(options.seed, options.seed + (1 if options.tiny else options.draws)):
        rows.append(raced(drawn(seed, name == "family-of-rules"), seed, options))
        yield rows[-1]
    ratios = [row.theirs / row.ours for row in rows]
    summary = f"median {statistics.median(ratios):.3g}×, worst {min(ratios):.3g}×"
    yield Row(sum(row.ours for row in rows), notes=f"all {len(rows)} draws: {summary}")


def of_each(*network):
    return functools.partial(fixed, [Draw(name, *network) for name in ENVIRONMENTS])


CASES = {
    "tanh": of_each("mlp", "tanh"),
    "layer-norm": of_each("layer-norm", "gelu"),
    "skip": functools.partial(fixed, [Draw(name, "skip") for name in ("Four Rooms", "Taxi")]),
    "other-networks": functools.partial(
        fixed,
        [
            Draw("Four Rooms", "convolution"),
            Draw("Taxi", "embedding"),
            Draw("Four Rooms", width=256),
            Draw("Mountain Car", options=(("bins", 100),), horizon=1e3),
        ],
    ),
    "family": family,
    "family-of-rules": family,
}
