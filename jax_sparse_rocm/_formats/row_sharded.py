"""A matrix that is split over devices by rows."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.typing import ArrayLike

from .._base.arrays import Array, as_values, copy_array, is_traced, on_host
from .._base.indices import index_arrays, normal_coordinates, static_shape, static_size
from .._base.runtime_checks import depend_on_check
from .._base.status import PlanKind
from .._plans.calls import FULL, SparseOperand
from .._plans.sharded import FlatPlan, ShardedPlan, part_length
from .._primitives.multiply import sample
from . import interop
from .entries import Arrays, Entries
from .matrix import SparseMatrix
from .splitting import Devices, split
from .stored import StoredMatrix
from .unstructured import COO


def _not_buildable(*args: Any, **options: Any) -> NoReturn:
    raise TypeError("a RowSharded comes from jsr.shard_rows(A, mesh, axis)")


def _is_in_one_place(x: Array) -> bool:
    return isinstance(x, np.ndarray) or (not is_traced(x) and len(x.devices()) == 1)


class RowSharded(SparseMatrix):
    """A matrix `[M, K]` of which each device along a mesh axis holds a part; see `shard_rows`.

    Products take and give dense arrays whose axes of length M and K are split over that axis.
    `data` is split over it too, in an order of its own that `coords` gives. Conversions to other
    formats gather the matrix.
    """

    __slots__ = ()
    _index_names = ("counts", "pattern")  # The plan leaves hold only status words.
    _plan_kinds = (PlanKind.ROW_SHARDED, PlanKind.ROW_SHARDED)
    _scipy_format = "coo"

    __init__ = _normal = _build_leaves = _not_buildable
    _arrays_of = _arrays_of_dense = _arrays_of_scipy = _not_buildable

    @property
    def _sharded_plan(self) -> ShardedPlan:
        return self._indices[1].unflatten()

    @property
    def mesh(self) -> Mesh:
        """The devices that hold the matrix."""
        return self._sharded_plan.mesh

    @property
    def axis(self) -> str:
        """The name of the mesh axis that the matrix is split over."""
        return self._sharded_plan.axis

    @property
    def counts(self) -> jax.Array:
        """How many entries each device along the axis holds. The rest of its `data` is padding."""
        return self._indices[0]

    @staticmethod
    def local_rows(rows: int, mesh: Mesh, axis: str) -> np.ndarray:
        """Which rows of a matrix with so many this process supplies to `shard_rows`, in order."""
        devices, rows = _devices(mesh, axis), static_size(rows, "rows")
        size = part_length(rows, devices.parts)
        runs = [np.arange(p * size, min((p + 1) * size, rows)) for p in devices.local()]
        return np.concatenate(runs)

    @property
    def T(self) -> "RowSharded":
        return self._transpose(
            RowSharded, (self._indices[0], FlatPlan.flatten(self._sharded_plan.T))
        )

    def with_data(self, data: ArrayLike) -> Self:
        values = as_values(data)
        if values.shape[-1:] == (self.nse,) and _is_in_one_place(values):
            with jax.ensure_compile_time_eval():
                values = jax.device_put(values, Devices(self.mesh, self.axis).sharding(values.ndim))
        return super().with_data(values)

    def _kernel_plan(self) -> Any:
        plan, manual = (
            self._aligned(self._sharded_plan),
            jax.sharding.get_abstract_mesh().manual_axes,
        )
        if self.axis in manual:
            raise TypeError(
                f"a RowSharded splits its products over {self.axis!r} itself; "
                "multiply it outside the shard_map over that axis"
            )
        if manual:
            return plan
        # This tells `jit` the devices, which no argument does if it closes over the matrix.
        spec = Devices(self.mesh, self.axis).sharding(plan.local.first.indices.ndim).spec
        return jax.shard_map(lambda x: x, mesh=self.mesh, in_specs=spec, out_specs=spec)(plan)

    def _coordinates(self) -> tuple[Array, Array]:
        return _coordinates(self)

    @property
    def coords(self) -> tuple[jax.Array, jax.Array]:
        cause = self._check_readable()
        row, col = (depend_on_check(x, cause) for x in self._coordinates())
        return jnp.where(row < 0, self._shape[0], row), jnp.where(col < 0, self._shape[1], col)

    @property
    def _has_transpose_plan(self) -> bool:
        local = self._sharded_plan.local
        return local.by_row is not None and local.by_col is not None

    def _gathered(self) -> COO:
        cause = self._require_valid()
        arrays = tuple(map(on_host, _whole((self._data, *self._coordinates()), self.mesh)))
        return COO._build(Arrays(arrays, cause), self._shape, self._has_transpose_plan)

    def asformat[Target: StoredMatrix](self, format: type[Target], **options: Any) -> Target:
        if format is RowSharded and not options:
            return jax.tree.map(copy_array, self)
        return self._gathered().asformat(format, **options)

    def todense(self) -> jax.Array:
        return self._gathered().todense()

    def to_scipy_sparse(self) -> Any:
        return self._gathered().to_scipy_sparse()

    def to_bcoo(self) -> Any:
        return self._gathered().to_bcoo()

    def check(self) -> None:
        self._gathered().check()

    def _get_arrays(self) -> NoReturn:
        raise TypeError(
            "a RowSharded is tied to its mesh and has no stored form; gather it with "
            "asformat(jsr.CSR), or keep its data and shard the same pattern again"
        )


@jax.jit
def _coordinates(a: RowSharded) -> tuple[Array, Array]:
    """Samples the matrices `i + 1` and `j + 1`, which leaves 0 at padding."""
    pattern, (m, k) = SparseOperand(None, a._kernel_plan(), None), a._shape
    i, j = (jnp.arange(1, size + 1, dtype=np.int32) for size in (m, k))
    row = sample(pattern, i[:, None], jnp.ones((1, k), np.int32), FULL, None)
    col = sample(pattern, jnp.ones((m, 1), np.int32), j[None], FULL, None)
    return row - 1, col - 1


@functools.partial(jax.jit, static_argnums=1)
def _whole(arrays: Any, mesh: Mesh) -> Any:
    move = jax.sharding.reshard if mesh.are_all_axes_explicit else jax.lax.with_sharding_constraint
    return move(arrays, NamedSharding(mesh, jax.P()))


def _devices(mesh: Mesh, axis: str) -> Devices:
    if not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh of devices, not {type(mesh).__name__}")
    if axis not in mesh.axis_names:
        raise ValueError(f"axis must be one of the mesh's axes {mesh.axis_names}, not {axis!r}")
    if not mesh.local_devices:
        raise ValueError(f"process {jax.process_index()} has no device in the mesh")
    return Devices(mesh, axis)


def _scipy_entries(m: Any) -> Entries:
    """Checked as a constructor would, but left on the host and without a plan."""
    (data, *indices), names = interop.scipy_arrays(m, "coo"), ("row", "col")
    static_size(data.size, "the number of entries that one process supplies")
    row, col, _ = normal_coordinates(*index_arrays(names, indices), m.shape, 0)  # type: ignore[call-arg]
    return Entries(as_values(data), row, col, m.shape)


def _host_entries(a: Any) -> Entries:
    """The entries of one concrete pattern, without padding."""
    if hasattr(a, "tocsr"):
        data, row, col, shape, *_ = _scipy_entries(a)
    elif not isinstance(a, SparseMatrix):
        raise TypeError(f"shard_rows takes one of our matrices or SciPy's, not {type(a).__name__}")
    elif is_traced(*jax.tree.leaves(a)):
        raise TypeError(
            "shard_rows needs a concrete matrix; call it outside jit and grad, "
            "and pass traced values to with_data"
        )
    elif a._indices[0].ndim > 1:
        raise ValueError(f"shard_rows takes one pattern, not a stack of shape {a.shape}")
    else:
        data, row, col, shape, *_ = (a._gathered() if isinstance(a, RowSharded) else a)._entries()
    stored = ((row | col) >= 0).ravel()
    return Entries(np.asarray(data)[..., stored], row.ravel()[stored], col.ravel()[stored], shape)


def shard_rows(
    a: Any,
    mesh: Mesh,
    axis: str,
    *,
    shape: Sequence[int] | None = None,
    pad: bool = False,
    transpose_plan: bool = True,
) -> RowSharded:
    """Splits `a[M, K]` by rows over one axis of a mesh. Every process must make the call.

    `a` is a concrete matrix of ours, or SciPy's, which then never lies on one device. Given the
    whole matrix's `shape`, `a` is only this process's rows: `RowSharded.local_rows` lists them.

    JAX splits only an axis that the number of devices divides. `pad=True` adds empty rows and
    columns up to that; without it, a dense array of another length is whole on every device.
    """
    devices, entries = _devices(mesh, axis), _host_entries(a)
    m, k = entries.shape
    if shape is not None:
        *batch, m, k = static_shape(shape)
        rows = RowSharded.local_rows(m, mesh, axis)
        if entries.shape != (*batch, rows.size, k):
            raise ValueError(
                f"this process's rows of a matrix of shape {tuple(shape)} have shape "
                f"{(*batch, rows.size, k)}, not {entries.shape}; see RowSharded.local_rows"
            )
        entries = entries._replace(row=rows.astype(np.int32)[entries.row])
    if 0 in (m, k):
        raise ValueError(f"a matrix of shape {(m, k)} has nothing to split")
    if pad:
        m, k = static_shape([part_length(size, devices.parts) * devices.parts for size in (m, k)])
    entries = entries._replace(shape=(m, k))
    with jax.ensure_compile_time_eval():
        values, counts, plan = split(entries, devices, shape is None, transpose_plan)
        s = RowSharded._assemble(
            values, (counts, FlatPlan.flatten(plan)), None, entries.shape, True
        )
        replicated = NamedSharding(mesh, jax.P())
        s._plan = tuple(  # type: ignore[assignment]
            jax.make_array_from_callback(words.shape, replicated, words.__getitem__)
            for words in s._make_statuses(None, ())
        )
    return s
