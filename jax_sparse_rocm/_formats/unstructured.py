"""The unstructured formats. They share one kernel family, and differ in how they get its plan."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.typing import ArrayLike

from .._base.arrays import Array, copied, is_traced, may_be_padded, namespace, on_host
from .._base.automatic_axes import with_automatic_axes
from .._base.dtypes import is_narrow_integer
from .._base.indices import (
    find_one_based,
    index_arrays,
    is_in_range,
    normal_coordinates,
    normal_indices,
    normal_indptr,
    static_shape,
)
from .._base.segments import read_segments
from .._base.status import PlanKind, merge_causes
from .._plans import packing
from .._plans.entries import EntryPlan, Walk
from .._plans.grouping import Groups
from . import interop
from .entries import Arrays, Entries, from_dense
from .matrix import SparseMatrix


def _sort_of(walk: Walk | None) -> Groups | None:
    """Its arrays stay segments until a conversion needs them."""
    return None if walk is None else Groups(walk.indptr, walk.positions, walk.indices)


def canonicalize_compressed(
    indices: Array, indptr: Array, shape: tuple[int, int], base: int
) -> tuple[tuple[Array, Array], Array]:
    """The stored index arrays of a CSR of this shape, and the cause array."""
    indptr, indptr_cause = normal_indptr(indptr, shape[0], indices.shape[-1], base)
    indices, index_cause = normal_indices(indices, shape[1], base, indptr[..., -1:])
    return (indices, indptr), merge_causes(indptr_cause, index_cause)


def get_compressed_coordinates(plan: EntryPlan) -> tuple[Array, Array]:
    """The row and the column of each entry of a CSR, both -1 for padding."""
    col, row = map(on_host, read_segments((plan.first.indices, plan.first.rows)))
    if not may_be_padded(col):
        return row, col
    padding = col >> 31
    return row | padding, col | padding


class _Unstructured(SparseMatrix):
    __slots__ = ()

    @abc.abstractmethod
    def _normal_pair(self, first: Array, second: Array, base: int) -> tuple[Any, Array]:
        """The two index arrays, checked and in their stored form, and the cause array."""

    @classmethod
    @abc.abstractmethod
    def _arranged(cls, entries: Entries) -> tuple[Array, ...]:
        """The constructor's arrays for exactly these entries."""

    def _normal(self, data: Array, arrays: Sequence[ArrayLike], base: int) -> Any:
        first, second = index_arrays(self._index_names, arrays)
        found = self._normal_pair(first, second, base)
        if data.shape[-1:] != first.shape[-1:]:
            raise ValueError(
                f"data has shape {data.shape}, but the pattern has {first.shape[-1]} entries"
            )
        return found

    @classmethod
    def _arrays_of(cls, entries: Entries, nse: int | None, check: bool, blocksize: Any) -> Arrays:
        cls._refuse(blocksize)
        entries = entries.resized(nse, check)
        return Arrays(cls._arranged(entries), entries.cause)

    @classmethod
    def _arrays_of_dense(cls, x: Array, nse: int | None, check: bool, blocksize: Any) -> Arrays:
        return cls._arrays_of(from_dense(x, nse, check), None, check, blocksize)

    @classmethod
    def _arrays_of_scipy(cls, m: Any, blocksize: Any) -> tuple[Array, ...]:
        cls._refuse(blocksize)
        return interop.scipy_arrays(m, cls._scipy_format)

    @classmethod
    def _refuse(cls, blocksize: Any) -> None:
        if blocksize is not None:
            raise ValueError(f"{cls.__name__} has no blocks, so it takes no blocksize")


class _Compressed(_Unstructured):
    """CSR, and CSC as its transpose. The plan completes a walk along the runs and adds another."""

    __slots__ = ()
    _index_names = ("indices", "indptr")
    _plan_kinds = (PlanKind.COMPRESSED_MAJOR, PlanKind.COMPRESSED_MINOR)

    @property
    def indices(self) -> jax.Array:
        """Each entry's column (CSR) or row (CSC), `[..., nse]`; padding is below 0."""
        return self.arrays[1]

    @property
    def indptr(self) -> jax.Array:
        """Where each row (CSR) or column (CSC) starts among the entries, and the last one ends."""
        return self.arrays[2]

    @property
    def T(self) -> "CSR | CSC":
        return self._transpose(CSC if self._by_rows else CSR, self._indices)  # type: ignore[return-value]

    def _normal_pair(self, indices: Array, indptr: Array, base: int) -> tuple[Any, Array]:
        return canonicalize_compressed(indices, indptr, self._oriented(self._shape), base)

    def _build_leaves(self, statuses: packing.PlanLeaves, has_minor: bool) -> packing.PlanLeaves:
        indices, indptr = self._indices
        shape = self._oriented(self._shape)
        return packing.build_compressed_plan(indices, indptr, shape, statuses, has_minor)

    def _get_stored_plan(self) -> EntryPlan:
        (indices, indptr), leaves = self._aligned((self._indices, self._oriented(self._plan)))
        return packing.view_compressed_plan(indices, indptr, self._oriented(self._shape), leaves)

    def _kernel_plan(self) -> EntryPlan:
        plan = self._get_stored_plan()
        return plan if self._by_rows else plan.T

    def _coordinates(self) -> tuple[Array, Array]:
        return self._oriented(get_compressed_coordinates(self._get_stored_plan()))

    def _sorts(self) -> tuple[Groups | None, Groups | None]:
        plan = self._get_stored_plan()
        indptr, indices = plan.first[:2]
        # The walk along the runs leaves holes where they are, so it is a sort only without them.
        is_sort = not is_traced(indices, indptr) and not may_be_padded(on_host(indices))
        return self._oriented(
            (Groups(indptr, None, indices) if is_sort else None, _sort_of(plan.by_col))
        )

    @classmethod
    def _arranged(cls, entries: Entries) -> tuple[Array, ...]:
        return (entries if cls._by_rows else entries.T).compressed()


class CSR(_Compressed):
    """Compressed sparse rows: `CSR((data[nse], indices[nse], indptr[M + 1]), shape=(M, K))`.

    Entries past `indptr[-1]` are padding. Indices need not be sorted, and duplicates add. Any array
    may be traced or have leading batch axes. `index_base=1` reads 1-based arrays.
    `transpose_plan=False` saves memory; `A.T @ x`, `x @ A` and gradients then sort at each call.
    """

    __slots__ = ()
    _scipy_format = "csr"


class CSC(_Compressed):
    """Compressed sparse columns: `CSC((data[nse], indices[nse], indptr[K + 1]), shape=(M, K))`.

    It is the transpose of a `CSR`, and takes the same options. With `transpose_plan=False` it is
    `A @ x` that sorts at each call.
    """

    __slots__ = ()
    _scipy_format = "csc"
    _by_rows = False


@with_automatic_axes
def _read_coordinates(
    arrays: tuple[Any, ...], shape: tuple[int, int], base: int, mode: str | None
) -> Arrays:
    """A user's arrays for a COO, with what only its constructor checks."""
    data, (row, col) = arrays[0], index_arrays(("row", "col"), arrays[1:])
    if mode == "drop":
        row, col = (
            namespace(x).where(is_in_range(x, n, base), x, -1)
            for x, n in zip((row, col), shape, strict=True)
        )
    is_checked = base == 0 and mode is None and row.shape == col.shape
    return Arrays((data, row, col), find_one_based(data, row, col, shape) if is_checked else None)


class COO(_Unstructured):
    """Coordinates in any order: `COO((data[nse], row[nse], col[nse]), shape=(M, K))`.

    An index of -1 marks padding, as does the pair `(M, K)`, and duplicates add. Any other index out
    of range is an error, unless `mode="drop"` makes it padding. The other options are `CSR`'s.
    """

    __slots__ = ()
    _index_names = ("row", "col")
    _plan_kinds = (PlanKind.COO, PlanKind.COO)
    _scipy_format = "coo"

    def __init__(
        self,
        arrays: Sequence[ArrayLike],
        *,
        shape: Sequence[int] | None = None,
        index_base: int = 0,
        transpose_plan: bool = True,
        mode: str | None = None,
    ) -> None:
        if mode not in (None, "drop"):
            raise ValueError(f'mode must be None or "drop", not {mode!r}')
        self._check_arguments(arrays, shape, index_base)
        (m, k), base = static_shape(shape)[-2:], int(index_base)
        given = _read_coordinates(tuple(arrays), (m, k), base, mode)
        self._initialize(given, shape, base, transpose_plan)

    @property
    def row(self) -> jax.Array:
        """Each entry's row, `[..., nse]`; -1 for padding."""
        return self.arrays[1]

    @property
    def col(self) -> jax.Array:
        """Each entry's column, `[..., nse]`; -1 for padding."""
        return self.arrays[2]

    @property
    def T(self) -> "COO":
        return self._transpose(COO, self._indices[::-1])

    def _normal_pair(self, row: Array, col: Array, base: int) -> tuple[Any, Array]:
        if row.shape != col.shape:
            raise ValueError(f"row has shape {row.shape}, but col has shape {col.shape}")
        row, col, cause = normal_coordinates(row, col, self._shape, base)
        return (row, col), cause

    def _build_leaves(self, statuses: packing.PlanLeaves, has_minor: bool) -> packing.PlanLeaves:
        row, col = self._indices
        return packing.build_coordinate_plan(row, col, self._shape, statuses, has_minor)

    def _kernel_plan(self) -> EntryPlan:
        nse = self._indices[0].shape[-1]
        return packing.view_coordinate_plan(nse, self._shape, self._aligned(self._plan))

    @property
    def _lacks_major_plan(self) -> bool:
        return self._plan[0].shape[-1] == 1

    def _coordinates(self) -> tuple[Array, Array]:
        row, col = self._aligned(self._indices)
        return on_host(row), on_host(col)

    def _sorts(self) -> tuple[Groups | None, Groups | None]:
        plan = self._kernel_plan()
        return _sort_of(plan.by_row), _sort_of(plan.by_col)

    @classmethod
    def _arranged(cls, entries: Entries) -> tuple[Array, ...]:
        return entries[:3]

    @classmethod
    def _from_sorts(cls, entries: Entries) -> Self | None:
        data, row, col = entries[:3]
        if None in entries.sorts or data.ndim > 1 or is_traced(row, col, entries.cause):
            return None
        a = cls._assemble(None, (), (), entries.shape, is_validated=True)
        sorts = jax.tree.map(on_host, read_segments(entries.sorts))
        plan = tuple(map(packing.pack_coordinate_plan, sorts, a._make_statuses(None, ())))
        a._attach(data, (copied(row, np.int32), copied(col, np.int32)), plan, data)
        return a


def read_scipy_entries(m: Any) -> Entries:
    """The checked entries of a SciPy matrix. Narrow integers are widened if their sums need it."""
    is_narrow = is_narrow_integer(getattr(m, "dtype", np.dtype(float)))
    if is_narrow and getattr(m, "format", None) == "coo":
        return CSR.from_scipy_sparse(m, transpose_plan=False)._entries()
    return COO.from_scipy_sparse(m, transpose_plan=False)._entries()
