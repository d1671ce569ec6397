"""Checks shapes and index arrays, and gives indices one form: int32, 0-based, padding below 0.

A concrete index that is out of range raises. A traced one is stored as padding, and gives a cause
array that makes the matrix invalid.
"""

import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from .arrays import (
    Array,
    broadcast_batch,
    broadcast_shapes,
    copied,
    find_batch_maximum,
    is_traced,
    namespace,
    on_host,
    with_rank,
)
from .status import Cause, make_cause, merge_causes

LIMIT = 2**31

# Padding inside a row of a CSR, which a BCSR may have. A -1 there is refused as a mistake, but a
# matrix's own arrays must always rebuild it.
HOLE = -(2**31)


def static_size(value: Any, name: str) -> int:
    if is_traced(value):
        raise TypeError(f"{name} must be static, but it is traced; pass Python integers")
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must hold integers, not {value!r}") from None
    if not 0 <= size < LIMIT:
        raise ValueError(f"{name} must be at least 0 and below 2^31, not {size}")
    return size


def static_shape(shape: Any) -> tuple[int, ...]:
    if is_traced(shape):
        raise TypeError("shape must be static, but it is traced; pass Python integers")
    if not isinstance(shape, Sequence | np.ndarray | jnp.ndarray) or len(shape) < 2:
        raise ValueError(f"shape must be (rows, columns), not {shape!r}")
    return tuple(static_size(size, "shape") for size in shape)


def index_arrays(names: Sequence[str], arrays: Sequence[Array]) -> list[Array]:
    """Signed arrays of 32 bits or more with one batch shape, on the host unless they are traced."""
    found = []
    for name, x in zip(names, map(on_host, arrays), strict=True):
        if x.ndim == 0:
            raise ValueError(f"{name} must have at least one axis, but it is a scalar")
        if x.size and getattr(x.dtype, "kind", "") not in ("i", "u"):
            raise TypeError(f"{name} must hold integers of at most 64 bits, not {x.dtype}")
        if x.dtype.itemsize < 4 or x.size == 0:
            x = x.astype(np.int32)
        elif x.dtype.kind == "u":
            x = _signed(x)
        found.append(x)
    try:
        batch = broadcast_shapes(*(x.shape[:-1] for x in found))
    except ValueError:
        shapes = " and ".join(f"{n} {x.shape}" for n, x in zip(names, found, strict=True))
        raise ValueError(f"the leading axes of {shapes} differ") from None
    return [broadcast_batch(x, batch) for x in found]


def _signed(x: Array) -> Array:
    """What does not fit stays out of range, and never becomes padding."""
    x = x if is_traced(x) else x.astype(np.uint64)
    signed = np.dtype(f"i{x.dtype.itemsize}")
    return namespace(x).minimum(x, x.dtype.type(np.iinfo(signed).max)).astype(signed)


def _first(name: str, x: np.ndarray, bad: np.ndarray) -> str:
    where = np.unravel_index(bad.argmax(), bad.shape)
    return f"{name}[{', '.join(map(str, where))}] = {x[where]}"


def _rebased(x: Array, base: int) -> Array:
    x = x - base if base else x
    return x.astype(np.int32) if is_traced(x) else copied(x, np.int32)


def normal_indptr(indptr: Array, runs: int, nse: int, base: int) -> tuple[Array, Array]:
    """The stored form, and the cause array."""
    if indptr.shape[-1] != runs + 1:
        raise ValueError(
            f"indptr must have length {runs + 1} for this shape, not {indptr.shape[-1]}"
        )
    first, last = indptr[..., :1], indptr[..., -1:]
    falls = indptr[..., 1:] < indptr[..., :-1]
    if is_traced(indptr):
        is_bad = ((first != base) | (last - base > nse)).any(-1) | falls.any(-1)
        return jnp.where(is_bad[..., None], 0, _rebased(indptr, base)), make_cause(
            is_bad, Cause.INDPTR
        )
    if (first != base).any():
        hint = "; 1-based arrays need index_base=1" if (first == 1).all() else ""
        raise ValueError(f"{_first('indptr', first, first != base)}, but it must be {base}{hint}")
    if falls.any():
        falls = np.concatenate([np.zeros_like(first, bool), falls], axis=-1)
        raise ValueError(
            f"indptr must not decrease, but it does at {_first('indptr', indptr, falls)}"
        )
    if (last > nse + base).any():
        where = _first("indptr", indptr, indptr > nse + base)
        raise ValueError(f"{where} is out of range: there are only {nse} entries")
    return _rebased(indptr, base), None


def _lies_within(x: np.ndarray, low: int, high: int) -> bool:
    return x.size == 0 or (x.min() >= low and x.max() < high)


def _plain_indices(x: np.ndarray, bound: int, base: int, used: Array) -> np.ndarray | None:
    """`normal_indices` in few passes, or None if there is a hole or an index to look into."""
    size = x.shape[-1]
    start = int(used.min(initial=size))
    if not _lies_within(x[..., :start], base, bound + base):
        return None
    out = _rebased(x, base)
    if start < size:
        tail = np.arange(start, size, dtype=np.int32) >= used
        if not _lies_within(x[..., start:][~tail], base, bound + base):
            return None
        out[..., start:][tail] = -1
    return out


def is_in_range(x: Array, bound: int, base: int) -> Array:
    return (x >= base) & (x <= bound + base - 1)


def _check_range(
    name: str, x: Array, bound: int, base: int, is_padding: Array
) -> tuple[Array, Array]:
    """Which indices are in range, and the cause array for those that are not padding either."""
    inside = is_in_range(x, bound, base)
    bad = ~inside & ~is_padding
    if is_traced(bad):
        return inside, make_cause(bad.any(-1), Cause.INDEX)
    if bad.any():
        hint = ""
        if base == 0 and (x[bad] == bound).all() and not (x[inside] == 0).any():
            hint = "; 1-based arrays need index_base=1"
        elif base == 1 and (x[bad] == 0).any():
            hint = "; with index_base=1 the first index is 1, and padding is -1"
        raise ValueError(
            f"{_first(name, x, bad)} is out of range for an axis of length {bound}{hint}"
        )
    return inside, None


def normal_indices(x: Array, bound: int, base: int, used: Array) -> tuple[Array, Array]:
    """A CSR's stored indices, and the cause array. Padding lies from `used` on, or is HOLE."""
    xp = namespace(x, used)
    if xp is np and (plain := _plain_indices(x, bound, base, used)) is not None:
        return plain, None
    tail = with_rank(xp.arange(x.shape[-1], dtype=np.int32), x.ndim) >= used
    inside, cause = _check_range("indices", x, bound, base, tail | (x == HOLE))
    kept = xp.where(inside, _rebased(x, base), np.int32(HOLE))
    return xp.where(tail, np.int32(-1), kept), cause


def normal_block_cols(x: Array, bound: int, base: int) -> tuple[Array, Array]:
    """A Blocked-ELL's stored columns, and a cause for each row. Padding is -1, or 0 if 1-based."""
    inside, cause = _check_range("block_cols", x, bound, base, (x == -1) | (x == base - 1))
    return namespace(x).where(inside, _rebased(x, base), np.int32(-1)), cause


def normal_coordinates(
    row: Array, col: Array, shape: tuple[int, int], base: int
) -> tuple[Array, Array, Array]:
    """A COO's stored indices, and the cause array. Padding has a -1, or is the pair `shape`."""
    (m, k), xp = shape, namespace(row, col)
    if xp is np and _lies_within(row, base, m + base) and _lies_within(col, base, k + base):
        return _rebased(row, base), _rebased(col, base), None
    for name, x, bound in (("row", row, m), ("col", col, k)):
        if xp is not np and not is_traced(x):  # It can be refused whatever the other holds.
            _check_range(name, x, bound, base, (x == -1) | (x - base == bound))
    is_past_end = (row - base == m) & (col - base == k)
    has_row, row_cause = _check_range("row", row, m, base, (row == -1) | is_past_end)
    has_col, col_cause = _check_range("col", col, k, base, (col == -1) | is_past_end)
    row, col = (xp.where(has_row & has_col, _rebased(x, base), np.int32(-1)) for x in (row, col))
    return row, col, merge_causes(row_cause, col_cause)


def find_one_based(data: Array, row: Array, col: Array, shape: tuple[int, int]) -> Array:
    """The cause array for a 1-based COO whose only index out of range is the pair `shape`.

    That pair marks padding too. It is taken for an entry if it occurs once, has a value other than
    zero or NaN, and there are other entries, but none in the first row or the first column.
    """
    if not is_traced(row, col) and row.max(initial=-1) != shape[0]:
        return None
    is_pair = (row == shape[0]) & (col == shape[1])
    is_stored = is_in_range(row, shape[0], 0) & is_in_range(col, shape[1], 0)
    is_suspect = is_stored.any(-1) & ~(is_stored & ((row == 0) | (col == 0))).any(-1)
    is_suspect &= is_pair.sum(-1) == 1
    if not is_traced(is_suspect) and not is_suspect.any():
        return None
    data = on_host(data)
    if data.shape[-1:] != row.shape[-1:] or data.dtype.kind in "OSU":
        return None  # The constructor refuses these values.
    rank = max(data.ndim, row.ndim)
    has_value = with_rank(is_pair, rank) & with_rank((data != 0) & (data == data), rank)
    is_lost = has_value.any(-1) & with_rank(is_suspect, rank - 1)
    if is_traced(is_lost):
        # A vmap over the values must not give each item a plan of its own.
        return make_cause(is_suspect & find_batch_maximum(has_value), Cause.INDEX)
    if is_lost.any():
        raise ValueError(
            f"the entry at {shape} is out of range, and no index is 0: 1-based arrays need "
            'index_base=1. If it is padding, give it the value 0, or pass mode="drop"'
        )
    return None


def is_hypersparse(length: int, entry_count: int) -> bool:
    """Whether temporaries as long as an axis would be large, and far larger than the entries."""
    return length > max(4 * entry_count, 2**20)
