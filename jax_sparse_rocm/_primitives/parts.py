"""One device's part of a call, with the sums over batch axes and devices that follow it."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from .._base.arrays import Array
from .._base.dtypes import convert
from .._kernels.dispatch import compute
from .._kernels.reference import is_empty
from .._plans.calls import Call, Sddmm, batch_shape, flipped
from .._plans.sharded import ShardedPlan, compute_with_exchange

# Computes one device's part from its operands and, if the parts must be added, a way to do that.
type Part = Callable[[Sequence[Array], Callable[[Array], Array] | None], Array]


def _folded(call: Sddmm, axes: tuple[int, ...]) -> Sddmm:
    """Makes summed batch axes part of N, if a result for each item would outweigh the operands."""
    batch = batch_shape(call)
    if not axes or call.plan.nse <= sum(call.plan.shape) * call.n:
        return call

    def folded(x: Array, transposed: bool) -> Array:
        x = flipped(x, transposed)
        x = jnp.broadcast_to(x, [batch[i] if i in axes else s for i, s in enumerate(x.shape)])
        kept = [1 if i in axes else size for i, size in enumerate(x.shape[:-1])]
        x = jnp.moveaxis(x, axes, range(-1 - len(axes), -1))
        return x.reshape(*kept, math.prod(batch[i] for i in axes) * call.n)

    x, y = folded(call.x, call.x_transposed), folded(call.y, call.y_transposed)
    return Sddmm(x, y, call.plan, call.status, False, False, call.dtype, call.algorithm)


def compute_part(
    call: Call,
    summed: tuple[int, ...],
    total: Callable[[Array], Array] | None,
    platform: str | None,
) -> Array:
    """The call summed over some batch axes, and by `total` over devices, with one rounding."""

    def added(x: Array, axes: tuple[int, ...]) -> Array:
        return x.sum(axes, x.dtype, keepdims=True) if axes else x

    def product(call: Call) -> Array:
        call = _folded(call, one_pattern) if isinstance(call, Sddmm) else call
        return added(compute(call, platform), one_pattern)

    dtype, patterns = call.dtype, jax.tree.leaves(call.plan)
    one_pattern = tuple(i for i in summed if all(x.shape[i] == 1 for x in patterns))
    if summed or total:
        call = dataclasses.replace(call, dtype=call.sums)
    if isinstance(call.plan, ShardedPlan) and not is_empty(call):
        out = compute_with_exchange(call, product, lambda call: compute(call, platform))
    else:
        out = product(call)
    out = added(out, tuple(i for i in summed if i not in one_pattern))
    return convert(total(out) if total else out, dtype)
