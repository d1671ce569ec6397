"""The 2:4 format. Its marks are its whole plan, so its plan leaves hold only status words."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._base.arrays import (
    Array,
    is_traced,
    namespace,
    on_host,
    to_device,
    with_rank,
)
from .._base.automatic_axes import with_automatic_axes
from .._base.dtypes import is_inexact
from .._base.indices import static_size
from .._base.runtime_checks import raise_if_invalid, raise_if_safe
from .._base.status import Cause, PlanKind, make_cause
from .._base.untyped import NO_MESH
from .._base.varying import by_platform
from .._plans.calls import flipped
from .._plans.packing import PlanLeaves
from .._plans.pruned import (
    FIRST_TWO,
    PrunedPlan,
    groups_in,
    in_groups,
    kept_pairs,
    pack,
    unpack,
    words_in,
)
from . import interop
from .bits import is_nonzero, moved
from .blocks import summed
from .capacity import poison_values
from .entries import Arrays, Entries
from .oriented import Oriented
from .pruning import dense_matrix, largest_two, overfull
from .tree import Leaves, StaticPart, join_matrix
from .unstructured import read_scipy_entries


def _refuse(place: Array, by_columns: bool) -> None:
    *batch, line, group = map(int, place)
    index = [*batch, *(line, f"{4 * group}:{4 * group + 4}")[:: -1 if by_columns else 1]]
    raise ValueError(
        f"the matrix is not 2:4 along axis {int(not by_columns) - 2 * bool(batch)}: "
        f"[{', '.join(map(str, index))}] has more than two nonzeros; see prune24"
    )


def _check_nse(stored_shape: tuple[int, int], nse: int | None) -> None:
    size = static_size(stored_shape[0] * 2 * groups_in(stored_shape[1]), "nse")
    if nse is not None and static_size(nse, "nse") != size:
        raise ValueError(
            f"a Sparse24 of this shape has a fixed size, so nse must be {size}, not {nse}"
        )


def _picked(w: Array, words: Array, by_columns: bool) -> Array:
    return flipped(kept_pairs(w, words, -1 - by_columns), by_columns)


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
@with_automatic_axes
def _compress(w: Array, by_columns: bool, shared: tuple[int, ...]) -> tuple[Array, ...]:
    """The values, the marks, whether each matrix has a bad group, and where the first one lies.

    The matrices along the `shared` axes get one pattern.
    """
    axis, used = -1 - by_columns, is_nonzero(w).any(shared, keepdims=True)
    a, b, c, d = largest_two(in_groups(used, axis))
    first, second = jnp.where(a, 0, jnp.where(b, 1, 2)), jnp.where(d, 3, jnp.where(c, 2, 1))
    words = pack(first | second << 2, axis)
    values = moved(_picked, w, words, by_columns)
    values = values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])
    bad, place = flipped(overfull(used, axis), by_columns), []
    rest = bad
    while rest.size and rest.ndim:
        place.append(rest.reshape(len(rest), -1).any(1).argmax())
        rest = rest[place[-1]]
    return values, words, bad.any((-2, -1)), jnp.array(place)


def _arrays(w: Array, by_columns: bool, check: bool, shared: tuple[int, ...] = ()) -> Arrays:
    rows, width = w.shape[-2:][:: -1 if by_columns else 1]
    refuse = functools.partial(_refuse, by_columns=by_columns)

    def compress() -> Arrays:
        (values, words, bad, place), cause = _compress(w, by_columns, shared), None
        if is_traced(bad):
            cause = make_cause(bad, Cause.NOT_24)
            cause = raise_if_safe(cause, refuse, place) if check else cause
        elif np.any(np.asarray(bad)):
            refuse(np.asarray(place))
        shape = (*values.shape[:-1], rows, 2 * groups_in(width))
        return Arrays((poison_values(values, cause).reshape(shape), words), cause)

    if is_traced(w):
        return compress()
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(NO_MESH):
        arrays = compress().arrays
    if jax.typeof(arrays[0]).sharding.mesh != jax.typeof(w).sharding.mesh:
        # `set_mesh` put them on its mesh, and `shard_map` could not close over them there.
        arrays = to_device(tuple(map(on_host, arrays)), w)
    return Arrays(arrays)


class Sparse24(Oriented):
    """Two of each four along the rows: `Sparse24((data, marks), shape=(M, K))`; see `fromdense`.

    `data[M, 2 * ceil(K / 4)]` holds the kept values. `marks[ceil(K / 16), M]` is uint16, and holds
    their places in their groups: two bits each, the lowest first, ascending within a group. Values
    whose place lies past K are padding.
    """

    __slots__ = ()
    _index_names = ("marks",)
    _index_dtype = np.dtype(np.uint16)
    _plan_kinds = (PlanKind.SPARSE24_MAJOR, PlanKind.SPARSE24_MINOR)
    _scipy_format = "2:4"
    _value_rank = _index_rank = 2

    @classmethod
    @with_automatic_axes
    def fromdense(  # type: ignore[override]
        cls, x: ArrayLike, axis: int | None = None, *, nse: int | None = None, check: bool = True
    ) -> "Sparse24":
        """Stores `x[..., M, K]`, which has at most two nonzeros in each four along `axis`.

        That is the contracted one: -1, the default, for `W @ x`, and -2 for `x @ W`. Anything else
        raises, naming the first bad group; for traced input, `check` is as in `CSR.fromdense`. The
        shape fixes `nse`, so it must be None or that number.
        """
        x, by_columns = dense_matrix(x, int(cls._by_rows) - 2 if axis is None else axis)
        format = cls if by_columns != cls._by_rows else cls._transposed_class
        _check_nse(format._oriented(x.shape[-2:]), nse)
        (data, words), cause = _arrays(x, by_columns, check)
        marks = words.reshape(*words.shape[:-2], words.shape[-2] * words.shape[-1])
        # The marks are known to ascend, so they skip the constructor's checks.
        a = format._assemble(data, (marks,), None, x.shape[-2:], cause is None)
        a._plan = to_device(a._build_plan(cause, True), data)
        return a  # type: ignore[return-value]

    def _normal(self, data: Array, arrays: Sequence[ArrayLike], base: int) -> Any:
        words, (rows, width) = on_host(arrays[0]), self._oriented(self._shape)
        if base:
            raise ValueError("marks are bits, so a Sparse24 takes no index_base")
        if words.dtype != np.uint16:
            raise TypeError(f"marks must be uint16, not {words.dtype}")
        shapes = (rows, 2 * groups_in(width)), (words_in(width), rows)
        if (data.shape[-2:], words.shape[-2:]) != shapes:
            raise ValueError(
                f"data {data.shape} and marks {words.shape} must end in {shapes[0]} and "
                f"{shapes[1]} for this shape"
            )
        first, second = unpack(words, width)
        good = first < second
        if not is_traced(good) and not good.all():
            *batch, row, group = map(int, np.unravel_index(good.argmin(), good.shape))
            where = (*batch, group // 4, row)
            raise ValueError(
                f"marks{list(where)} = {words[where]:#06x}, but the places of its group "
                f"{group % 4} must ascend"
            )
        cause = make_cause(~good.all((-2, -1)), Cause.NOT_24) if is_traced(good) else None
        words = pack(namespace(good).where(good, first | second << 2, np.uint16(FIRST_TWO)))
        return (words.reshape(*words.shape[:-2], shapes[1][0] * rows),), cause

    def _build_leaves(self, statuses: PlanLeaves, has_minor: bool) -> PlanLeaves:
        return statuses

    @property
    def _has_transpose_plan(self) -> bool:
        return True

    @property
    def axis(self) -> int:
        """The axis along which two of each four are kept: 1 or 0, or with batch axes -1 or -2."""
        return int(self._by_rows) - 2 * (self.ndim > 2)

    def _get_arrays(self) -> tuple[Array, ...]:
        return self._data, self._kernel_plan().words

    @property
    def marks(self) -> jax.Array:
        """Where the kept values lie, `[..., ceil(K / 16), M]`."""
        return self.arrays[1]

    def _kernel_plan(self) -> PrunedPlan:
        return PrunedPlan(self._aligned(self._indices[0]), self._shape, not self._by_rows)

    def todense(self) -> jax.Array:
        return _todense(*self._split())

    def _coordinates(self) -> tuple[Array, Array]:
        plan = jax.tree.map(on_host, self._kernel_plan())
        (rows, width), col, xp = plan.stored_shape, plan.columns(), namespace(plan.marks)
        row = with_rank(xp.repeat(xp.arange(rows, dtype=np.int32), 2 * groups_in(width)), col.ndim)
        row = xp.broadcast_to(row, col.shape)
        return self._oriented(
            [xp.where(col < width, x, -1) if width % 4 else x for x in (row, col)]
        )

    @classmethod
    def _arrays_of(cls, entries: Entries, nse: int | None, check: bool, blocksize: Any) -> Arrays:
        if blocksize is not None:
            raise ValueError("a Sparse24 has no blocks, so it takes no blocksize")
        _check_nse(cls._oriented(entries.shape), nse)
        shared = tuple(i for i, size in enumerate(entries.row.shape[:-1]) if size == 1)
        return _arrays(summed(entries), not cls._by_rows, check, shared)

    @classmethod
    def _arrays_of_dense(cls, x: Array, nse: int | None, check: bool, blocksize: Any) -> Arrays:
        return _arrays(x, not cls._by_rows, check)

    @classmethod
    def _arrays_of_scipy(cls, m: Any, blocksize: Any) -> tuple[Array, ...]:
        return cls._arrays_of(read_scipy_entries(m), None, True, blocksize).arrays

    def to_scipy_sparse(self) -> Any:
        """A SciPy `csr_array`."""
        return super().to_scipy_sparse()

    def _to_scipy(self) -> Any:
        (rows, length), col = self._data.shape, self._oriented(self._coordinates())[1]
        indptr = np.arange(rows + 1, dtype=np.int32) * length
        arrays = (np.asarray(self._data).ravel(), col, indptr)
        return interop.to_scipy(arrays, self._shape, "csr" if self._by_rows else "csc").tocsr()


class TransposedSparse24(Sparse24):
    """A `Sparse24` along axis 0, such as `A.T`: the arrays of its transpose."""

    __slots__ = ()
    _by_rows = False


@functools.partial(jax.jit, static_argnums=0, inline=True)
@with_automatic_axes
def _todense(static: StaticPart, leaves: Leaves) -> Array:
    a = join_matrix(static, leaves)
    cause = a._find_cause()
    cause = cause if cause is None or is_inexact(a.dtype) else raise_if_invalid(cause)
    plan = jax.tree.map(lambda x: with_rank(x, a.ndim - 1), a._kernel_plan())
    dense = plan.expand(with_rank(a._values, a.ndim - 1))
    dense = poison_values(dense, cause, 2)
    if plan.transposed:  # Fused with the transposition, the CPU would expand it by columns.
        (dense,) = by_platform(
            dense, cpu=lambda *x: lax.optimization_barrier(x), default=lambda *x: x
        )
    return flipped(dense, plan.transposed)
