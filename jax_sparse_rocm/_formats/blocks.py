"""Finds the blocks that hold a matrix's entries."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from .._base.arrays import (
    Array,
    is_traced,
    namespace,
    on_host,
    resize,
    resize_matrix,
    take,
)
from .._base.dtypes import is_inexact
from .._base.indices import LIMIT, static_size
from .._plans.grouping import expand_runs, first_chosen, group, take_padded
from .bits import is_nonzero, moved
from .capacity import narrow_sums
from .entries import Entries, divided, unraveled
from .host_sums import block_sums


class Blocks(NamedTuple):
    """Distinct blocks by row and then column, followed by padding."""

    data: Array  # [..., capacity, bm, bk]
    row: Array  # -1 for padding
    col: Array
    count: Array  # how many there are in all, which may be more than the capacity
    grid: tuple[int, int]


def as_blocksize(blocksize: Any) -> tuple[int, int]:
    if blocksize is None:
        raise ValueError("a block format needs blocksize=")
    pair = tuple(blocksize) if isinstance(blocksize, tuple | list) else (blocksize, blocksize)
    sizes = [static_size(size, "blocksize") for size in pair]
    if len(sizes) != 2 or 0 in sizes:
        raise ValueError(f"blocksize must be a positive integer or a pair of them, not {blocksize}")
    return sizes[0], sizes[1]


def grid_of(shape: tuple[int, ...], blocksize: tuple[int, int]) -> tuple[int, int]:
    return -(-shape[-2] // blocksize[0]), -(-shape[-1] // blocksize[1])


def _capacity(count: Array, nse: int | None, blocksize: tuple[int, int]) -> int:
    if nse is not None:
        return static_size(nse, "nse") // math.prod(blocksize)
    if is_traced(count):
        raise ValueError("a block format needs nse= for a traced pattern, to fix the result's size")
    return int(np.max(count, initial=0))


def blocks_of_dense(x: Array, blocksize: tuple[int, int], nse: int | None) -> Blocks:
    (bm, bk), (rows, cols), batch = blocksize, grid_of(x.shape, blocksize), x.shape[:-2]
    x = moved(resize_matrix, on_host(x), rows * bm, cols * bk)
    tiles = (
        x.reshape(*batch, rows, bm, cols, bk).swapaxes(-2, -3).reshape(*batch, rows * cols, bm, bk)
    )
    stored = on_host(is_nonzero(tiles).any((-2, -1)))
    count = stored.sum(-1)
    places = first_chosen(stored, _capacity(count, nse, blocksize)).astype(np.int32)
    row, col = unraveled(places, cols)
    return Blocks(moved(take_blocks, tiles, places), row, col, count, (rows, cols))


def take_blocks(data: Array, places: Array) -> Array:
    """The blocks at `places`, and zeros for -1."""
    xp, places = namespace(data, places), places[..., None, None]
    if data.shape[-3] == 0:
        batch = np.broadcast_shapes(data.shape[:-3], places.shape[:-3])
        return np.zeros((*batch, places.shape[-3], *data.shape[-2:]), data.dtype)
    if xp is np and math.prod(places.shape[:-3]) == 1:  # This copies whole blocks at a time.
        taken = np.take(on_host(data), places.ravel(), -3)
        taken[..., places.ravel() < 0, :, :] = 0
        return taken
    return xp.where(places < 0, data.dtype.type(0), xp.take_along_axis(on_host(data), places, -3))


@functools.partial(jax.jit, static_argnums=3)
def _compiled_scatter(data: Array, row: Array, col: Array, shape: tuple[int, int]) -> Array:
    return Entries(data, row, col, shape).todense()


def summed(entries: Entries) -> Array:
    """The entries as a dense array, whatever their cause."""
    if isinstance(entries.data, np.ndarray) and not is_traced(entries.row, entries.col):
        return entries.todense_on_host()
    if is_traced(*entries[:3]):
        return _compiled_scatter(*entries[:4])
    return summed(entries._replace(data=on_host(entries.data)))


def _sorted(row: Array, col: Array, grid: tuple[int, int]) -> tuple[Array, Array]:
    """Where each row starts in the order by row and then column, and that order."""
    _, by_col, row = group(col, grid[1], row)
    indptr, _, order = group(row, grid[0], by_col)
    return indptr, order


def _blocks_on_host(entries: Entries, blocksize: tuple[int, int], nse: int | None) -> Blocks:
    dtype, grid = entries.data.dtype, grid_of(entries.shape, blocksize)
    data, col, indptr = block_sums(entries.compressed(), grid, blocksize)
    count, row = np.asarray(col.size), expand_runs(indptr, col.size)
    capacity = _capacity(count, nse, blocksize)
    if ((col[1:] < col[:-1]) & (row[1:] == row[:-1])).any():
        _, order = _sorted(row, col, grid)
        data, col = np.take(data, order, 0), np.take(col, order)
    data = resize(data, capacity, 0, axis=0)
    with np.errstate(all="ignore"):
        data = data.astype(dtype, copy=False) if is_inexact(dtype) else narrow_sums(data, dtype)
    return Blocks(data, resize(row, capacity, -1), resize(col, capacity, -1), count, grid)


def blocks_of_entries(entries: Entries, blocksize: tuple[int, int], nse: int | None) -> Blocks:
    (bm, bk), grid = blocksize, grid_of(entries.shape, blocksize)
    most = min(entries.data.size, grid[0] * grid[1]) * bm * bk  # SciPy counts these in int32.
    if entries.data.ndim == 1 and not is_traced(*entries[:3]) and bm * bk > 1 and 0 < most < LIMIT:
        return _blocks_on_host(entries, blocksize, nse)
    (row, i), (col, j) = divided(entries.row, bm), divided(entries.col, bk)
    indptr, order = _sorted(row, col, grid)
    row = expand_runs(indptr, row.shape[-1])
    data, col, within = (moved(take, on_host(x), order) for x in (entries.data, col, i * bk + j))
    xp, padding = namespace(row, col), col >> 31
    changes = (xp.diff(row, prepend=np.int32(-1)) | xp.diff(col, prepend=np.int32(-1))) != 0
    starts = changes & (col >= 0)
    count = xp.count_nonzero(starts, axis=-1)
    capacity = _capacity(count, nse, blocksize)
    block = xp.cumsum(starts, -1, dtype=np.int32) - 1
    padding |= (capacity - 1 - block) >> 31
    data = summed(Entries(data, block | padding, within | padding, (capacity, bm * bk)))
    places = first_chosen(starts, capacity)
    rows, cols = (take_padded(x, places, -1) for x in (row, col))
    return Blocks(data.reshape(*data.shape[:-1], bm, bk), rows, cols, count, grid)
