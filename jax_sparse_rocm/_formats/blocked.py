"""The block formats. Each plans like an unstructured matrix over its grid of blocks."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from .._base.arrays import Array, may_be_padded, namespace, on_host, with_rank, zeros
from .._base.indices import index_arrays, normal_block_cols, static_size
from .._base.status import PlanKind
from .._plans import packing
from .._plans.blocks import BlockPlan
from .._plans.entries import EntryPlan
from .._plans.grouping import group
from . import interop
from .bits import moved
from .blocks import Blocks, as_blocksize, blocks_of_dense, blocks_of_entries, grid_of, take_blocks
from .capacity import find_overflow, poison_values
from .entries import Arrays, Entries
from .oriented import Oriented
from .unstructured import canonicalize_compressed, get_compressed_coordinates, read_scipy_entries

# From this many elements on, NumPy copies a block faster than it adds them one by one.
_WHOLE_BLOCK = 4


class _Blocked(Oriented):
    __slots__ = ()

    @abc.abstractmethod
    def _stored_blocksize(self) -> tuple[int, int]: ...

    @abc.abstractmethod
    def _grid_plan(self) -> EntryPlan: ...

    @abc.abstractmethod
    def _block_coordinates(self) -> tuple[Array, Array]:
        """Each block's row and column in the stored grid, both -1 for padding."""

    @abc.abstractmethod
    def _block_indptr(self) -> Array:
        """Where each row of the stored grid starts among the blocks of one concrete matrix."""

    @classmethod
    @abc.abstractmethod
    def _arrays_of_blocks(cls, blocks: Blocks, nse: int | None, check: bool) -> Arrays: ...

    @property
    def blocksize(self) -> tuple[int, int]:
        """The rows and columns of a block."""
        return self._oriented(self._stored_blocksize())

    def _get_grid_shape(self) -> tuple[int, int]:
        return grid_of(self._oriented(self._shape), self._stored_blocksize())

    def _kernel_plan(self) -> BlockPlan:
        shape, blocksize = self._oriented(self._shape), self._stored_blocksize()
        plan = BlockPlan(self._grid_plan(), shape, blocksize, self._width, False)
        return plan if self._by_rows else plan.T

    def _coordinates(self) -> tuple[Array, Array]:
        (bm, bk), (m, k), width = self._stored_blocksize(), self._oriented(self._shape), self._width
        row, col = self._block_coordinates()
        xp, batch = namespace(row, col), row.shape[:-1]
        row, col = (x.reshape(*batch, row.shape[-1] // width, 1, width, 1) for x in (row, col))
        i = with_rank(np.arange(bm, dtype=np.int32)[:, None, None], row.ndim)
        j = with_rank(np.arange(bk, dtype=np.int32), row.ndim)
        # Only the last step is as large as the result.
        i = xp.where((row >= 0) & (i < m - row * bm), row * bm + i, -1)
        j = xp.where(j < k - col * bk, col * bk + j, -1)
        pair = (i | j >> 31, j | i >> 31)
        return self._oriented([x.reshape(*batch, self.nse) for x in pair])

    @property
    def _width(self) -> int:
        """How many blocks lie side by side in the values."""
        return 1

    @classmethod
    def _blocksize_argument(cls, blocksize: Any) -> tuple[int, int]:
        return cls._oriented(as_blocksize(blocksize))

    @classmethod
    def _arrays_of(cls, entries: Entries, nse: int | None, check: bool, blocksize: Any) -> Arrays:
        entries = entries if cls._by_rows else entries.T
        blocks = blocks_of_entries(entries, cls._blocksize_argument(blocksize), nse)
        return cls._arrays_of_blocks(blocks, nse, check)

    @classmethod
    def _arrays_of_dense(cls, x: Array, nse: int | None, check: bool, blocksize: Any) -> Arrays:
        x = x if cls._by_rows else on_host(x).swapaxes(-1, -2)
        return cls._arrays_of_blocks(
            blocks_of_dense(x, cls._blocksize_argument(blocksize), nse), nse, check
        )

    @classmethod
    def _arrays_of_scipy(cls, m: Any, blocksize: Any) -> tuple[Array, ...]:
        entries = read_scipy_entries(m)
        if blocksize is None:
            blocksize = getattr(m, "blocksize", None)
        return cls._arrays_of(entries, None, True, blocksize).arrays

    def _host_blocks(self) -> np.ndarray:
        """One concrete matrix's values as `[blocks, bm, bk]`."""
        bm, bk = self._stored_blocksize()
        bands = np.asarray(self._data).reshape(-1, bm, self._width, bk)
        return bands.swapaxes(1, 2).reshape(-1, bm, bk)

    def _todense_on_host(self) -> np.ndarray:
        """Where the blocks are distinct and lie inside the matrix, each is copied whole."""
        (m, k), (bm, bk) = self._shape, self.blocksize
        if self.ndim > 2 or m % bm or k % bk or bm * bk < _WHOLE_BLOCK:
            return super()._todense_on_host()
        blocks, (row, col) = self._host_blocks(), self._block_coordinates()
        if may_be_padded(col):
            blocks, row, col = (x[col >= 0] for x in (blocks, row, col))
        places, (rows, cols) = (
            np.sort(row.astype(np.int64) << 32 | col),
            self._oriented((m // bm, k // bk)),
        )
        if (places[1:] == places[:-1]).any() or ((row >= rows) | (col >= cols)).any():
            return super()._todense_on_host()
        out = zeros((m // bm, bm, k // bk, bk), self.dtype)
        (out if self._by_rows else out.transpose(2, 3, 0, 1))[row, :, col, :] = blocks
        return out.reshape(m, k)

    def to_scipy_sparse(self) -> Any:
        """A SciPy `bsr_array`, or a `csr_array` if the blocks do not divide the shape."""
        return super().to_scipy_sparse()

    def _to_scipy(self) -> Any:
        shape, (bm, bk) = self._oriented(self._shape), self._stored_blocksize()
        divides = shape[0] % bm == shape[1] % bk == 0 and 0 not in shape
        if divides:
            arrays = (self._host_blocks(), self._block_coordinates()[1], self._block_indptr())
            m = interop.to_scipy(arrays, shape, "bsr")
            m = m if self._by_rows else m.T
            if not m.has_sorted_indices:
                m.sort_indices()
            if m.has_canonical_format:  # SciPy would sum duplicate blocks in Python.
                return m
        m = interop.to_scipy(self._entries()[:3], self._shape, "coo")
        m = interop.sum_scipy_duplicates(m, "csr")
        return m.tobsr(self.blocksize) if divides else m


def _guard_capacity(
    arrays: tuple[Array, ...], rank: int, blocks: Array, area: int, nse: int | None, check: bool
) -> Arrays:
    """The constructor's arrays. The last `rank` axes of the values must hold so many blocks."""
    data, *indices = arrays
    entries = namespace(blocks).minimum(blocks, (2**31 - 1) // area) * area
    cause = find_overflow(entries, math.prod(data.shape[-rank:]), check, nse, " in this format")
    return Arrays((poison_values(data, cause, rank), *indices), cause)


class BSR(_Blocked):
    """Block sparse rows: `BSR((data[nb, bm, bk], indices[nb], indptr[Mb + 1]), shape=(M, K))`.

    The arrays are SciPy's, and the options those of `CSR`. The blocks need not divide the shape:
    what lies outside is padding, as are blocks past `indptr[-1]`. `nse` counts elements.
    """

    __slots__ = ()
    _index_names = ("indices", "indptr")
    _plan_kinds = (PlanKind.BSR_MAJOR, PlanKind.BSR_MINOR)
    _scipy_format = "bsr"
    _value_rank, _growing_axis = 3, -3

    def _normal(self, data: Array, arrays: Sequence[ArrayLike], base: int) -> Any:
        indices, indptr = index_arrays(self._index_names, arrays)
        if data.ndim < 3 or data.shape[-3] != indices.shape[-1] or 0 in data.shape[-2:]:
            raise ValueError(f"data must be [{indices.shape[-1]} blocks, bm, bk], not {data.shape}")
        shape = self._get_grid_shape()
        try:
            return canonicalize_compressed(indices, indptr, shape, base)
        except ValueError as error:
            raise ValueError(f"in a grid of {shape[0]} x {shape[1]} blocks, {error}") from None

    @property
    def indices(self) -> jax.Array:
        """Each block's column in the grid, `[..., blocks]`; padding is below 0."""
        return self.arrays[1]

    @property
    def indptr(self) -> jax.Array:
        """Where each row of blocks starts, and the last one ends."""
        return self.arrays[2]

    def _stored_blocksize(self) -> tuple[int, int]:
        return self._data.shape[-2:]

    def _build_leaves(self, statuses: packing.PlanLeaves, has_minor: bool) -> packing.PlanLeaves:
        (indices, indptr), shape = self._indices, self._get_grid_shape()
        return packing.build_compressed_plan(indices, indptr, shape, statuses, has_minor)

    def _grid_plan(self) -> EntryPlan:
        (indices, indptr), leaves = self._aligned((self._indices, self._oriented(self._plan)))
        return packing.view_compressed_plan(indices, indptr, self._get_grid_shape(), leaves)

    def _block_coordinates(self) -> tuple[Array, Array]:
        return get_compressed_coordinates(self._grid_plan())

    def _block_indptr(self) -> Array:
        return self.indptr

    @classmethod
    def _arrays_of_blocks(cls, blocks: Blocks, nse: int | None, check: bool) -> Arrays:
        arrays = (blocks.data, blocks.col, group(blocks.row, blocks.grid[0]).offsets)
        return _guard_capacity(
            arrays, 3, blocks.count, math.prod(blocks.data.shape[-2:]), nse, check
        )

    @classmethod
    def _arrays_of_scipy(cls, m: Any, blocksize: Any) -> tuple[Array, ...]:
        is_same = cls._by_rows and getattr(m, "format", "") == "bsr"
        if is_same and (blocksize is None or as_blocksize(blocksize) == m.blocksize):
            return m.data, m.indices, m.indptr
        return super()._arrays_of_scipy(m, blocksize)


class BlockedELL(_Blocked):
    """As in cuSPARSE: `BlockedELL((data[Mb * b, W * b], block_cols[Mb, W]), shape=(M, K))`.

    Each of the `Mb` rows of square blocks has `W` slots, and a column of -1 marks padding in any of
    them. It takes the options of `CSR`, and its blocks need not divide the shape either.
    """

    __slots__ = ()
    _index_names = ("block_cols",)
    _plan_kinds = (PlanKind.ELL_MAJOR, PlanKind.ELL_MINOR)
    _scipy_format = "ell"
    _value_rank = _index_rank = 2

    def _normal(self, data: Array, arrays: Sequence[ArrayLike], base: int) -> Any:
        (cols,) = index_arrays(self._index_names, arrays)
        problem = (
            f"data {data.shape} and block_cols {cols.shape} must be [Mb * b, W * b] and [Mb, W]"
        )
        if min(data.ndim, cols.ndim) < 2:
            raise ValueError(problem)
        rows, width = cols.shape[-2:]
        size = data.shape[-2] // rows if rows else data.shape[-1] // width if width else 1
        if size == 0 or data.shape[-2:] != (rows * size, width * size):
            raise ValueError(problem)
        shape = grid_of(self._oriented(self._shape), (size, size))
        if shape[0] != rows:
            raise ValueError(f"{problem}, with Mb = {shape[0]} for blocks of {size} and this shape")
        if width and not rows:  # One slot is kept, whose width is the block size.
            self._data = data[..., :size]
        if rows and not width:  # Only the plan's length tells the block size then.
            self._plan = (packing.make_empty_plan(rows),) * 2
        cols, cause = normal_block_cols(cols, shape[1], base)
        cause = None if cause is None else cause.max(-1, initial=0)
        return (cols.reshape(*cols.shape[:-2], rows * width),), cause

    def _build_leaves(self, statuses: packing.PlanLeaves, has_minor: bool) -> packing.PlanLeaves:
        row, col = self._get_slot_coordinates(self._indices[0])
        return packing.build_coordinate_plan(row, col, self._get_grid_shape(), statuses, has_minor)

    def _get_arrays(self) -> tuple[Array, ...]:
        data, cols = super()._get_arrays()
        size = self._stored_blocksize()[0]
        return data, cols.reshape(*cols.shape[:-1], data.shape[-2] // size, data.shape[-1] // size)

    @property
    def block_cols(self) -> jax.Array:
        """Each slot's column in the grid, `[..., Mb, W]`; -1 for padding."""
        return self.arrays[1]

    def _stored_blocksize(self) -> tuple[int, int]:
        slot_count, (height, width) = self._indices[0].shape[-1], self._data.shape[-2:]
        size = math.isqrt(self.nse // slot_count) if slot_count else width
        if height and not slot_count:
            size = height // packing.count_rows_of_empty_plan(self._oriented(self._plan)[0])
        return size or 1, size or 1

    @property
    def _width(self) -> int:
        return max(self._data.shape[-1] // self._stored_blocksize()[0], 1)

    def _grid_plan(self) -> EntryPlan:
        leaves, slot_count = self._aligned(self._oriented(self._plan)), self._indices[0].shape[-1]
        return packing.view_coordinate_plan(slot_count, self._get_grid_shape(), leaves)

    def _block_indptr(self) -> Array:
        rows, width = self.block_cols.shape
        return np.arange(rows + 1, dtype=np.int32) * width

    def _block_coordinates(self) -> tuple[Array, Array]:
        return self._get_slot_coordinates(on_host(self._aligned(self._indices[0])))

    def _get_slot_coordinates(self, col: Array) -> tuple[Array, Array]:
        row = with_rank(np.arange(col.shape[-1], dtype=np.int32) // self._width, col.ndim)
        return namespace(col).where(col < 0, -1, row), col

    @classmethod
    def _blocksize_argument(cls, blocksize: Any) -> tuple[int, int]:
        pair = as_blocksize(blocksize)
        if pair[0] != pair[1]:
            raise ValueError(f"a BlockedELL has square blocks, not {pair}; BSR takes any")
        return pair

    @classmethod
    def _arrays_of_blocks(cls, blocks: Blocks, nse: int | None, check: bool) -> Arrays:
        rows, size = blocks.grid[0], blocks.data.shape[-1]
        indptr = group(blocks.row, rows).offsets
        xp, batch = namespace(indptr, blocks.count), indptr.shape[:-1]
        longest = xp.diff(indptr).max(-1, initial=0)
        width = (
            int(np.max(longest, initial=0)) if nse is None else nse // max(rows * size * size, 1)
        )
        width = width if rows else 1
        static_size(rows * width * size * size, "nse, with every row as long as the longest,")
        places = indptr[..., :-1, None] + with_rank(
            np.arange(width, dtype=np.int32), indptr.ndim + 1
        )
        places = xp.where(places < indptr[..., 1:, None], places, -1).reshape(*batch, rows * width)
        cols = take_blocks(blocks.col[..., None, None] + 1, places).reshape(*batch, rows, width) - 1
        data = moved(take_blocks, blocks.data, places)
        batch = data.shape[:-3]
        data = data.reshape(*batch, rows, width, size, size).swapaxes(-2, -3)
        needed = xp.maximum(xp.minimum(longest, (2**31 - 1) // max(rows, 1)) * rows, blocks.count)
        data = data.reshape(*batch, rows * size, width * size)
        return _guard_capacity((data, cols), 2, needed, size * size, nse, check)


class TransposedBSR(BSR):
    """`A.T` for a `BSR`: the same arrays, with `shape=` transposed."""

    __slots__ = ()
    _by_rows = False


class TransposedBlockedELL(BlockedELL):
    """`A.T` for a `BlockedELL`: the same arrays, with `shape=` transposed."""

    __slots__ = ()
    _by_rows = False
