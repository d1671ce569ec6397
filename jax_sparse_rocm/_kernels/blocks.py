"""Prepares calls for the block kernels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import Array, map_batch, resize
from .._base.dtypes import BF16, F16, F32, I8
from .._base.native import Kernels
from .._plans.blocks import BlockPlan
from .._plans.calls import FULL, Call, Sddmm, Spmm, flipped
from .ffi import by_rows, call_sddmm, call_spmm, laid_out, with_rows
from .tiles import exact_factors, in_tiles, pieces_for, rounded_up


def _has_tiles(call: Call, kernels: Kernels) -> bool:
    assert isinstance(call.plan, BlockPlan)
    fits = all(size % 16 == 0 for size in call.plan.blocksize)
    return kernels.for_gpu and fits and jax.tree.leaves(call)[0].dtype in (BF16, F16, F32, I8)


def serve(call: Call, kernels: Kernels) -> bool:
    """Whether a block kernel takes this call. The entry kernels take all the others."""
    assert isinstance(call.plan, BlockPlan)
    # On the CPU each sampled block is a product of its own, which the smallest do not repay.
    sampled = _has_tiles(call, kernels) if kernels.for_gpu else call.plan.area >= 16
    return isinstance(call, Spmm) or sampled


def _without_overhang(values: Array, plan: BlockPlan, axis: int) -> Array:
    """Zeroes what the blocks hold past the matrix's edge along `axis`."""
    size, length = plan.blocksize[axis], plan.shape[axis]
    if length % size == 0:
        return values
    stored = plan.T if plan.transposed else plan
    axis ^= plan.transposed

    def one(values: Array, plan: BlockPlan) -> Array:
        *places, positions = plan.grid.entries()
        is_last = jnp.zeros(plan.grid.nse, bool).at[positions].set(places[axis] == length // size)
        bands = values.reshape(-1, plan.blocksize[0], plan.width, plan.blocksize[1])
        outside = (np.arange(size) >= length % size).reshape(
            (1, 1, 1, -1) if axis else (1, -1, 1, 1)
        )
        overhang = is_last.reshape(-1, 1, plan.width, 1) & outside
        return jnp.where(overhang, jnp.zeros_like(bands), bands).ravel()

    return map_batch(one, values.ndim - 1, values, stored)


def _layout(plan: BlockPlan) -> dict[str, Any]:
    return {
        "block_rows": np.int32(plan.blocksize[0]),
        "block_cols": np.int32(plan.blocksize[1]),
        "width": np.int32(plan.width),
        "blocks_transposed": plan.transposed,
    }


def spmm(call: Spmm, kernels: Kernels, has_clean_overhang: bool = False) -> Array:
    plan = call.plan
    assert isinstance(plan, BlockPlan)

    # Tiles are wide. A few columns are faster without them, unless a coarser algorithm was allowed.
    most = 32 * (call.algorithm == FULL) if call.b.dtype == F32 else 2 * (min(plan.blocksize) < 64)
    tiled = _has_tiles(call, kernels) and (call.n > most or has_clean_overhang)

    def run(call: Spmm, pieces: int = 0) -> Array:
        pattern = by_rows(plan.grid.walk())
        return call_spmm(kernels, "blocks", call, pattern, pieces, in_tiles=tiled, **_layout(plan))

    if not tiled:
        return flipped(run(laid_out(call)), call.out_transposed)

    # Whole blocks are multiplied, and their overhang may hold NaN.
    values = call.values if has_clean_overhang else _without_overhang(call.values, plan, 1)
    if call.algorithm != FULL and not has_clean_overhang:
        values = _without_overhang(values, plan, 0)  # NaN there would change the algorithm.
    (bm, bk), (m, k) = plan.blocksize, plan.shape
    values, b = exact_factors(values, call.b, call.sums, plan.grid.nse * bk)
    is_vector = call.n == 1
    is_deep = b.dtype != F32 and bm % 64 == bk % 64 == 0
    b_transposed = b.dtype == I8 or (is_deep and (call.b_transposed or is_vector))
    out_transposed = call.out_transposed or is_vector
    shape = (rounded_up(m, 8) if out_transposed else m, rounded_up(k, 16) if b_transposed else k)
    depth = plan.grid.nse * bk // plan.grid.shape[0]
    return in_tiles(
        call,
        dataclasses.replace(call, values=values, b=b, plan=dataclasses.replace(plan, shape=shape)),
        b_transposed,
        out_transposed,
        lambda padded: run(padded, pieces_for(padded, depth)),
    )


def sampled(call: Sddmm, kernels: Kernels) -> Array:
    """The values, with anything in the overhang."""
    assert isinstance(call.plan, BlockPlan)
    call = with_rows(call, swap=call.plan.transposed)
    plan = call.plan
    assert isinstance(plan, BlockPlan)
    if kernels.for_gpu:
        x, y = exact_factors(call.x, call.y, call.sums, call.n)
        depth = rounded_up(call.n, 16 // x.dtype.itemsize)
        call = dataclasses.replace(call, x=resize(x, depth, 0), y=resize(y, depth, 0))
    else:
        call = dataclasses.replace(call, y=flipped(call.y, True), y_transposed=True)
    return call_sddmm(kernels, "blocks", call, plan.grid.first, **_layout(plan))


def sddmm(call: Sddmm, kernels: Kernels) -> Array:
    assert isinstance(call.plan, BlockPlan)
    return _without_overhang(_without_overhang(sampled(call, kernels), call.plan, 0), call.plan, 1)
