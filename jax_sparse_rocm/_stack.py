"""Stacks matrices with different patterns into one batch."""

from collections.abc import Iterable

import jax.numpy as jnp

from ._base.arrays import Array, is_traced, namespace, on_host, resize
from ._base.automatic_axes import with_automatic_axes
from ._formats.bits import moved
from ._formats.entries import Arrays
from ._formats.matrix import SparseMatrix


def stack[Format: SparseMatrix](matrices: Iterable[Format]) -> Format:
    """Matrices of one format and shape as one of shape `[len(matrices), ..., M, K]`.

    Each is padded to the largest `nse`. The result can be mapped over with `vmap` or `scan`.
    """
    return _stack(list(matrices))


@with_automatic_axes
def _stack[Format: SparseMatrix](matrices: list[Format]) -> Format:
    if not matrices:
        raise ValueError("stack needs at least one matrix")
    first = matrices[0]
    for i, a in enumerate(matrices):
        if not isinstance(a, SparseMatrix):
            raise TypeError(f"stack takes sparse matrices, but item {i} is a {type(a).__name__}")
        if type(a) is not type(first):
            raise TypeError(f"stack takes one format, but item 0 is {first} and item {i} is {a}")
    causes = [a._require_valid() for a in matrices]
    shapes = [a.shape for a in matrices]
    for i, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(
                f"stack takes one shape, but item 0 has {shapes[0]} and item {i} {shape}; "
                "build each with the largest shape="
            )

    if len(sizes := {getattr(a, "blocksize", None) for a in matrices}) > 1:
        raise ValueError(f"stack takes one blocksize, not {sizes}")

    def stacked(arrays: Iterable[Array], fill: int, rank: int, axis: int) -> Array:
        """Pads each along `axis`, one of the `rank` that are not batch axes."""
        arrays = [on_host(x) for x in arrays]
        length, xp = max(x.shape[axis] for x in arrays), namespace(*arrays)
        padded = (moved(resize, x, length, fill, axis) for x in arrays)
        return xp.stack([xp.broadcast_to(x, shapes[0][:-2] + x.shape[-rank:]) for x in padded])

    values, *patterns = zip(*(a._get_arrays() for a in matrices), strict=True)
    dtype = jnp.result_type(*{x.dtype for x in values})
    data = stacked(
        (on_host(x).astype(dtype, copy=False) for x in values),
        0,
        first._value_rank,
        first._growing_axis,
    )
    arrays = (data, *(stacked(indices, -1, first._index_rank, -1) for indices in patterns))
    transpose_plan = all(a._has_transpose_plan for a in matrices)
    cause = None
    if is_traced(*causes):
        cause = jnp.stack([jnp.broadcast_to(0 if x is None else x, shapes[0][:-2]) for x in causes])
    return first._build(Arrays(arrays, cause), first._shape, transpose_plan)
