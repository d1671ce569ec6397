"""Products and sums of sparse matrices. Each finds the result's pattern, and then its values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ._base.arrays import Array, is_traced, namespace, on_host, to_device
from ._base.automatic_axes import with_automatic_axes
from ._base.dtypes import is_inexact, is_narrow_integer
from ._base.indices import is_hypersparse, static_size
from ._base.segments import read_segments
from ._base.status import merge_causes
from ._formats.capacity import find_overflow, narrow_sums
from ._formats.matrix import SPARSE_OPERATORS, SparseMatrix
from ._formats.row_sharded import RowSharded
from ._formats.sparse_operands import check_shapes, factor, product_shape
from ._formats.unstructured import COO, CSC, CSR
from ._plans.entries import Walk
from ._plans.grouping import expand_runs
from ._plans.pattern import Pattern, find_pattern
from ._primitives.sparse_values import Factor, product_at, sum_duplicates_at
from ._products import as_dense, as_operand, as_term, is_one


@with_automatic_axes
def spgemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: ArrayLike | None = None,
    beta: ArrayLike = 1,
    nse: int | None = None,
    check: bool = True,
) -> SparseMatrix:
    """`alpha * (a @ b) + beta * c` for sparse `a[..., M, K]`, `b[..., K, N]` and `c[..., M, N]`.

    The result `[..., M, N]` is sorted and has no duplicates. It is a `CSC` or a `COO` if `a` is
    one, and otherwise a `CSR`. Its pattern never depends on the values: what cancels stays stored.
    `alpha` and `beta` are scalars and may be traced; a zero hides NaN in what it multiplies.

    Concrete patterns give the exact size, or are padded to `nse`. Traced ones need `nse`. Too small
    an `nse` and `check` are as in `fromdense`. To reuse a pattern, see `sddmm`.
    """
    a, b = _sparse(a, "a"), _sparse(b, "b")
    shape = product_shape(a, b)
    if c is not None:
        c = _sparse(c, "c")
        check_shapes(f"cannot add c of shape {c.shape} to a product of shape {shape}", shape, c)
    nse = None if nse is None else static_size(nse, "nse")
    given = ({} if alpha is None else {"alpha": alpha}) | ({} if c is None else {"beta": beta})
    for name, x in given.items():
        if np.ndim(as_dense(x, name)):
            raise ValueError(f"{name} must be a scalar, but it has shape {np.shape(x)}")
    matrices = [x for x in (a, b, c) if x is not None]
    is_integer = not any(is_inexact(x.dtype) for x in matrices)
    scalars = {
        name: as_term(x, name, is_integer)
        for name, x in given.items()
        if (is_integer and name == "alpha") or not is_one(x)
    }

    left, right = (_by_rows(x, a) for x in ((b, a) if isinstance(a, CSC) else (a, b)))
    addend = None if c is None else _by_rows(c, a)
    nothing = Walk(np.zeros(left.plan.shape[0] + 1, np.int32), np.full(1, -1, np.int32), None)
    walks = (_walk(left), _walk(right), nothing if addend is None else _walk(addend))
    traced = is_traced(*jax.tree.leaves(walks))
    if traced and nse is None:
        raise ValueError(
            "the patterns are traced, so the result's size is unknown; give spgemm(nse=) a "
            "capacity, close over the patterns, or reuse a result's with sddmm(pattern, a, b)"
        )
    found = find_pattern(*walks, right.plan.shape[1], nse)
    overflow = find_overflow(found.count, found.indices.shape[-1], check, note=" or more" * traced)
    cause = merge_causes(overflow, *(x._require_valid() for x in matrices))
    return _result(a, shape, found, cause, lambda at: product_at(at, left, right, addend, scalars))


@with_automatic_axes
def _add(a: SparseMatrix, b: Any, subtracts: bool) -> SparseMatrix:
    """`a + b` or `a - b`. With a traced pattern it has room for the entries of both."""
    a, b = _sparse(a, "a"), _sparse(b, "b")
    verb = "subtract" if subtracts else "add"
    shape = check_shapes(f"cannot {verb} shapes {a.shape} and {b.shape}", a.shape, b)
    if subtracts and a.dtype == b.dtype == bool:
        raise TypeError("matrices of bool cannot be subtracted; see astype")
    cause = merge_causes(a._require_valid(), b._require_valid())
    entry_count = sum(x.nse * math.prod(x._indices[0].shape[:-1]) for x in (a, b))
    row_count = shape[-1 if isinstance(a, CSC) else -2]
    is_local = not any(isinstance(x, RowSharded) for x in (a, b))
    if is_local and is_hypersparse(row_count, entry_count) and entry_count:
        return _add_compacted(a, b, subtracts, cause)
    left, right = _by_rows(a, a), _by_rows(b, a)
    (m, n), walks = left.plan.shape, (_walk(left), _walk(right))
    line = np.arange(m + 1, dtype=np.int32)
    traced = is_traced(*jax.tree.leaves(walks))
    nse = static_size(a.nse + b.nse, "the two nse together") if traced else None
    found = find_pattern(Walk(line, line[:m], None), *walks, n, nse)
    return _result(a, shape, found, cause, lambda at: _add_values(at, left, right, subtracts))


@functools.partial(jax.jit, static_argnames="subtracts", inline=True)
@with_automatic_axes
def _add_values(pattern: Factor, a: Factor, b: Factor, subtracts: bool) -> Array:
    """`a + b` or `a - b` at the pattern, `[..., nse]`, in the type that `jnp.add` gives."""
    dtype = np.dtype(jnp.result_type(a.values.dtype, b.values.dtype))
    sums = [sum_duplicates_at(pattern, x, dtype) for x in (a, b)]
    if is_narrow_integer(dtype):
        sums = [narrow_sums(x, dtype).astype(x.dtype) for x in sums]
    left, right = jnp.broadcast_arrays(*sums)
    return (left - right if subtracts else left + right).astype(dtype)


def _add_compacted(a: SparseMatrix, b: SparseMatrix, subtracts: bool, cause: Array) -> SparseMatrix:
    """`_add` on the rows that have entries, so that only the result takes memory for each row."""
    if isinstance(a, CSC):
        return _add_compacted(a.T, b.T, subtracts, cause).T
    coordinates = [x._coordinates() for x in (a, b)]
    xp = namespace(*jax.tree.leaves(coordinates))
    used = xp.sort(xp.concatenate([row.ravel() for row, _ in coordinates]))

    def compact(x: SparseMatrix, row: Array, col: Array) -> COO:
        row = xp.where(row < 0, -1, xp.searchsorted(used, row))
        return COO((x._values, row, col), shape=(used.size, x.shape[-1]), transpose_plan=False)

    total = _add(compact(a, *coordinates[0]), compact(b, *coordinates[1]), subtracts)
    entries = total._entries()
    row = xp.where(entries.row < 0, -1, used[entries.row])
    entries = entries._replace(row=row, shape=a._shape, sorts=(None, None), cause=cause)
    format: Any = COO if isinstance(a, COO) else CSR
    return format._from_entries(
        entries, None, True, None, a._has_transpose_plan, total._indices[0].ndim == 1
    )


SPARSE_OPERATORS["@"] = spgemm
SPARSE_OPERATORS["+"] = functools.partial(_add, subtracts=False)
SPARSE_OPERATORS["-"] = functools.partial(_add, subtracts=True)


def _sparse(x: Any, name: str) -> SparseMatrix:
    x = as_operand(x, name)
    if not isinstance(x, SparseMatrix):
        raise TypeError(f"{name} must be a sparse matrix; for a dense operand, see spmm")
    x._check_leaf_types()
    return x


def _by_rows(x: SparseMatrix, first: SparseMatrix) -> Factor:
    """An operand, transposed if the result is a CSC, which is computed as its transpose."""
    operand = factor(x)
    return operand._replace(plan=operand.plan.T) if isinstance(first, CSC) else operand


def _walk(x: Factor) -> Walk:
    """The indptr and indices by rows, derived on the host if a concrete plan lacks them."""
    plan = x.plan
    if plan.by_row is None:
        plan = jax.tree.map(on_host, plan)
    indptr, indices = read_segments(plan.walk()[:2])
    return Walk(indptr, indices, None)


def _result(
    first: SparseMatrix,
    shape: tuple[int, ...],
    found: Pattern,
    cause: Array,
    values: Callable[[Factor], Array],
) -> SparseMatrix:
    """The matrix with this pattern by rows, in the format of `first`."""
    indptr, col = found[:2]
    format: Any = COO if isinstance(first, COO) else CSR
    indices = (col, indptr)
    if format is COO:
        indices = (namespace(col).where(col < 0, -1, expand_runs(indptr, col.shape[-1])), col)
    core = (shape[-1], shape[-2]) if isinstance(first, CSC) else shape[-2:]
    # The indices are known to be in their stored form, so they skip the constructor's checks.
    bare = format._assemble(col, indices, None, core)
    plan = bare._build_plan(cause, first._has_transpose_plan)
    indices, plan = to_device((indices, plan), first._indices[0])
    pattern = format._assemble(indices[0], indices, plan, core, cause is None)
    out = pattern.with_data(values(pattern._get_operand(True)))
    return out.T if isinstance(first, CSC) else out
