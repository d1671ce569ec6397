"""Building, converting and reading a matrix. A format says only where its entries are."""

import abc
import contextlib
import functools
import math
import operator
import reprlib
import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.typing import ArrayLike

from .._base.arrays import (
    Array,
    as_values,
    broadcast_shapes,
    copy_array,
    is_eager,
    is_in_host_memory,
    is_traced,
    to_device,
    with_rank,
)
from .._base.automatic_axes import with_automatic_axes
from .._base.dtypes import is_inexact
from .._base.indices import static_shape, static_size
from .._base.runtime_checks import depend_on_check, raise_if_invalid
from .._base.status import merge_causes
from .._plans.grouping import Groups
from .._plans.packing import PlanLeaves
from . import interop
from .capacity import poison_values
from .entries import Arrays, Entries, padded_at
from .tree import Leaves, MatrixTree, StaticPart, join_matrix

Blocksize = int | tuple[int, int] | None


class StoredMatrix(MatrixTree):
    """The part of `SparseMatrix` that needs no product."""

    __slots__ = ()

    def __init__(
        self,
        arrays: Sequence[ArrayLike],
        *,
        shape: Sequence[int] | None = None,
        index_base: int = 0,
        transpose_plan: bool = True,
    ) -> None:
        self._check_arguments(arrays, shape, index_base)
        self._initialize(Arrays(tuple(arrays)), shape, int(index_base), transpose_plan)

    def _initialize(self, given: Arrays, shape: Any, base: int, transpose_plan: bool) -> None:
        *batch, m, k = static_shape(shape)
        a = self._build(given, (m, k), transpose_plan, base)
        self._data, self._indices, self._plan = a._data, a._indices, a._plan
        self._shape, self._is_validated = a._shape, a._is_validated
        if batch and tuple(batch) != self.shape[:-2]:
            raise ValueError(
                f"shape is {(*batch, m, k)}, but the leading axes are {self.shape[:-2]}"
            )

    @classmethod
    def _check_arguments(cls, arrays: Any, shape: Any, index_base: Any) -> None:
        name = cls.__name__
        if not isinstance(arrays, tuple | list) or len(arrays) != 1 + len(cls._index_names):
            call = f"{name}.fromdense(x)"
            if isinstance(arrays, StoredMatrix):
                call = f"A.asformat(jsr.{name})"
            elif hasattr(arrays, "todense"):
                call = (
                    f"{name}.{'from_scipy_sparse' if hasattr(arrays, 'tocsr') else 'from_bcoo'}(m)"
                )
            raise TypeError(
                f"{name} takes the tuple (data, {', '.join(cls._index_names)}) and shape=, not "
                f"this {type(arrays).__name__}; use {call}"
            )
        if shape is None:
            raise TypeError(f"{name} needs shape=(rows, columns)")
        if static_size(index_base, "index_base") > 1:
            raise ValueError(f"index_base must be 0 or 1, not {index_base}")

    @classmethod
    @with_automatic_axes
    def _build(
        cls, given: Arrays, shape: tuple[int, int], transpose_plan: bool, base: int = 0
    ) -> Self:
        """The matrix of these arrays. It is invalid if they have a cause, or if they show one."""
        a = cls._assemble(as_values(given.arrays[0]), (), None, shape)
        static_size(math.prod(a._data.shape[-cls._value_rank :]), "nse")
        a._indices, cause = a._normal(a._data, given.arrays[1:], base)
        cause = merge_causes(cause, given.cause)
        a._attach(a._data, a._indices, a._build_plan(cause, transpose_plan), a._data)
        a._is_validated = cause is None
        return a

    def _build_plan(self, cause: Array, transpose_plan: bool) -> PlanLeaves:
        statuses = self._make_statuses(cause, self._indices[0].shape[:-1])
        return self._oriented(self._build_leaves(statuses, transpose_plan))

    # What a format defines.

    @abc.abstractmethod
    def _normal(self, data: Array, arrays: Sequence[ArrayLike], base: int) -> Any:
        """Checks the index arrays, and gives their stored form, each a vector, and their cause."""

    @abc.abstractmethod
    def _build_leaves(self, statuses: PlanLeaves, has_minor: bool) -> PlanLeaves:
        """The major and the minor plan leaf for `_indices`, which start with these words."""

    @classmethod
    @abc.abstractmethod
    def _arrays_of(cls, entries: Entries, nse: int | None, check: bool, blocksize: Any) -> Arrays:
        """The constructor's arrays for these entries."""

    @classmethod
    @abc.abstractmethod
    def _arrays_of_dense(cls, x: Array, nse: int | None, check: bool, blocksize: Any) -> Arrays: ...

    @classmethod
    @abc.abstractmethod
    def _arrays_of_scipy(cls, m: Any, blocksize: Any) -> tuple[Array, ...]: ...

    @property
    @abc.abstractmethod
    def T(self) -> "StoredMatrix": ...

    @abc.abstractmethod
    def _coordinates(self) -> tuple[Array, Array]:
        """The row and column of each value, both -1 for padding, on the host unless traced."""

    def _sorts(self) -> tuple[Groups | None, Groups | None]:
        """What the plan holds of `Entries.sorts`."""
        return None, None

    @classmethod
    def _from_sorts(cls, entries: Entries) -> Self | None:
        """The matrix, if the sorts that come with these entries make its plan."""
        return None

    # The stored form.

    def __reduce__(self) -> tuple[Any, ...]:
        """The stored form: the public class, the defining arrays and the shape, never a plan."""
        if self._lacks_major_plan:
            return operator.attrgetter("T"), (self.T,)
        state = {
            "arrays": tuple(map(np.asarray, self.arrays)),
            "shape": self._shape,
            "transpose_plan": self._has_transpose_plan,
        }
        return object.__new__, (type(self),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        StoredMatrix.__init__(self, **state)
        if self.dtype != (stored := state["arrays"][0].dtype):
            warnings.warn(f"{stored} values were narrowed; enable jax_enable_x64", stacklevel=2)

    def _get_arrays(self) -> tuple[Array, ...]:
        """`arrays`, valid or not."""
        return (self._data, *self._aligned(self._indices))

    def _rebuild(self) -> Self:
        """The matrix of the same defining arrays, checked and with a new plan of the same kind."""
        if self._lacks_major_plan:
            return self.T._rebuild().T  # type: ignore[return-value]
        return self._build(Arrays(self._get_arrays()), self._shape, self._has_transpose_plan)

    def _entries(self) -> Entries:
        """It raises for an invalid concrete matrix."""
        cause, rank = self._require_valid(), self.ndim - 1
        data, row, col = (with_rank(x, rank) for x in (self._values, *self._coordinates()))
        return Entries(data, row, col, self._shape, self._sorts(), cause)

    @property
    def _has_transpose_plan(self) -> bool:
        return all(leaf.shape[-1] > 1 for leaf in self._plan)

    @property
    def _lacks_major_plan(self) -> bool:
        """Whether it is the transpose of a COO that was built with `transpose_plan=False`."""
        return False

    # Building.

    @classmethod
    @with_automatic_axes
    def fromdense(
        cls,
        x: ArrayLike,
        nse: int | None = None,
        *,
        blocksize: Blocksize = None,
        check: bool = True,
        transpose_plan: bool = True,
    ) -> Self:
        """Stores the nonzero elements of `x[..., M, K]`, padded to `nse`, which a traced `x` needs.

        Too small an `nse` raises. On traced input that takes a host callback. With `check=False`,
        under `vmap` and on several devices there is none, and overflow makes the matrix invalid.
        A block format needs `blocksize`, and stores each block that has a nonzero element.
        """
        if hasattr(x, "todense"):
            raise TypeError("x is already sparse; see asformat, from_scipy_sparse and from_bcoo")
        x = as_values(x)
        if x.ndim < 2:
            raise ValueError(f"a matrix has at least two axes, but x has shape {x.shape}")
        static_shape(x.shape)
        return cls._build(
            cls._arrays_of_dense(x, nse, check, blocksize), x.shape[-2:], transpose_plan
        )

    @classmethod
    def from_scipy_sparse(
        cls, m: Any, *, blocksize: Blocksize = None, transpose_plan: bool = True
    ) -> Self:
        """Copies a SciPy sparse array or matrix `[M, K]` of any format."""
        arrays = cls._arrays_of_scipy(m, blocksize)
        return cls._build(Arrays(arrays), static_shape(m.shape), transpose_plan)  # type: ignore[arg-type]

    @classmethod
    @with_automatic_axes
    def from_bcoo(
        cls,
        m: Any,
        *,
        nse: int | None = None,
        check: bool = True,
        blocksize: Blocksize = None,
        transpose_plan: bool = True,
    ) -> Self:
        """Converts a `BCOO` or `BCSR` of shape `[..., M, K]`, which may be traced or padded.

        `nse` and `check` are as in `fromdense`; only a block format needs them.
        """
        entries, arrays = interop.bcoo_entries(m, cls._scipy_format)
        if arrays is None or (nse, blocksize) != (None, None):
            a = cls._from_entries(entries, nse, check, blocksize, transpose_plan, False)
        else:
            a = cls._build(Arrays(arrays, entries.cause), entries.shape, transpose_plan)
        return a._map(copy_array) if a._data is m.data else a

    @classmethod
    def _from_entries(
        cls,
        entries: Entries,
        nse: int | None,
        check: bool,
        blocksize: Blocksize,
        transpose_plan: bool,
        has_one_pattern: bool,
    ) -> Self:
        (data, *indices), cause = cls._arrays_of(entries, nse, check, blocksize)
        if has_one_pattern:
            indices = [x.reshape(x.shape[entries.data.ndim - 1 :]) for x in indices]
        arrays = Arrays((data, *indices), merge_causes(cause, entries.cause))
        return cls._build(arrays, entries.shape, transpose_plan)

    @with_automatic_axes
    def asformat[Target: StoredMatrix](
        self,
        format: type[Target],
        *,
        nse: int | None = None,
        blocksize: Blocksize = None,
        check: bool = True,
    ) -> Target:
        """The same entries in new arrays of a format, padded to `nse` as in `fromdense`."""
        if not (isinstance(format, type) and issubclass(format, StoredMatrix)):
            raise TypeError(f"format must be a class such as jsr.CSR, not {format!r}")
        if type(self) is format and nse is None and blocksize is None:
            self._check_leaf_types()
            return jax.tree.map(copy_array, self)
        entries = self._entries()
        if blocksize is None and hasattr(format, "blocksize"):
            blocksize = getattr(self, "blocksize", None)
        if nse is not None or blocksize is not None or (a := format._from_sorts(entries)) is None:
            options = (self._has_transpose_plan, self._indices[0].ndim == 1)
            a = format._from_entries(entries, nse, check, blocksize, *options)
        return a._map(copy_array) if a._data is self._data else a

    # Reading.

    @property
    def data(self) -> jax.Array:
        """The values: `[..., nse]`, or as a block format lays them out."""
        data = self._data
        if self._is_validated or not isinstance(data, jax.Array) or is_inexact(data.dtype):
            return data
        # Integers hold no NaN that would show an overflow.
        has_status = getattr(self._plan[0], "dtype", None) == np.int32
        return depend_on_check(data, self._check_readable()) if has_status else data

    @property
    def arrays(self) -> tuple[jax.Array, ...]:
        """The constructor's tuple, 0-based. With `shape`, it is the form to store."""
        cause, (data, *indices) = self._check_readable(), self._get_arrays()
        return poison_values(data, cause, self._value_rank), *(
            depend_on_check(x, cause) for x in indices
        )

    def _check_readable(self) -> Array:
        """Raises for an invalid matrix, as for any integer result, and gives the cause array."""
        cause = self._require_valid()
        return None if cause is None else raise_if_invalid(cause)

    @property
    def shape(self) -> tuple[int, ...]:
        """`(..., M, K)`."""
        pattern = self._aligned(self._indices[0])
        return (
            broadcast_shapes(self._data.shape[: -self._value_rank], pattern.shape[:-1])
            + self._shape
        )

    @property
    def ndim(self) -> int:
        """The length of `shape`: two, and one for each batch axis."""
        return max(self._data.ndim - self._value_rank, self._indices[0].ndim - 1) + 2

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self._data.dtype

    @property
    @with_automatic_axes
    def coords(self) -> tuple[jax.Array, jax.Array]:
        """The row and the column of each value, shaped as the values. Padding is at `(M, K)`."""
        cause = self._check_readable()
        row, col = map(self._shaped, map(padded_at, self._coordinates(), self._shape))
        return to_device(
            (depend_on_check(row, cause), depend_on_check(col, cause)), self._indices[0]
        )

    def todense(self) -> jax.Array:
        """The dense array `[..., M, K]`, in which duplicates are summed."""
        arrays = (self._data, self._indices[0])
        is_on_host = all(map(is_in_host_memory, arrays)) and is_eager()
        if not is_on_host or self._find_cause() is not None:
            return _todense(*self._split())
        return to_device(self._todense_on_host(), arrays[not self._data.committed])

    def _todense_on_host(self) -> Array:
        return self._entries().todense_on_host()

    def to_scipy_sparse(self) -> Any:
        """A SciPy sparse array of the same format, without padding. Narrow floats are widened."""
        if is_traced(*jax.tree.leaves(self)):
            raise TypeError(
                "to_scipy_sparse() needs a concrete matrix; call it outside jit and grad"
            )
        self._require_valid()
        if self.ndim > 2:
            raise ValueError(f"SciPy takes one matrix, not a batch of {self.shape[:-2]}")
        with jax.ensure_compile_time_eval():
            return self._to_scipy()

    def _to_scipy(self) -> Any:
        return interop.to_scipy(self.arrays, self._shape, self._scipy_format)

    def check(self) -> None:
        """Raises a `ValueError` that names the cause, unless the matrix and its plan are valid."""
        if is_traced(*jax.tree.leaves((self._indices, self._plan))):
            raise TypeError("check() needs concrete indices; call it outside jit and vmap")
        try:
            self._require_valid()
        except TypeError as error:
            raise ValueError(str(error)) from None
        for own, expected in zip(self._aligned(self._plan), self._rebuild()._plan, strict=True):
            if not np.array_equal(own, expected):
                raise ValueError("the plan does not match the indices; rebuild from `arrays`")

    def __repr__(self) -> str:
        name = type(self).__name__
        try:  # From the values alone, since the indices of a gradient may be None.
            shape = [*self._data.shape[: -self._value_rank], *self._shape]
            text = f"{self.dtype}{shape}, nse={self.nse}"
        except (AttributeError, TypeError):  # The leaves are not arrays.
            return f"{name}(shape={self._shape}, data={reprlib.repr(self._data)})"
        with contextlib.suppress(AttributeError, IndexError):  # Not every format has blocks.
            text += f", blocksize={self.blocksize}"  # type: ignore[attr-defined]
        return f"{name}({text})"


@functools.partial(jax.jit, static_argnums=0, inline=True)
@with_automatic_axes
def _todense(static: StaticPart, leaves: Leaves) -> Array:
    return join_matrix(static, leaves)._entries().todense()
