"""A matrix as a pytree: its leaves, how their batch axes line up, and whether they are valid."""

import abc
import copy
import copyreg
import json
import math
import pkgutil
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from .._base import PACKAGE
from .._base.arrays import (
    Array,
    broadcast_shapes,
    evaluate_unless_traced,
    is_in_host_memory,
    is_traced,
    namespace,
    to_device,
    with_rank,
    without_weak_type,
)
from .._base.segments import Segment
from .._base.status import (
    PLAN_VERSION,
    PlanKind,
    Status,
    decode_status,
    encode_status,
    make_tag,
    raise_cause,
)
from .._plans.packing import PlanLeaves

# The keys of the two plan leaves. Checkpoints hold them.
PLAN_KEYS = ("row_plan", "col_plan")

# The values, the index vectors and the plan leaves, and what `_assemble` takes beside them. `jit`
# flattens tuples much faster than it does a node that Python defines.
type Leaves = tuple[Array, tuple[Array, ...], PlanLeaves]
type StaticPart = tuple[Any, tuple[int, int], bool]


class _FormatType(abc.ABCMeta):
    """The metaclass of the formats. It exists for `_reduce_format`."""


def _is_builtin(format: type) -> bool:
    return format.__module__.startswith(f"{PACKAGE}.")


def _reduce_format(format: type) -> Any:
    """Pickles our classes by their public names, so that pickles outlive the private modules."""
    if not _is_builtin(format):
        return format.__qualname__
    return pkgutil.resolve_name, (f"{PACKAGE}:{format.__name__}",)


copyreg.pickle(_FormatType, _reduce_format)


class MatrixTree(metaclass=_FormatType):
    """Values, index vectors and a plan. Only the shape `(M, K)` is static."""

    # The values may have more batch axes than the pattern, whose own are then the leading ones.
    # That stays true when `vmap` puts a new axis before every leaf.
    __slots__ = ("_data", "_indices", "_is_validated", "_plan", "_shape")

    _data: Array
    _indices: tuple[Array, ...]
    _plan: PlanLeaves  # by rows and by columns
    _shape: tuple[int, int]
    # Whether the host has seen the status word. Unflattening forgets it: the leaves may be new.
    _is_validated: bool

    _index_names: ClassVar[tuple[str, ...]]
    _index_dtype: ClassVar[np.dtype] = np.dtype(np.int32)
    _plan_kinds: ClassVar[tuple[PlanKind, PlanKind]]  # major and minor
    _scipy_format: ClassVar[str]
    _by_rows: ClassVar[bool] = True  # whether its own order is that of the rows
    # The axes of one matrix's values, and the one along which padding is added.
    _value_rank: ClassVar[int] = 1
    _growing_axis: ClassVar[int] = -1
    _index_rank: ClassVar[int] = 1  # of its index arrays, as the constructor takes them

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not hasattr(cls, "_scipy_format"):
            return
        keys = [jax.tree_util.GetAttrKey(k) for k in ("data", *cls._index_names, *PLAN_KEYS)]

        def flatten(a: MatrixTree) -> tuple[Any, Any]:
            return (a._data, *a._indices, *a._plan), a._shape

        def flatten_with_keys(a: MatrixTree) -> tuple[Any, Any]:
            children, static = flatten(a)
            return tuple(zip(keys, children, strict=True)), static

        def unflatten(shape: Any, children: Any) -> MatrixTree:
            data, *indices, row_plan, col_plan = children
            return cls._assemble(data, tuple(indices), (row_plan, col_plan), shape)

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
        if _is_builtin(cls):
            jax.export.register_pytree_node_serialization(
                cls,
                serialized_name=f"{PACKAGE}.{cls.__name__}.plan_v{PLAN_VERSION}",
                serialize_auxdata=lambda shape: json.dumps(shape).encode(),
                deserialize_auxdata=lambda text: tuple(json.loads(text)),
            )

    @classmethod
    def _assemble(
        cls,
        data: Array,
        indices: tuple[Array, ...],
        plan: Any,
        shape: tuple[int, int],
        is_validated: bool = False,
    ) -> Self:
        a = object.__new__(cls)
        a._data, a._indices, a._plan, a._shape = data, indices, plan, shape
        a._is_validated = is_validated
        return a

    def _split(self) -> tuple[StaticPart, Leaves]:
        """The static and the traced argument of a compiled product; see `join_matrix`."""
        return (type(self), self._shape, self._is_validated), (
            self._data,
            self._indices,
            self._plan,
        )

    def _replace_data(self, data: Array) -> Self:
        return self._assemble(data, self._indices, self._plan, self._shape, self._is_validated)

    def _map(self, function: Callable[[Array], Array]) -> Self:
        return self._replace_data(without_weak_type(function(self._data)))

    def _transpose[Other: MatrixTree](
        self, format: type[Other], indices: tuple[Array, ...]
    ) -> Other:
        (row_plan, col_plan), (m, k) = self._plan, self._shape
        return format._assemble(
            self._data, indices, (col_plan, row_plan), (k, m), self._is_validated
        )

    def __copy__(self) -> Self:
        return self._replace_data(self._data)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return jax.tree.map(lambda leaf: copy.deepcopy(leaf, memo), self)

    @classmethod
    def _oriented(cls, pair: Any) -> Any:
        """Turns rows and columns into major and minor, or back."""
        return pair if cls._by_rows else pair[::-1]

    def _attach(self, data: Array, indices: tuple[Array, ...], plan: Any, beside: Array) -> None:
        """Sets the leaves, from values and a pattern whose batch axes broadcast as in NumPy."""
        own, rank = indices[0].shape[:-1], self._value_rank
        try:
            batch = broadcast_shapes(data.shape[:-rank], own)
        except ValueError:
            raise ValueError(
                f"data has leading axes {data.shape[:-rank]}, but the pattern has {own}"
            ) from None
        if batch != data.shape[:-rank]:
            data = namespace(data).broadcast_to(data, batch + data.shape[-rank:])
        if 0 < len(own) < len(batch):
            with evaluate_unless_traced(*jax.tree.leaves((indices, plan))):
                indices, plan = jax.tree.map(
                    lambda x: with_rank(x, len(batch) + 1), (indices, plan)
                )
        leaves = (data, indices, plan)
        self._data, self._indices, self._plan = to_device(leaves, beside)

    def _aligned(self, pattern: Any) -> Any:
        """Arrays of the pattern, shaped to broadcast against the values as in NumPy."""
        missing = self._data.ndim - self._value_rank + 1 - self._indices[0].ndim
        if missing <= 0 or self._indices[0].ndim == 1:
            return pattern
        return jax.tree.map(
            lambda x: x.reshape(*x.shape[:-1], *[1] * missing, x.shape[-1]), pattern
        )

    @property
    def _values(self) -> Array:
        """The values as `[..., nse]`."""
        if self._value_rank == 1:
            return self._data
        return self._data.reshape(*self._data.shape[: -self._value_rank], self.nse)

    def _shaped(self, x: Array) -> Array:
        """An array of `[..., nse]` in the shape of the values."""
        return x.reshape(x.shape[:-1] + self._data.shape[-self._value_rank :])

    @property
    def nse(self) -> int:
        """The number of stored entries in each matrix, padding included."""
        return math.prod(self._data.shape[-self._value_rank :])

    # Validity. See _base/status.py.

    def _get_tags(self) -> tuple[int, int]:
        """By rows and by columns."""
        row_kind, col_kind = self._oriented(self._plan_kinds)
        return make_tag(row_kind, self._shape), make_tag(col_kind, self._shape[::-1])

    def _make_statuses(self, cause: Array, batch: tuple[int, ...]) -> PlanLeaves:
        """The status words of the major and the minor plan leaf."""
        major, minor = self._oriented(self._get_tags())
        return encode_status(major, cause, batch), encode_status(minor, cause, batch)

    def _check_leaf_types(self) -> None:
        pairs = ((self._indices[0], self._index_dtype), (self._plan[0], np.int32))
        for leaf, expected in () if self._is_validated else pairs:
            dtype = getattr(leaf, "dtype", None)
            if dtype is None or dtype == jax.dtypes.float0:
                raise TypeError(
                    "this matrix is a gradient or a tangent `g`, which has values but no pattern; "
                    "put them on the pattern of its matrix with A.with_data(g.data)"
                )
            if dtype != expected:
                raise TypeError(
                    f"the matrix is invalid: its integer leaves were converted to {dtype}, as by "
                    "tree.map; convert the values alone with A.astype(dtype), or replace them "
                    "with A.with_data(values)"
                )

    def _get_status(self, by_rows: bool) -> Status | None:
        """What a product tests: the word of the plan leaf that it reads."""
        if self._is_validated:
            return None
        self._check_leaf_types()
        leaf = self._aligned(self._plan[not by_rows])
        return Status(Segment(leaf, 0, 1), self._get_tags()[not by_rows])

    def _find_cause(self) -> Array:
        """The cause array, aligned with the values, or None if the matrix is known to be valid."""
        if (status := self._get_status(self._by_rows)) is None:
            return None
        leaf = status.words.buffer
        if is_traced(leaf):
            return status.get_cause()
        if isinstance(leaf, np.ndarray) or is_in_host_memory(leaf):
            cause = status.get_cause().max(initial=0)
        else:
            with jax.core.eval_context():
                cause = np.asarray(_find_worst_cause(leaf, status.tag))
        self._is_validated = not cause
        return cause if cause else None

    def _require_valid(self) -> Array:
        """Raises for an invalid concrete matrix. A traced one gives its cause array."""
        cause = self._find_cause()
        if cause is not None and not is_traced(cause):
            raise_cause(cause)
        return cause


@jax.jit
def _find_worst_cause(leaf: Array, tag: int) -> Array:
    return decode_status(leaf[..., 0], tag).max(initial=0)


def join_matrix(static: StaticPart, leaves: Leaves) -> Any:
    """The inverse of `MatrixTree._split`."""
    return static[0]._assemble(*leaves, *static[1:])
