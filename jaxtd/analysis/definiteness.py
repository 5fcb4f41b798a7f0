"""Positive definiteness of S, by its eigenvalues or Gershgorin's discs. A large S stays sparse."""

import numpy as np
import scipy.sparse

from .._linalg.lanczos import DENSE_SIZE, largest_eigenvalue
from ..rules.td import TD
from .claims import Assumption, holds


def definite(td: TD) -> Assumption:
    """That S is positive definite on the states that are updated.

    It is judged with S scaled to a unit diagonal, so that rare states are not lost in rounding.
    """
    if (experience := td.process.experience()) is not None and experience.on_policy:
        return holds("S is positive definite, as it always is on-policy", True)
    matrix = scipy.sparse.csr_array(td.symmetric.matrix())
    used = involved_states(td)
    statement = "S is positive definite, by its least eigenvalue at unit diagonal"
    if not used.size:
        return Assumption(statement, 0, ">", 0)
    sizes = np.abs(matrix.diagonal()[used])
    scale = scipy.sparse.diags_array(np.where(sizes > 0, sizes, 1) ** -0.5)
    matrix = scipy.sparse.csr_array(matrix[used][:, used])
    dominance = matrix.diagonal() + sizes - abs(matrix).sum(axis=1)
    matrix = scale @ matrix @ scale
    if used.size <= DENSE_SIZE:
        return Assumption(statement, np.linalg.eigvalsh(matrix.toarray())[0], ">", 1e-13)
    if np.all(dominance > 1e-12 * sizes):  # Gershgorin's bound spares a large eigenproblem.
        return Assumption(statement, np.min(dominance / sizes), ">", 1e-13)
    shift = abs(matrix).sum(axis=1).max()
    least = shift - largest_eigenvalue(shift * scipy.sparse.eye_array(used.size) - matrix)
    return Assumption(f"{statement}, less the error of Lanczos' method", least, ">", 0)


def involved_states(td: TD) -> np.ndarray:
    """The states with an entry in their row or column of A."""
    entries = abs(td.symmetric.matrix()) + float(td.h) * abs(td.rotation.matrix())
    return np.flatnonzero(entries.sum(axis=1))
