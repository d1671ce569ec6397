"""Prepares calls for the 2:4 kernels. What they do not take is a dense product."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from .._base.arrays import Array, resize_matrix
from .._base.dtypes import BF16, F16, I8, convert
from .._base.native import Kernels
from .._base.status import fill_if_invalid
from .._plans.calls import Sddmm, Spmm, flipped
from .._plans.pruned import ALL_FIRST_TWO, PrunedPlan
from . import dense as dense_kernels
from .ffi import call_spmm, with_rows
from .tiles import exact_factors, in_tiles, pieces_for, rounded_up

# The kernels expand a transposed matrix again for every few columns of b. From this many on, it is
# faster to expand it once.
_EXPAND_ONCE = 3072


def _dense_product(x: Array, y: Array, sums: np.dtype) -> Array:
    return jnp.matmul(x.astype(sums), y.astype(sums), precision="highest")


def _expanded_spmm(call: Spmm, plan: PrunedPlan, kernels: Kernels | None) -> Array:
    dense = plan.expand(call.values)
    if kernels and dense_kernels.serve(plan.shape, dense.dtype, kernels):
        return dense_kernels.spmm(call, dense, plan.transposed, kernels)
    left, right = flipped(dense, plan.transposed), flipped(call.b, call.b_transposed)
    if call.out_transposed:
        left, right = flipped(right, True), flipped(left, True)
    return call.finish(fill_if_invalid(_dense_product(left, right, call.sums), call.status))


def padded_matrix(values: Array, plan: PrunedPlan) -> tuple[Array, PrunedPlan]:
    """With zeros for padding, and sides such that all rows in memory are multiples of 16 bytes."""
    rows, width = plan.stored_shape
    if width % 4:
        values = jnp.where(plan.columns() < width, values, jnp.zeros((), values.dtype))
    batch = values.shape[:-1]
    line = 16 // min(values.dtype.itemsize, 2)
    shape = (rounded_up(rows, line), rounded_up(width, 2 * line))
    values = resize_matrix(values.reshape(*batch, rows, plan.nse // rows), shape[0], shape[1] // 2)
    words = resize_matrix(plan.words, shape[1] // 16, shape[0], ALL_FIRST_TWO)
    stored = PrunedPlan(words.reshape(*words.shape[:-2], -1), shape, False)
    return values.reshape(*batch, -1), stored.T if plan.transposed else stored


def spmm(call: Spmm, kernels: Kernels | None) -> Array:
    plan = call.plan
    assert isinstance(plan, PrunedPlan)
    # _kernels/cpu.py has taken what the CPU has a kernel for.
    if (
        kernels is None
        or call.b.dtype not in (BF16, F16, I8)
        or (plan.transposed and call.n >= _EXPAND_ONCE)
    ):
        return _expanded_spmm(call, plan, kernels)

    values, b = exact_factors(call.values, call.b, call.sums, plan.shape[1])
    # Short rows of b load slowly. At 16 it takes a large matrix to repay the transposition.
    is_narrow = call.n < 16 + (plan.nse >= 2**24)
    b_transposed = call.b_transposed or b.dtype == I8 or is_narrow
    out_transposed = call.out_transposed or call.n % 8 > 0
    values, plan = padded_matrix(values, plan)

    def run(padded: Spmm) -> Array:
        pieces = pieces_for(padded, plan.shape[1])
        return call_spmm(
            kernels, "pruned", padded, (plan.marks,), pieces, matrix_transposed=plan.transposed
        )

    padded = dataclasses.replace(call, values=values, b=b, plan=plan)
    return in_tiles(call, padded, b_transposed, out_transposed, run)


def sddmm(call: Sddmm, kernels: Kernels | None) -> Array:
    assert isinstance(call.plan, PrunedPlan)
    call = with_rows(call, swap=call.plan.transposed)
    plan = call.plan
    assert isinstance(plan, PrunedPlan)
    if kernels and dense_kernels.serve(plan.shape, call.x.dtype, kernels):
        return plan.keep(dense_kernels.sddmm(call, kernels))
    dense = convert(_dense_product(call.x, flipped(call.y, True), call.sums), call.dtype)
    return fill_if_invalid(plan.keep(dense), call.status)
