import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

from jaxtd import MRP, RawProcess, garnet, random_walk, ring

GOOD = {"transitions": [[0.5, 0.5], [0.25, 0.75]], "rewards": [1, 2], "discount": 0.9}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[0.5, 0.5]]}, r"transitions must be square.*\(1, 2\)"),
        ({"transitions": np.zeros((0, 0))}, "transitions must be square"),
        ({"transitions": [[1], [0, 1]]}, "transitions must be a rectangular array"),
        ({"transitions": np.eye(2) + 0j}, "transitions must be .* real"),
        ({"transitions": [[1, 0], [np.nan, 1]]}, r"transitions\[1, 0\] is NaN"),
        ({"transitions": csr_array([[1, 0], [np.nan, 1]])}, r"transitions\[1, 0\] is NaN"),
        ({"transitions": [[1.5, -0.5], [0, 1]]}, r"transitions\[0, 1\] is -0.5"),
        ({"transitions": csr_array([[0.5, 0.25], [0.5, 0.75]])}, "transpose"),
        ({"transitions": [[0.5, 0.5], [0, 0]]}, "row 1 sums to 0,.*terminal"),
        ({"transitions": [[0.5, 0.5], [0.25, 0.75 + 1e-12]]}, "row 1 sums to 1.000000000001"),
        ({"rewards": [1, 2, 3]}, r"rewards has shape \(3,\)"),
        ({"rewards": [1, np.inf]}, r"rewards\[1\] is inf"),
        ({"discount": 1.01}, "discount must be one number from 0 to 1, not 1.01"),
        ({"discount": -0.1}, "discount must be one number from 0 to 1"),
        ({"discount": [0.9, 0.9]}, "discount must be one number"),
        ({"discount": np.nan}, "discount is NaN"),
        ({"discount": 1}, r"states \[0, 1\] cannot reach"),
        ({"terminal": [2]}, "terminal names 2"),
        ({"terminal": [True]}, "terminal is a mask of 1"),
        ({"terminal": [0, 1]}, "Every state is terminal"),
        ({"start": [1]}, "start must hold one weight for each state"),
        ({"start": [2, -1]}, r"start\[1\] is -1"),
        ({"start": [0, 0]}, "start is 0 everywhere"),
        ({"start": [1, 1], "terminal": [1]}, r"start has weight on terminal states \[1\]"),
        ({"states": ["a"]}, "states has 1 labels"),
        ({"states": ["a", "a"]}, "states holds 'a' 2 times"),
    ],
)
def test_mrp_names_the_cause(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MRP(**GOOD | change)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RawProcess(np.eye(2), [0]), r"true_values has shape \(1,\)"),
        (lambda: RawProcess(np.ones((2, 3)), [0, 0]), "matrix must be square"),
        (lambda: garnet(3, 4, key=jax.random.key(0)), "branching must be at most n = 3"),
        (lambda: garnet(3, 2, key=0), "key must be one JAX key"),
        (lambda: ring(0), "n must be at least 1"),
        (lambda: ring(3, 0.8, 0.8), r"forward \+ backward"),
        (lambda: random_walk(3, 2), "right must be one number from 0 to 1"),
        (lambda: random_walk(3, payoffs=(1,)), "payoffs must be two numbers"),
    ],
)
def test_other_constructors_name_the_cause(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize("make", [lambda: MRP(**GOOD), lambda: RawProcess(np.eye(2), [0, 0])])
def test_float64_off_gives_the_line_that_fixes_it(make):
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        make()
