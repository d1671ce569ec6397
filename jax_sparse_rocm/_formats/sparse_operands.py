"""Sparse matrices as the operands of sparse-sparse operations."""

import jax
import numpy as np

from .._base.arrays import evaluate_unless_traced
from .._primitives.sparse_values import Factor
from .matrix import SparseMatrix
from .unstructured import COO, CSC, CSR


def factor(a: SparseMatrix) -> Factor:
    """The values, an entry plan and the status. A concrete pattern stays concrete under `jit`."""
    a._require_valid()
    with evaluate_unless_traced(*jax.tree.leaves(a)):
        if not isinstance(a, CSR | CSC | COO):
            a = a.asformat(COO)  # It keeps the values in their order.
    with evaluate_unless_traced(a._indices[0]):
        operand = a._get_operand(True)
    if a._values.shape[-1:] != (operand.plan.nse,):
        raise ValueError(f"the matrix has {a.nse} values for a pattern of {operand.plan.nse}")
    return operand


def check_shapes(problem: str, shape: tuple[int, ...], *others: SparseMatrix) -> tuple[int, ...]:
    """The common shape of matrices with the rows and columns of `shape`."""
    if any(other.shape[-2:] != shape[-2:] for other in others):
        raise ValueError(f"{problem}: the rows or columns differ")
    try:
        return np.broadcast_shapes(shape[:-2], *(x.shape[:-2] for x in others)) + shape[-2:]
    except ValueError:
        raise ValueError(f"{problem}: the batch axes differ") from None


def product_shape(a: SparseMatrix, b: SparseMatrix) -> tuple[int, ...]:
    problem = f"cannot multiply shapes {a.shape} and {b.shape}"
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"{problem}: the contracted lengths differ")
    batch = check_shapes(problem, a.shape[:-2] + b.shape[-2:], b)[:-2]
    return (*batch, a.shape[-2], b.shape[-1])
