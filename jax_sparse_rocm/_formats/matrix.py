"""The base class of the formats, with the arithmetic that they all share."""

import abc
import copy
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .._base.arrays import (
    Array,
    as_values,
    evaluate_unless_traced,
    is_alike,
    is_concrete,
    is_traced,
    with_rank,
)
from .._base.automatic_axes import with_automatic_axes
from .._base.dtypes import I32, is_inexact, is_narrow_integer, widened
from .._base.indices import is_hypersparse
from .._plans.blocks import Plan
from .._plans.calls import FULL, SparseOperand
from .._primitives.multiply import multiply
from .._primitives.precision import algorithm_for
from . import interop
from .protocols import NoArrayProtocols
from .stored import StoredMatrix
from .tree import Leaves, StaticPart, join_matrix

DENSE = (jax.Array, np.ndarray)

# "@", "+" and "-" between two sparse matrices. Their results are of particular formats, so the
# layer above the formats supplies them.
SPARSE_OPERATORS: dict[str, Callable[[Any, Any], "SparseMatrix"]] = {}


class SparseMatrix(NoArrayProtocols, StoredMatrix):
    """A sparse matrix `[..., M, K]`, and a pytree. Its pattern is fixed; `data` is trainable."""

    __slots__ = ()

    @abc.abstractmethod
    def _kernel_plan(self) -> Plan: ...

    def _get_operand(self, by_rows: bool) -> SparseOperand:
        """For a product that reads the plan by rows, or by columns."""
        status = self._get_status(by_rows)
        return SparseOperand(self._values, self._kernel_plan(), status)

    @property
    @abc.abstractmethod
    def T(self) -> "SparseMatrix":
        """The transpose `[..., K, M]`. It shares every array with this matrix."""

    # Deriving.

    def with_data(self, data: ArrayLike) -> Self:
        """The same pattern with other values, shaped as its own but for the leading axes."""
        values: Array = data
        if not is_alike(values, self._data):
            values = as_values(data)
            if values.shape != self._data.shape or isinstance(values, np.ndarray):
                return self._attached(values)
        return self._replace_data(values)

    def _attached(self, values: Array) -> Self:
        own = self._data.shape[-self._value_rank :]
        if values.shape[-self._value_rank :] != own:
            raise ValueError(f"data has shape {values.shape}, but it must end in {own}")
        a = copy.copy(self)
        with evaluate_unless_traced(self._indices[0]):  # It stays concrete when it gains axes.
            indices, plan = self._aligned((self._indices, self._plan))
        a._attach(values, indices, plan, self._indices[0])
        return a

    def astype(self, dtype: DTypeLike) -> Self:
        """The same shape and pattern, with the values converted."""
        return self._map(lambda data: data.astype(dtype))

    def conj(self) -> Self:
        """The complex conjugate, with the same shape and pattern."""
        return self._map(jnp.conj)

    @property
    def H(self) -> "SparseMatrix":
        """The conjugate transpose `[..., K, M]`."""
        return self.conj().T

    def __neg__(self) -> Self:
        return self._map(jnp.negative)

    @with_automatic_axes
    def _scaled(self, operation: Callable[[Array, Array], Array], scalar: Any) -> Self:
        if not isinstance(scalar, (numbers.Number, np.generic, *DENSE)):
            return NotImplemented
        if shape := getattr(scalar, "shape", ()):
            raise TypeError(f"a matrix scales by a scalar, not by shape {shape}; see with_data")
        if not is_traced(scalar) or getattr(self._indices[0], "dtype", None) != self._index_dtype:
            return self._map(lambda x: operation(x, scalar))
        # A NaN in the padding would reach the gradient to a traced scalar.
        stored = self._shaped(with_rank(self._coordinates()[0] >= 0, self.ndim - 1))
        return self._map(lambda x: operation(jnp.where(stored, x, jnp.zeros_like(x)), scalar))

    def __mul__(self, scalar: ArrayLike) -> Self:
        return self._scaled(jnp.multiply, scalar)

    __rmul__ = __mul__

    def __truediv__(self, scalar: ArrayLike) -> Self:
        return self._scaled(jnp.divide, scalar)

    def sum(self, axis: int | Sequence[int] | None = None) -> jax.Array:
        """The dense sum over the given axes of `[..., M, K]`, or all, typed as by `jnp.sum`."""
        self._check_leaf_types()
        axes = range(self.ndim) if axis is None else axis
        return _sum(*self._split(), np.lib.array_utils.normalize_axis_tuple(axes, self.ndim))

    @with_automatic_axes
    def to_bcoo(self) -> Any:
        """A `jax.experimental.sparse.BCOO` whose batch axes are this matrix's."""
        entries = self._entries()._replace(cause=self._check_readable())
        if is_narrow_integer(self.dtype):
            # A BCOO sums duplicates in their own type, so they must fit it.
            total = self + self._map(jnp.zeros_like)
            is_checked = total.data.astype(np.int32).min(initial=0) <= 0  # always true
            entries = entries._replace(data=jnp.where(is_checked, entries.data, self.dtype.type(0)))
        return interop.to_bcoo(entries, self.shape)

    # Combining.

    def __matmul__(self, b: Any) -> Any:
        if is_concrete(type(b)) or isinstance(b, DENSE):
            return _matmul(*self._split(), b)
        return _with_sparse("@", self, b)

    def __rmatmul__(self, a: ArrayLike) -> jax.Array:
        if is_concrete(type(a)) or isinstance(a, DENSE):
            return _rmatmul(*self._split(), a)
        return NotImplemented

    def __add__(self, b: Any) -> "SparseMatrix":
        return _with_sparse("+", self, b)

    def __sub__(self, b: Any) -> "SparseMatrix":
        return _with_sparse("-", self, b)

    def __radd__(self, a: Any) -> "SparseMatrix":
        return _with_sparse("+", self, a) if isinstance(a, DENSE) else NotImplemented

    def __rsub__(self, a: Any) -> "SparseMatrix":
        return _with_sparse("-", self, a) if isinstance(a, DENSE) else NotImplemented


def _with_sparse(operator: str, a: SparseMatrix, b: Any) -> Any:
    """`b` may be ours, JAX's, or SciPy's, which then gets an error that says how to convert it."""
    is_sparse = isinstance(b, SparseMatrix) or hasattr(b, "tocsr") or interop.jax_format(b)
    if operator != "@" and isinstance(b, DENSE):
        raise TypeError(f"a sparse matrix and a dense array have no {operator}; use A.todense()")
    return SPARSE_OPERATORS[operator](a, b) if is_sparse else NotImplemented


_jit = functools.partial(jax.jit, inline=True)


@functools.partial(_jit, static_argnums=0)
def _matmul(static: StaticPart, leaves: Leaves, b: Array) -> Array:
    a = join_matrix(static, leaves)._get_operand(True)
    return multiply(a, b, True, algorithm_for(None), {})


@functools.partial(_jit, static_argnums=0)
def _rmatmul(static: StaticPart, leaves: Leaves, a: Array) -> Array:
    b = join_matrix(static, leaves)._get_operand(False)
    return multiply(b, a, False, algorithm_for(None), {})


@functools.partial(_jit, static_argnums=(0, 2))
def _sum(static: StaticPart, leaves: Leaves, axes: tuple[int, ...]) -> Array:
    a = join_matrix(static, leaves)
    dtype, rank = jax.eval_shape(jnp.sum, jnp.zeros((), a.dtype)).dtype, a.ndim
    lengths = [a.shape[axis] for axis in axes if axis >= rank - 2]
    # A product needs a vector as long as the summed axes. A RowSharded's entries would be gathered.
    if not lengths or (is_hypersparse(max(lengths), a.nse) and not hasattr(a, "mesh")):
        return _sum_entries(a, axes, dtype)
    # uint32 has no kernel, and wraps as int32 does.
    wide = I32 if dtype == np.uint32 else widened(dtype)
    a = a if is_inexact(dtype) or np.can_cast(a.dtype, wide) else a.astype(wide)
    along_rows = rank - 1 in axes
    ones = jnp.ones(a.shape[-1 if along_rows else -2], a.dtype)
    sums = multiply(a._get_operand(along_rows), ones, along_rows, FULL, {}, None, wide)
    return jnp.expand_dims(sums, -1 if along_rows else -2).sum(axes, wide).astype(dtype)


@with_automatic_axes
def _sum_entries(a: SparseMatrix, axes: tuple[int, ...], dtype: np.dtype) -> Array:
    """The sum by a scatter, whose only large array is the result."""
    entries, core = a._entries(), tuple(axis - a.ndim for axis in axes if axis >= a.ndim - 2)
    row, col = (
        jnp.minimum(x, 0) if axis in core else x
        for axis, x in ((-2, entries.row), (-1, entries.col))
    )
    m, k = (1 if axis in core else a.shape[axis] for axis in (-2, -1))
    entries = entries._replace(row=row, col=col, shape=(m, k), sorts=(None, None))
    return entries.sum_batch(tuple(x for x in axes if x < a.ndim - 2), dtype).squeeze(core)
