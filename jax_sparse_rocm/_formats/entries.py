"""Lists of entries: the form through which every conversion passes."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import (
    Array,
    broadcast_batch,
    copied,
    empty,
    is_traced,
    map_batch,
    may_be_padded,
    namespace,
    on_host,
    resize,
    take,
    with_rank,
    zeros,
)
from .._base.dtypes import is_inexact, widened
from .._base.indices import static_size
from .._base.opaque import call_opaque
from .._base.runtime_checks import raise_if_invalid
from .._base.scatter import MAX_CHAIN
from .._base.segments import read_segments
from .._base.status import merge_causes
from .._plans.grouping import Groups, expand_runs, first_chosen, group, take_padded
from .bits import is_nonzero, moved, rounded
from .capacity import find_overflow, narrow_sums, poison_values
from .dense_sums import add_entries, add_sorted
from .host_sums import dense_sums, get_sum_dtype


class Arrays(NamedTuple):
    """What a constructor takes, and the cause array of what went wrong in finding it."""

    arrays: tuple[Array, ...]
    cause: Array = None


class Entries(NamedTuple):
    """Values `[..., nse]` at int32 rows and columns, which are both -1 for padding.

    The indices have the rank of the values, and may be shared along batch axes.
    """

    data: Array
    row: Array
    col: Array
    shape: tuple[int, int]
    # The sorts by row and by column, each labelled with the other index, where a plan holds them.
    # Their order is None if it is that of the entries.
    sorts: tuple[Groups | None, Groups | None] = (None, None)
    cause: Array = None

    @property
    def T(self) -> "Entries":
        return self._replace(
            row=self.col, col=self.row, shape=self.shape[::-1], sorts=self.sorts[::-1]
        )

    def compressed(self) -> tuple[Array, Array, Array]:
        """The arrays of a CSR: the entries sorted stably by row, with padding last."""
        known = read_segments(self.sorts[0])
        known = known or group(on_host(self.row), self.shape[0], on_host(self.col))
        indptr, order, col = jax.tree.map(lambda x: with_rank(on_host(x), self.data.ndim), known)
        return permuted(self.data, order), col, indptr

    def resized(self, nse: int | None, check: bool) -> "Entries":
        """With room for exactly `nse` entries. To shrink, padding is moved to the end."""
        if nse is None:
            return self
        nse, (data, row, col) = static_size(nse, "nse"), map(on_host, self[:3])
        if nse >= data.shape[-1]:
            row, col = (resize(x, nse, -1) for x in (row, col))
            return Entries(moved(resize, data, nse, 0), row, col, self.shape, cause=self.cause)
        stored = row >= 0
        places = first_chosen(stored, nse)
        overflow = find_overflow(stored.sum(-1), nse, check)
        data = poison_values(moved(take_padded, data, places, 0), overflow)
        row, col = (take_padded(x, places, -1) for x in (row, col))
        return Entries(data, row, col, self.shape, cause=merge_causes(self.cause, overflow))

    def _scatter(self, add: Callable[..., Array], dtype: np.dtype) -> Array:
        """The dense array of `dtype`. `add` gets the values in the type that they are summed in."""
        (m, k), rank, cause = self.shape, self.data.ndim - 1, self.cause
        data, fill = self.data.astype(widened(self.data.dtype)), jnp.zeros((), dtype)
        if cause is not None:
            cause = cause if is_inexact(dtype) else raise_if_invalid(cause)
            # The result starts as NaN too, which costs less than another pass over it.
            data, fill = poison_values(data, cause), poison_values(fill, cause, 0)

        def one(fill: Array, data: Array, row: Array, col: Array) -> Array:
            out = jnp.broadcast_to(fill, (m, k))
            keys = (jnp.where(row < 0, m, row), col)
            return add(out, keys, data) if out.size and data.size else out

        operands = (with_rank(fill, rank), data, self.row, self.col)
        return call_opaque(functools.partial(map_batch, one, rank), *operands)

    def todense(self) -> Array:
        dtype = self.data.dtype
        sums = self._scatter(add_entries, widened(dtype))
        return rounded(sums, dtype) if is_inexact(dtype) else narrow_sums(sums, dtype)

    def sum_batch(self, axes: tuple[int, ...], dtype: np.dtype) -> Array:
        """The dense sum over these batch axes, as one matrix whose entries are those of all."""
        shared = tuple(axis for axis in axes if self.row.shape[axis] == 1)
        wide = widened(dtype)
        data = self.data.astype(wide).sum(shared, wide, keepdims=True)

        def merge(x: Array) -> Array:
            kept = [size for axis, size in enumerate(x.shape[:-1]) if axis not in axes]
            x = jnp.moveaxis(x, axes, range(-1 - len(axes), -1))
            return x.reshape(*kept, math.prod(x.shape[len(kept) :]))

        cause = self.cause
        cause = None if cause is None else with_rank(cause, data.ndim - 1).max(axes, initial=0)
        merged = Entries(merge(data), merge(self.row), merge(self.col), self.shape, cause=cause)
        return merged._scatter(add_sorted, dtype)

    def todense_on_host(self) -> Array:
        """The same as `todense` for a valid matrix, which compiles nothing."""
        dtype = self.data.dtype
        with np.errstate(all="ignore"):
            by_rows = self.data.ndim == 1 and self.sorts[0] is not None
            out = dense_sums(self.compressed(), self.shape) if by_rows else self._scattered()
            if out.dtype == dtype:
                return out
            return copied(out, dtype) if is_inexact(dtype) else narrow_sums(out, dtype)

    def _scattered(self) -> np.ndarray:
        data, row, col, (m, k), (by_row, _), _ = self
        if by_row is not None:  # The result is then written from front to back.
            data, col, indptr = self.compressed()
            row = expand_runs(indptr, col.shape[-1])
            row |= (m - 1 - row) >> 31
        batch = np.broadcast_shapes(data.shape[:-1], row.shape[:-1])
        count = math.prod(batch)
        places = row * np.intp(k)
        places += col
        if batch:
            places = places + np.arange(count).reshape(*batch, 1) * (m * k)
        if may_be_padded(row):
            places |= row >> 31
        longest = (
            np.bincount(row.ravel() + 1)[1:].max(initial=0) if row.shape[-1] > MAX_CHAIN else 0
        )
        # The last element takes the padding.
        out = zeros((count * m * k + 1,), get_sum_dtype(data.dtype, int(longest)))
        terms = broadcast_batch(on_host(data), batch).astype(out.dtype, copy=False)
        np.add.at(out, places.ravel(), terms.ravel())
        return out[:-1].reshape(*batch, m, k)


def permuted(x: Array, order: Array) -> Array:
    """`x` in another order along the last axis. Entries are often in that order already."""
    if order is not None and (is_traced(order) or (order[..., 1:] < order[..., :-1]).any()):
        return moved(take, on_host(x), order)
    return on_host(x)


def padded_at(index: Array, end: int) -> Array:
    """A new array of these indices, with `end` for padding."""
    if is_traced(index):
        return jnp.where(index < 0, end, index)
    out = empty(index.shape, np.int32)
    np.minimum(index.view(np.uint32), end, out=out.view(np.uint32))
    return out


def divided(x: Array, size: int) -> tuple[Array, Array]:
    """`divmod`, which NumPy does not vectorise."""
    quotient = x // size
    return quotient, x - quotient * size


def unraveled(places: Array, cols: int) -> tuple[Array, Array]:
    """The row and column of each place in a row-major matrix, both -1 for -1."""
    row, col = (x.astype(np.int32) for x in divided(places, cols or 1))
    return row, col | row >> 31


def from_dense(x: Array, nse: int | None, check: bool) -> Entries:
    """The nonzero elements of `x[..., M, K]`, row by row."""
    batch, shape = x.shape[:-2], x.shape[-2:]
    flat = on_host(x).reshape(*batch, math.prod(shape))
    stored = on_host(is_nonzero(flat))
    if is_traced(stored):
        if nse is None:
            raise ValueError("fromdense needs nse= for a traced array, to fix the result's size")
        static_size(flat.shape[-1], "the size of a traced dense matrix")
    counts = namespace(stored).count_nonzero(stored, axis=-1 if batch else None)
    nse = static_size(np.max(counts, initial=0) if nse is None else nse, "nse")
    places = first_chosen(stored, nse)

    row, col = unraveled(places, shape[1])
    cause = find_overflow(counts, nse, check) if nse < flat.shape[-1] else None
    data = poison_values(moved(take_padded, flat, places, 0), cause)
    return Entries(data, row, col, shape, cause=cause)
