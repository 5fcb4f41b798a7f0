"""Mistakes in the tiny experiment: the tables that replace its own, and the message."""

from tests.experiments.tiny import TINY

GARNET = {"kind": "garnet", "n": 4}
RAW = {"kind": "raw", "matrix": [[1]], "true_values": [0]}
MLP = {"kind": "mlp", "features": {"kind": "one-hot"}}
LEARNED = {"a": {"kind": "learned"}}
CHAIN, UNIFORM = TINY["process"], TINY["starts"]
LOG = {"kind": "log", "path": "absent.csv"}
PDE = {"a": {"kind": "learned", "objective": "pde"}}
BOXED = {"a": {"kind": "learned", "box": {"low": 0, "high": [1, 1, 1]}}}

MISTAKES = [
    ({"swep": {}}, "unknown key 'swep'. Did you mean 'sweep'?"),
    ({"times": {"horizen": 1}}, "times: unknown key 'horizen'. Did you mean 'horizon'?"),
    ({"times": {}}, "times.horizon: this key is required"),
    ({"times": 3}, "times: must be a table, not 3"),
    ({"times": {"horizon": "5"}}, "times.horizon: should be a valid number, not '5'"),
    ({"times": {"horizon": float("inf")}}, "times.horizon: should be a finite number"),
    ({"process": GARNET | {"discont": 1}}, "process: unknown key 'discont'. Did you mean 'dis"),
    ({"process": GARNET | {"discount": 1.5}}, "process.discount: should be less than or equal"),
    ({"process": {"kind": "garnett"}}, "unknown kind 'garnett'. Did you mean 'garnet'?"),
    ({"process": {"n": 4}}, "process: this table needs a key kind"),
    ({"process": RAW | {"matrix": [[1], [1, 2]]}}, "process.matrix: its rows must be equally"),
    ({"process": {"kind": "matrix", "path": "absent.csv"}}, "process.path: there is no file"),
    ({"process": {"kind": "function", "function": "a.py"}}, "process.function: 'a.py' must"),
    ({"process": {"kind": "function"}}, "process.function: this key is required"),
    ({"value": MLP | {"activation": "tahn"}}, "value.activation: 'tahn' is unknown. Did you"),
    ({"value": MLP | {"features": {"kind": "grid"}}}, "value.features.shape: this key is req"),
    ({"value": MLP}, "transforms.exact: an affine T needs a tabular or linear value"),
    ({"starts": {"kind": "fresh"}}, "starts: a 'linear' value has no initialisation"),
    ({"starts": {"kind": "given", "rows": [[0]]}, "transforms": LEARNED}, "none are left to"),
    ({"transforms": {"kind": "affine"}}, "as in [transforms.default]"),
    ({"transforms": {"../up": {"kind": "affine"}}}, "'../up' names files"),
    ({"sweep": {"h": [0.1, -1]}}, "sweep.h[1]: should be greater than or equal to 0, not -1"),
    ({"sweep": {"h": [0.1, 0.1]}}, "sweep: h must list one value or more, and none of them"),
    ({"sweep": {"gamma": [0.5]}}, "unknown key 'gamma'. Did you mean 'discount'?"),
    ({"td": {"lambda": 0.5}}, "unknown key 'lambda'. Did you mean 'trace'?"),
    ({"td": {"steps": 2}, "sweep": {"trace": [0, 0.5]}}, "would meet in one piece"),
    ({"process": RAW, "sweep": {"steps": [1, 2]}}, "need a Markov chain"),
    ({"sweep": {"width": [4]}}, "sweep.width: a 'linear' value has no width"),
    ({"process": RAW, "sweep": {"discount": [0.5]}}, "a 'raw' process has no discount"),
    ({"sweep": {"h": list(range(200)), "seed": list(range(99))}}, "19,800 pieces, and the limit"),
    ({"process": GARNET | {"branching": 5}}, "branching must be at most n = 4"),
    ({"process": GARNET | {"n": 10**6, "branching": 99}}, "99,000,000, and the limit"),
    ({"process": GARNET, "sweep": {"discount": [0.5, 1]}}, "never ends, so it must be below 1"),
    ({"process": GARNET}, "value.features.rows has length 3, but there are 4 states"),
    ({"process": {"kind": "ring", "n": 3, "backward": 0.6}}, "backward must be at most 1"),
    ({"process": CHAIN | {"rewards": [1, 0]}}, "process.rewards has length 2, but there are 3"),
    ({"process": CHAIN | {"transitions": [[1, 0]]}}, "must be square"),
    ({"process": CHAIN | {"transitions": [[0.9]]}}, "transitions[0] must hold probabilities"),
    ({"process": CHAIN | {"terminal": ["end"]}}, "terminal names 'end'"),
    ({"process": CHAIN | {"states": [0, 1, 1]}}, "its own label"),
    ({"process": LOG | {"path": __file__}}, "the type '.py' is not read"),
    ({"process": CHAIN | {"rewards": [[1, 2]]}}, "valid:\n  process.rewards: it must be square"),
    ({"process": LOG | {"count": "n"}}, "only with next_state"),
    ({"process": LOG | {"encoding": "utf-9"}}, "'utf-9' is no encoding"),
    ({"process": {"kind": "gymnasium", "env": "FrozenLak-v1"}}, "Did you mean 'FrozenLake-v1'?"),
    ({"process": {"kind": "function", "function": "absent.a:f"}}, "or an installed module"),
    ({"value": {"kind": "linear", "features": {"kind": "grid", "shape": [2]}}}, "are 3 states"),
    ({"value": MLP | {"activation": "relu"}, "transforms": PDE}, "which ReLU lacks"),
    ({"td": {"weights": [1, -1, 1]}}, "td.weights: weights must be 0 or more"),
    ({"starts": UNIFORM | {"low": [0, 1]}}, "low must be below high"),
    ({"starts": {"kind": "given", "rows": [[0]]}}, "has length 1, but there are 2 parameters"),
    ({"starts": {"kind": "nearby", "centre": [0, 0]}}, "which are all equal"),
    ({"transforms": BOXED}, "transforms.a.box.high has length 3, but there are 2 parameters"),
]
