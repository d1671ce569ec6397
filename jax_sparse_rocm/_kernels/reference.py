"""The products in plain JAX, for platforms and dtypes that have no kernel."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from .._base.arrays import Array, map_batch, resize
from .._base.dtypes import convert
from .._base.scatter import add_at
from .._base.status import fill_if_invalid
from .._plans.blocks import BlockPlan
from .._plans.calls import Call, Sddmm, Spmm, batch_shape, flipped
from .._plans.entries import EntryPlan

Plan = EntryPlan | BlockPlan

# Entries are taken in blocks whose gathered rows hold about this many elements.
_BLOCK_ELEMENTS = 2**20


def _fold_blocks(
    step: Callable[[Array, Array, Array, Array], Array], start: Array, plan: Plan, width: int
) -> Array:
    """Folds `step(carry, rows, columns, positions)` over blocks of the entries."""
    size = min(plan.nse, max(_BLOCK_ELEMENTS // width, 1))
    count = -(-plan.nse // size)
    fills = (*plan.shape, plan.nse)
    blocks = [
        resize(x, count * size, fill).reshape(count, size)
        for x, fill in zip(plan.entries(), fills, strict=True)
    ]
    return lax.scan(lambda carry, block: (step(carry, *block), None), start, blocks)[0]


def _take(x: Array, indices: Array, dtype: jnp.dtype) -> Array:
    return x.at[indices].get(mode="clip").astype(dtype)


def is_empty(call: Call) -> bool:
    """Whether there is nothing to multiply."""
    return 0 in (*call.shape, *call.plan.shape, call.plan.nse, call.n)


def spmm(call: Spmm) -> Array:
    (m, k), width = call.plan.shape, call.n * math.prod(batch_shape(call))

    def product(values: Array, b: Array, plan: Plan) -> Array:
        def step(out: Array, rows: Array, cols: Array, positions: Array) -> Array:
            terms = _take(values, positions, out.dtype)[:, None] * _take(b, cols, out.dtype)
            return add_at(out, (rows,), jnp.where((cols < k)[:, None], terms, 0))

        return _fold_blocks(step, jnp.zeros((m, call.n), call.sums), plan, width)

    if is_empty(call):
        sums = jnp.zeros(call.shape, call.sums)
    else:
        sums = map_batch(
            product, call.rank, call.values, flipped(call.b, call.b_transposed), call.plan
        )
        sums = flipped(sums, call.out_transposed)
    return call.finish(fill_if_invalid(sums, call.status))


def sddmm(call: Sddmm) -> Array:
    if is_empty(call):
        return fill_if_invalid(jnp.zeros(call.shape, call.dtype), call.status)
    k, width = call.plan.shape[1], call.n * math.prod(batch_shape(call))

    def product(x: Array, y: Array, plan: Plan) -> Array:
        def step(out: Array, rows: Array, cols: Array, positions: Array) -> Array:
            dots = (_take(x, rows, out.dtype) * _take(y, cols, out.dtype)).sum(1, dtype=out.dtype)
            return out.at[positions].set(jnp.where(cols < k, dots, 0), mode="drop")

        return _fold_blocks(step, jnp.zeros(plan.nse, call.sums), plan, width)

    x, y = flipped(call.x, call.x_transposed), flipped(call.y, call.y_transposed)
    out = convert(map_batch(product, call.rank, x, y, call.plan), call.dtype)
    return fill_if_invalid(out, call.status)
