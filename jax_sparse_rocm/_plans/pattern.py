"""The pattern of `a @ b + c`, from the indices alone: rows in order, sorted, with no duplicates."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base import native as _native
from .._base.arrays import (
    Array,
    broadcast_batch,
    copied,
    empty,
    is_traced,
    map_batch,
    resize,
    varying_alike,
    with_rank,
)
from .._base.indices import LIMIT
from .._base.opaque import call_opaque
from .._base.varying import by_platform
from .entries import Walk
from .paths import Paths, coordinates, fold_paths

# A block of paths is as large as the result, so that merging costs no more than finding them, but
# large enough to be worth its launches.
_LEAST_BLOCK = 2**14
# A result up to this many times the size of its operands, as on a mesh, takes one search, not two.
_GROWTH = 3


class Pattern(NamedTuple):
    indptr: Array  # [..., M + 1], cut off at nse
    indices: Array  # [..., nse], with -1 for padding
    count: Array  # [...], the entries that there are; past nse, a traced count may fall short


def find_pattern(a: Walk, b: Walk, c: Walk, cols: int, nse: int | None) -> Pattern:
    """The pattern for these walks by rows, with room for `nse`. Concrete walks need no `nse`."""
    arrays = [x for walk in (a, b, c) for x in walk[:2]]
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
    if not is_traced(*arrays):
        return _on_host([broadcast_batch(np.asarray(x), batch) for x in arrays], cols, nse)
    assert nse is not None
    return _in_program([with_rank(x, len(batch) + 1) for x in arrays], batch, cols, nse)


def _on_host(arrays: list[Array], cols: int, nse: int | None) -> Pattern:
    batch = arrays[0].shape[:-1]
    indptr, count = empty(arrays[0].shape, np.int32), np.zeros(batch, np.int64)

    def search(room: int) -> Array:
        indices = empty((*batch, room), np.int32)
        for item in np.ndindex(batch):
            own = [np.ascontiguousarray(x[item]) for x in arrays]
            walks = zip(own[::2], own[1::2], strict=True)
            count[item] = _native.cpu.pattern(*walks, cols, indptr[item], indices[item])
        if count.max(initial=0) >= LIMIT:
            raise ValueError("the result has 2^31 entries or more, but nse must stay below that")
        return indices

    if nse is not None:
        return Pattern(indptr, search(nse), count)
    guess = min(_GROWTH * sum(x.shape[-1] for x in arrays[1::2]), LIMIT - 1)
    indices, nse = search(guess), int(count.max(initial=0))
    if nse <= guess:
        return Pattern(indptr, copied(indices[..., :nse], np.int32), count)
    return Pattern(indptr, search(nse), count)


@functools.partial(jax.jit, static_argnums=(1, 2, 3), inline=True)
def _in_program(arrays: list[Array], batch: tuple[int, ...], cols: int, nse: int) -> Pattern:
    # No buffer may be empty, so each has room for an entry.
    arrays = [resize(x, max(x.shape[-1], 1), -1) for x in varying_alike(*arrays)]
    lengths = (arrays[0].shape[-1], max(nse, 1), 1)
    types = [jax.ShapeDtypeStruct((*batch, length), np.int32) for length in lengths]

    call = jax.ffi.ffi_call("jsr_pattern_v1", types, vmap_method="expand_dims")

    def by_sorting(*arrays: Array) -> list[Array]:
        size = max(lengths[1], _LEAST_BLOCK // math.prod(batch))
        merge = functools.partial(_merge_paths, cols=cols, nse=lengths[1], size=size)
        return map_batch(merge, len(batch), *arrays)

    if math.prod(batch) == 0:
        found = [jnp.zeros(t.shape, t.dtype) for t in types]
    elif _native.override.value == "reference":
        found = call_opaque(by_sorting, *arrays)
    else:
        native = functools.partial(call, cols=np.int32(cols))
        found = call_opaque(functools.partial(by_platform, cpu=native, default=by_sorting), *arrays)
    return Pattern(jnp.minimum(found[0], nse), found[1][..., :nse], found[2][..., 0])


def _merge_paths(*arrays: Array, cols: int, nse: int, size: int) -> tuple[Array, Array, Array]:
    """One pattern on an accelerator: each block of paths is sorted into the entries so far."""
    a, b, c = (Walk(arrays[i], arrays[i + 1], None) for i in (0, 2, 4))
    rows, addend = a.indptr.size - 1, coordinates(c, cols)
    nothing = [jnp.full_like(a.indices, fill, shape=nse) for fill in (rows, cols)]

    def merge(found: tuple[Array, ...], paths: Paths) -> tuple[Array, ...]:
        keys = [jnp.concatenate(parts) for parts in zip(found[:2], addend, paths[:2], strict=True)]
        row, col = lax.sort(keys, num_keys=2, is_stable=False)
        repeats = ((row == jnp.roll(row, 1)) & (col == jnp.roll(col, 1))).at[0].set(False)
        is_new = ~repeats & (row < rows)
        counts = is_new.cumsum(dtype=np.int32)
        place = jnp.where(is_new, counts - 1, nse)
        kept = (x.at[place].set(y, mode="drop") for x, y in zip(nothing, (row, col), strict=True))
        return *kept, counts[-1]

    size = min(size, a.indices.size * b.indices.size)
    start = (*nothing, jnp.zeros_like(a.indptr[0]))
    row, col, count = fold_paths(merge, start, a, b, cols, size, lambda found: found[2] <= nse)
    indptr = jnp.searchsorted(row, lax.iota(np.int32, rows + 1)).astype(np.int32)
    return indptr, jnp.where(row < rows, col, -1), count[None]
