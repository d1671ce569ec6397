"""Multiplies a fairly full CSR, CSC or COO as a dense matrix, where a GPU is faster at that.

The zeros that fill it turn an Inf into NaN, and a matrix that is expanded whole has NaN for its
duplicates. So the dense product is only a draft, and whatever is NaN in it is computed again.
"""

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import Array, map_batch
from .._base.native import Kernels
from .._base.segments import read_segments
from .._plans.calls import Sddmm, Spmm, flipped
from .._plans.entries import EntryPlan
from . import dense as dense_kernels
from .ffi import by_rows, call_spmm, call_target, laid_out, with_rows
from .tiles import in_tiles


def spmm_in_tiles(call: Spmm, kernels: Kernels) -> Array:
    assert isinstance(call.plan, EntryPlan)
    pattern = by_rows(call.plan.walk())
    return in_tiles(
        call,
        call,
        call.b_transposed,
        call.out_transposed,
        lambda padded: call_spmm(kernels, "entry_tiles", padded, pattern, 0),
    )


def spmm(call: Spmm, kernels: Kernels) -> Array:
    assert isinstance(call.plan, EntryPlan)
    own, walk = laid_out(call), call.plan.walk()
    shape = (*call.values.shape[:-1], *dense_kernels.block_shape(call.plan.shape))
    dense = call_target(
        f"{kernels.prefix}entries_densify",
        jax.ShapeDtypeStruct(shape, call.dtype),
        (call.values, walk.indptr, walk.indices, walk.positions),
        cols=np.int32(call.plan.shape[1]),
    )
    draft = dense_kernels.spmm(own, dense, False, kernels)
    out = call_spmm(kernels, "entries", own, (*by_rows(walk), draft), 0)
    return flipped(out, call.out_transposed)


def sddmm(call: Sddmm, kernels: Kernels) -> Array:
    assert isinstance(call.plan, EntryPlan)
    call = with_rows(call, swap=call.plan.is_transposed)

    def pick(dense: Array, plan: EntryPlan) -> Array:
        (m, k), walk = plan.shape, read_segments(plan.first)
        stored = (walk.rows < m) & (walk.indices >= 0) & (walk.indices < k)
        values = dense.at[walk.rows, walk.indices].get(mode="clip")
        values = jnp.where(stored, values, jnp.zeros((), dense.dtype))
        if walk.positions is None:
            return values
        return jnp.zeros_like(values).at[walk.positions].set(values, mode="drop")

    return map_batch(pick, call.rank, dense_kernels.sddmm(call, kernels), call.plan)
