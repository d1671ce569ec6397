"""Makes a batch of narrow products with one matrix into one wide product."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._base.arrays import Array
from .._plans.calls import Spmm, batch_shape, flipped
from .ffi import laid_out


def repays_columns(call: Spmm, for_gpu: bool) -> bool:
    """Whether one matrix meets a batch of dense rows too short to fill a memory transaction.

    The CPU takes any batch on the left of the matrix too, which it has to copy anyway.
    """
    count = math.prod(batch_shape(call))
    is_narrow = call.n * call.b.dtype.itemsize < 32
    is_copied = not for_gpu and call.b_transposed and call.out_transposed
    return call.matrices == 1 and 1 < count < 2**31 // call.n and (is_narrow or is_copied)


def as_columns(call: Spmm, run: Callable[[Spmm], Array]) -> Array:
    """Makes the batch part of N. Transposed, a batch of vectors already lies that way."""
    batch, wide = batch_shape(call), laid_out(call, True, True)

    def columns(x: Array) -> Array:
        return jnp.broadcast_to(x, (*batch, call.n, x.shape[-1])).reshape(-1, x.shape[-1])

    values, plan, status = jax.tree.map(jnp.ravel, (call.values, call.plan, call.status))
    terms = tuple(x.reshape(1, -1) if x.size == x.shape[-1] else columns(x) for x in wide.terms)
    out = run(
        dataclasses.replace(
            wide, values=values, b=columns(wide.b), plan=plan, status=status, terms=terms
        )
    )
    return flipped(out.reshape(*batch, call.n, -1), not call.out_transposed)
