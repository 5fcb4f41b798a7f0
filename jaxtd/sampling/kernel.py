"""Which loops of sampled steps XLA can compile into one function of machine code."""

from .._jax.frozen import Frozen
from .._jax.kernels import is_arithmetic, kernels_work
from ..values.linear import Linear, Tabular
from ..values.value import Value
from .pointwise import WRITTEN_OUT
from .schedule import Schedule

_SUMMED = 2048  # entries over all runs. XLA hands a sum of twice as many to a library.


def suits_kernel(value: Value, schedule: Schedule, runs: int, projected: bool) -> bool:
    """Whether the steps of `runs` runs that advance together can be compiled as one kernel."""
    if not kernels_work():
        return False
    if isinstance(schedule.rule, Frozen) and not is_arithmetic(schedule.rule):
        return False
    sums = projected or (isinstance(value, Linear) and value.size > WRITTEN_OUT)
    return isinstance(value, Linear | Tabular) and not (sums and runs * value.size > _SUMMED)
