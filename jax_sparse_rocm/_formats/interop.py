"""To and from SciPy and `jax.experimental.sparse`, each imported only when it is used."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._base.arrays import (
    Array,
    copy_array,
    may_be_padded,
    namespace,
    on_host,
    to_device,
)
from .._base.dtypes import is_inexact, is_narrow_integer, widened
from .._base.indices import HOLE, index_arrays, normal_indices, normal_indptr, static_shape
from .._base.scatter import MAX_CHAIN
from .._plans.grouping import expand_runs
from .bits import masked
from .capacity import poison_values
from .entries import Entries, padded_at


def scipy_arrays(m: Any, format: str) -> tuple[Array, ...]:
    """The constructor's arrays for a SciPy matrix, in the format that SciPy calls `format`."""
    import scipy.sparse

    if not scipy.sparse.issparse(m):
        raise TypeError(f"expected a SciPy sparse array or matrix, not {type(m).__name__}")
    if m.ndim != 2:
        raise ValueError(f"a SciPy matrix must have two axes, but it has shape {m.shape}")
    static_shape(m.shape)
    if m.format != format:
        _check_before_conversion(m)
        m = sum_scipy_duplicates(m, format)
    return (m.data, m.row, m.col) if format == "coo" else (m.data, m.indices, m.indptr)


def sum_scipy_duplicates(m: Any, format: str) -> Any:
    """`m.asformat(format)`. SciPy would sum a COO's duplicates in their own type.

    Integers are widened if a sum does not fit, and floats are summed in double precision.
    """
    if m.format != "coo" or m.has_canonical_format or m.dtype.itemsize == 8 == m.dtype.alignment:
        return m.asformat(format)
    is_integer = m.dtype.kind in "biu"
    if not is_integer and np.bincount(m.row).max(initial=0) <= MAX_CHAIN:
        return m.asformat(format)
    wide = np.int64 if is_integer else np.promote_types(m.dtype, np.float64)
    out = type(m)((m.data.astype(wide), m.coords), shape=m.shape).asformat(format)
    narrow = out.data.astype(m.dtype)
    out.data = out.data if is_integer and not np.array_equal(narrow, out.data) else narrow
    return out


def _check_before_conversion(m: Any) -> None:
    """SciPy's conversions trust the indices, and write out of bounds when they are wrong."""
    if m.format == "coo":
        type(m)((m.data, m.coords), shape=m.shape)  # This constructor checks them.
    elif m.format in ("csr", "csc", "bsr"):
        runs, width = np.floor_divide(m.shape, getattr(m, "blocksize", 1)).tolist()
        if m.format == "csc":
            runs, width = width, runs
        indptr, _ = normal_indptr(m.indptr, runs, min(len(m.indices), len(m.data)), 0)
        if (normal_indices(m.indices, width, 0, indptr[-1:])[0] == HOLE).any():
            raise ValueError(f"the indices hold {HOLE}, which is out of range")


def to_scipy(arrays: Sequence[Array], shape: tuple[int, int], format: str) -> Any:
    """A SciPy array with copies of one matrix's own, so that it keeps duplicates and the order."""
    import scipy.sparse

    data, first, second = map(np.asarray, arrays)
    dtype = widened(data.dtype) if is_inexact(data.dtype) else data.dtype
    is_copy = may_be_padded(first)
    if is_copy:
        stored = first >= 0
        data, first = data[stored], first[stored]
        if format == "coo":
            second = second[stored]
        else:
            second = second - np.searchsorted(np.flatnonzero(~stored), second).astype(np.int32)
    data = data.astype(dtype, copy=False)
    own = (data, (first, second)) if format == "coo" else (data, first, second)
    m = getattr(scipy.sparse, f"{format}_array")(own, shape=shape, copy=not is_copy)
    may_wrap = is_narrow_integer(dtype) and not m.has_canonical_format
    if may_wrap and sum_scipy_duplicates(m.tocoo(), "csr").dtype != dtype:
        m.data = m.data.astype(np.int32)  # SciPy's own sums of the duplicates would wrap.
    return m


def jax_format(m: Any) -> str | None:
    """ "coo" for a BCOO, "csr" for a BCSR, and otherwise None."""
    from jax.experimental import sparse

    return "coo" if isinstance(m, sparse.BCOO) else "csr" if isinstance(m, sparse.BCSR) else None


def bcoo_entries(m: Any, format: str) -> tuple[Entries, tuple[Array, ...] | None]:
    """The entries of a BCOO or BCSR, and its arrays if they can serve `format` with no sort."""
    if jax_format(m) is None:
        raise TypeError(f"expected a BCOO or a BCSR, not {type(m).__name__}")
    if m.ndim < 2:
        raise ValueError(f"a matrix has at least two axes, but this has shape {m.shape}")
    *batch, rows, cols = static_shape(m.shape)
    indptr = cause = None
    if jax_format(m) == "csr" and not m.n_dense:
        col, indptr = index_arrays(("indices", "indptr"), (m.indices, m.indptr))
        indptr, cause = normal_indptr(indptr, rows, col.shape[-1], 0)
        row = expand_runs(indptr, col.shape[-1])
    else:
        m = m.to_bcoo() if jax_format(m) == "csr" else m
        if m.n_batch != len(batch) or m.n_dense:
            m = m.update_layout(n_batch=len(batch), n_dense=0, on_inefficient=None)
        indices = on_host(m.indices)
        pair = (indices[..., 0].copy(), indices[..., 1].copy())  # Strided passes are slow.
        row, col = index_arrays(("row", "col"), pair)
        # A BCOO counts negative indices from the end.
        row, col = (
            x + (x < 0).astype(x.dtype) * size if may_be_padded(x) else x
            for x, size in ((row, rows), (col, cols))
        )
    # These formats mark padding with indices that are out of range.
    stored = (row >= 0) & (row < rows) & (col >= 0) & (col < cols)
    padding = stored.astype(np.int32) - 1
    row, col = (x.astype(np.int32, copy=False) | padding for x in (row, col))
    data = m.data
    if data.shape[:-1] != tuple(batch):
        data = jnp.broadcast_to(data, (*batch, data.shape[-1]))
    ready = None
    if indptr is not None and format == "csr":
        ready = (data, namespace(col).where(col < 0, np.int32(HOLE), col), indptr)
    return Entries(data, row, col, (rows, cols), cause=cause), ready


def to_bcoo(entries: Entries, shape: tuple[int, ...]) -> Any:
    from jax.experimental import sparse

    data, row, col = entries[:3]
    data = poison_values(data, entries.cause)
    indices = namespace(row, col).stack(list(map(padded_at, (row, col), entries.shape)), axis=-1)
    data = masked(data, row >= 0) if may_be_padded(row) else copy_array(data)
    return sparse.BCOO((data, to_device(indices, data)), shape=shape)
