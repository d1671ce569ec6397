"""Prepares calls for the sparse-sparse kernels."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from .._base import native
from .._base.arrays import Array, map_batch
from .._base.dtypes import NATIVE
from .._base.segments import read_segments
from .._base.status import fill_if_invalid
from .._plans.spgemm_call import Spgemm, Traversal
from . import spgemm_reference
from .ffi import call_target, get_tags

# A GPU keeps a dense row of this many bytes in shared memory, and any row of this many entries.
_TABLE_BYTES, _TABLE_ENTRIES = 48 << 10, 2**10
# The CPU's workers each have a dense row. Small products get this many sums in all, and larger
# ones a few for each entry.
_LEAST_SUMS, _SUMS_PER_ENTRY, _MAX_WORKERS = 2**18, 4, 64


def compute(call: Spgemm, platform: str | None) -> Array:
    """The call on one device of `platform`, or of any platform that has no kernels."""
    plans = (call.left, call.right)
    if 0 in (*call.shape, *(size for plan in plans for size in (*plan.shape, plan.nse))):
        return fill_if_invalid(jnp.zeros(call.shape, call.dtype), *call.statuses)
    t = call.traversal()
    kernels = native.kernels(platform) if platform and call.dtype in NATIVE else None
    if kernels is None:
        values = spgemm_reference.spgemm(t, math.prod(call.shape[:-1]))
        return fill_if_invalid(jnp.broadcast_to(values, call.shape), *call.statuses)
    if kernels.for_gpu:
        nse = t.table.indices.shape[-1]
        fits = t.cols * call.dtype.itemsize <= _TABLE_BYTES or nse <= _TABLE_ENTRIES
        keys = sums = (0,) if fits else (*call.shape[:-1], nse, 2)
    else:
        room = max(_SUMS_PER_ENTRY * sum(walk.indices.shape[-1] for walk in t[:3]), _LEAST_SUMS)
        t = _with_used_columns(t) if t.cols > room else t
        # The gap holds a spare slot, and keeps workers off each other's cache lines.
        width = min(t.cols + 32, 2**31 - 1)
        keys, sums = (0,), (min(max(room // width, 2), _MAX_WORKERS), width)
    results = [(call.shape, call.dtype), (keys, np.int32), (sums, call.dtype)]
    return call_target(
        f"{kernels.prefix}entries_spgemm",
        [jax.ShapeDtypeStruct(*result) for result in results],
        (
            *t.inner[:2],
            *t.outer[:2],
            *t.table[:3],
            t.outer.positions,
            t.table.positions,
            t.source,
            t.inner_values,
            *call.statuses,
        ),
        status_tags=get_tags(*call.statuses),
        cols=np.int32(t.cols),
        pulls=t.pulls,
    )[0]


def _with_used_columns(t: Traversal) -> Traversal:
    """Renumbers the columns that `inner` uses, where a dense row would outweigh the matrices."""

    def renumber(inner: Array, table: Array) -> list[Array]:
        used = jnp.sort(inner)
        places = [(x, jnp.searchsorted(used, x).astype(np.int32)) for x in (inner, table)]
        return [jnp.where((used[at] == x) & (x >= 0) & (x < t.cols), at, -1) for x, at in places]

    inner, table = map_batch(
        renumber, t.source.ndim - 1, *read_segments((t.inner.indices, t.table.indices))
    )
    return t._replace(
        inner=t.inner._replace(indices=inner),
        table=t.table._replace(indices=table),
        cols=inner.shape[-1],
    )
