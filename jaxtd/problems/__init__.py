"""Classic problems of TD learning, each with its usual start.

>>> problem = baird()
>>> run = simulate(problem.td, problem.start, [10.0])
"""

from .classic import (
    baird,
    boyan,
    example_4_1,
    random_walk_5,
    random_walk_19,
    random_walk_1000,
    spiral,
)
from .policy_evaluation import four_rooms, mountain_car, taxi
from .problem import ControlProblem, Problem

__all__ = [
    "ControlProblem",
    "Problem",
    "baird",
    "boyan",
    "example_4_1",
    "four_rooms",
    "mountain_car",
    "random_walk_5",
    "random_walk_19",
    "random_walk_1000",
    "spiral",
    "taxi",
]
