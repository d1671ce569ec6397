"""Splits a sum whose static length is too great for one float32 accumulator into chunks.

These are an SDDMM over many columns and a deep 2:4 SpMM. The lengths of other sums depend on the
pattern, so their kernels take care of them; see ffi/common/compensated.h.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from .._base.arrays import Array
from .._base.dtypes import convert
from .._base.scatter import MAX_CHAIN
from .._plans.calls import Call, Sddmm, Spmm
from .._plans.pruned import PrunedPlan, groups_in, words_in


def _get_chunk_length(call: Call) -> int:
    length = 2 * MAX_CHAIN
    if isinstance(call, Spmm) and not getattr(call.plan, "transposed", True):
        length *= 2  # Half of the columns of a 2:4 row have a term.
    if jax.tree.leaves(call)[0].dtype.itemsize < 4:
        length *= 8  # The kernels for narrow factors add at least so many terms at a time.
    return length * 4 if call.dtype.itemsize == 2 else length  # A 16-bit result hides more error.


def _get_length(call: Call) -> int:
    if isinstance(call, Sddmm):
        return call.n
    return call.plan.shape[1] if isinstance(call.plan, PrunedPlan) else 0


def is_long_sum(call: Call) -> bool:
    is_single = call.sums.name in ("float32", "complex64")
    return is_single and _get_length(call) > _get_chunk_length(call)


def _slice_sddmm(call: Sddmm, start: Array, length: int) -> Sddmm:
    x = lax.dynamic_slice_in_dim(call.x, start, length, -1 - call.x_transposed)
    y = lax.dynamic_slice_in_dim(call.y, start, length, -1 - call.y_transposed)
    return dataclasses.replace(call, x=x, y=y, dtype=call.sums)


def _slice_spmm(call: Spmm, start: Array, length: int) -> Spmm:
    plan = call.plan
    assert isinstance(plan, PrunedPlan)
    values = call.values.reshape(*call.values.shape[:-1], plan.stored_shape[0], -1)
    if plan.transposed:
        values = lax.dynamic_slice_in_dim(values, start, length, -2)
        words = lax.dynamic_slice_in_dim(plan.words, start, length, -1)
    else:
        values = lax.dynamic_slice_in_dim(values, start // 2, 2 * groups_in(length), -1)
        words = lax.dynamic_slice_in_dim(plan.words, start // 16, words_in(length), -2)
    values, marks = (x.reshape(*x.shape[:-2], -1) for x in (values, words))
    b = lax.dynamic_slice_in_dim(call.b, start, length, -2 + call.b_transposed)
    plan = PrunedPlan(marks, (plan.shape[0], length), plan.transposed)
    return dataclasses.replace(call.plain(), values=values, b=b, plan=plan)


def sum_in_chunks(call: Call, compute: Callable[[Call], Array]) -> Array:
    """The result of a call for which `is_long_sum` holds, with a compensated sum of the chunks."""

    def add_chunk(start: Array, length: int, total: Array, error: Array) -> tuple[Array, Array]:
        if isinstance(call, Sddmm):
            term = compute(_slice_sddmm(call, start, length)) + error
        else:
            term = compute(_slice_spmm(call, start, length)) + error
        new_total = total + term
        return new_total, jnp.where(jnp.isfinite(new_total), term - (new_total - total), 0)

    # A chunk's result is float32, so it must not be long itself.
    size = _get_chunk_length(dataclasses.replace(call, dtype=call.sums))
    (count, rest), zeros = divmod(_get_length(call), size), jnp.zeros(call.shape, call.sums)
    state = lax.fori_loop(0, count, lambda i, x: add_chunk(i * size, size, *x), (zeros, zeros))
    total, _ = add_chunk(count * size, rest, *state) if rest else state
    return call.finish(total) if isinstance(call, Spmm) else convert(total, call.dtype)
