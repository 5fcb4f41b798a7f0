"""One small experiment that most tests vary, so that they share compiled code."""

import copy

import numpy as np
import scipy.linalg

TRANSITIONS = [[0.2, 0.8, 0.0], [0.0, 0.3, 0.7], [0.6, 0.1, 0.3]]
FEATURES = [[1.0, 0.0], [0.5, 2.0], [-1.0, 1.0]]
TINY = {
    "process": {
        "kind": "chain",
        "transitions": TRANSITIONS,
        "rewards": [1, 0, -2],
        "discount": 0.9,
        "states": ["=a", "$b$", 'c/"d"'],
    },
    "value": {"kind": "linear", "features": {"kind": "given", "rows": FEATURES}},
    "starts": {"kind": "uniform", "low": -1, "high": 1, "count": 2},
    "times": {"horizon": 5, "count": 6},
    "transforms": {"exact": {"kind": "affine"}},
    "sweep": {"h": [0.02, 0.01, 0.005]},
}

# The same, as a file whose T does what the environment variable TROUBLE says at the second h.
TOML = f"""
[process]
kind = "chain"
transitions = {TRANSITIONS}
rewards = [1, 0, -2]
discount = 0.9

[value]
kind = "linear"
features = {{ kind = "given", rows = {FEATURES} }}

[starts]
kind = "uniform"
low = -1
high = 1
count = 2

[times]
horizon = 5
count = 6

[transforms.own]
kind = "function"
function = "own:transform"

[sweep]
h = [0.02, 0.01, 0.005]
"""
MODULE = """
import contextlib, dataclasses, os, signal
import jaxtd

def transform(td):
    made = jaxtd.affine_transform(td)
    trouble = os.environ.get("TROUBLE") if float(td.h) == 0.01 else None
    if trouble == "raise":
        raise ArithmeticError("no luck")
    if trouble == "cut short":
        return dataclasses.replace(made, report=dataclasses.replace(made.report, interrupted=True))
    if trouble == "caught":
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    elif trouble:
        signal.raise_signal(getattr(signal, trouble))
    return made
"""


def tiny(**tables):
    return copy.deepcopy(TINY) | tables


def write_tiny(folder):
    folder.mkdir(exist_ok=True)
    (folder / "own.py").write_text(MODULE)
    (folder / "tiny.toml").write_text(TOML)
    return folder / "tiny.toml"


def contents(folder):
    """Each file under `folder`, with what would show that it had been written again."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def linear_flow(h, start, ts):
    """The tiny experiment's TD flow at `h`, by NumPy and SciPy alone."""
    p, features = np.array(TRANSITIONS), np.array(FEATURES)
    stationary = scipy.linalg.null_space(p.T - np.eye(3))[:, 0]
    a = np.diag(stationary / stationary.sum()) @ (np.eye(3) - 0.9 * p)
    a = (a + a.T) / 2 + h * (a - a.T) / np.linalg.norm(a - a.T, 2)
    values = np.linalg.solve(np.eye(3) - 0.9 * p, [1, 0, -2])
    rate = features.T @ a @ features
    rest = np.linalg.solve(rate, features.T @ a @ values)
    return np.array([rest + scipy.linalg.expm(-t * rate) @ (start - rest) for t in ts])


def flip(path, at, bit=0):
    """Change one bit of a file."""
    stored = bytearray(path.read_bytes())
    stored[at] ^= 1 << bit
    path.write_bytes(stored)
