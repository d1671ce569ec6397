"""Adds one concrete matrix's entries into place with SciPy, whose loops are faster than NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.arrays import resize, zeros
from .._base.dtypes import is_inexact, widened
from .._base.indices import normal_indptr
from .._base.scatter import MAX_CHAIN


class _Cleared(np.ndarray):
    """Zeros. SciPy would clear them again, and so touch every page once more."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is not ... or value != 0:
            super().__setitem__(key, value)


def get_sum_dtype(dtype: np.dtype, max_terms: int) -> np.dtype:
    """The type in which the host adds so many duplicates in sequence."""
    is_long = max_terms > MAX_CHAIN and is_inexact(dtype)
    return np.promote_types(widened(dtype), np.float64) if is_long else widened(dtype)


def _csr(arrays: Sequence[np.ndarray], shape: tuple[int, int]) -> Any:
    """Empty rows are added to fill `shape`. Padding must lie past the last row."""
    import scipy.sparse

    data, col, indptr = arrays
    # SciPy trusts the indices, and a matrix's leaves may be anything.
    indptr = normal_indptr(resize(indptr, shape[0] + 1, indptr[-1]), shape[0], col.size, 0)[0]
    data = data.astype(widened(data.dtype), copy=False)
    m = scipy.sparse.csr_array((data, col, indptr), shape=shape)
    m.check_format()
    if col.size > MAX_CHAIN and not m.has_canonical_format:
        m.data = m.data.astype(get_sum_dtype(m.dtype, np.diff(indptr).max()), copy=False)
    return m


def dense_sums(arrays: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """A CSR as a dense array of the type that it is summed in."""
    m = _csr(arrays, shape)
    out = zeros(shape, m.dtype)
    m.toarray(out=out.view(_Cleared))
    return out


def block_sums(
    arrays: Sequence[np.ndarray], grid: tuple[int, int], blocksize: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A CSR as an unsorted BSR of the type that it is summed in. Blocks must exceed 1 x 1."""
    m = _csr(arrays, (grid[0] * blocksize[0], grid[1] * blocksize[1])).tobsr(blocksize)
    return m.data, m.indices.astype(np.int32), m.indptr.astype(np.int32)
