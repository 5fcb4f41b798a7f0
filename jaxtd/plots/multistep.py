"""Plots of the irreversibility of n-step TD and TD(λ), against n or λ."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..processes.algorithm import Algorithm
from ..processes.mrp import MRP
from . import marks
from .canvas import prepared
from .legends import legend


def irreversibility(
    mrp: MRP,
    *,
    steps: ArrayLike | None = None,
    traces: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """h and the scale-free irreversibility against n in `steps` or λ in `traces`.

    Both are divided by their values for TD(0). By default n runs from 1 to 10. Neither measure
    has to fall as n or λ grows.
    """
    if steps is not None and traces is not None:
        raise ValueError("Give steps or traces, not both: draw each on its own axes.")
    by_steps = traces is None
    xs = np.unique(
        (range(1, 11) if steps is None else steps) if traces is None else traces
    ).tolist()
    each = [Algorithm(mrp, *((x, 0.0) if by_steps else (1, x)), None) for x in xs]
    ax = prepared(
        ax, "steps $n$" if by_steps else r"trace $\lambda$", "irreversibility relative to TD(0)"
    )
    reversible = not float(mrp.irreversibility)
    measures = {"irreversibility": "$h$", "scale_free_irreversibility": "scale-free"}
    for i, (name, label) in enumerate(measures.items()):
        own, sizes = float(getattr(mrp, name)), np.array([[getattr(one, name) for one in each]])
        label = f"{label} ({own:.3g} for TD(0))"
        marks.band(ax, np.array(xs), sizes / (own or 1), marks.nth(i), label, marked=True)
    if reversible:
        ax.set_ylabel("irreversibility")
    else:
        ax.axhline(1, color="0.5", linewidth=0.8)
        ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=by_steps))
    legend(ax)
    return ax
