"""Pads an SpMM for kernels that move whole tiles, 16 bytes at a time."""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp

from .._base.arrays import Array, resize_matrix
from .._base.dtypes import BF16, F32, I8
from .._plans.calls import Spmm, batch_shape, flipped
from .ffi import laid_out

# The scratch for sums that are cut into parts holds at most this many. More tiles need no parts.
_SCRATCH_ELEMENTS = 2**22


def rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def exact_factors(left: Array, right: Array, sums: jnp.dtype, terms: int) -> tuple[Array, Array]:
    """The matrix units sum int8 in int32. Where a float sum could pass that, they get bfloat16."""
    if left.dtype == I8 and sums == F32 and terms >= 2**17:
        return left.astype(BF16), right.astype(BF16)
    return left, right


def pieces_for(call: Spmm, depth: int) -> int:
    """The rows of scratch with which a few long sums of about `depth` terms can be cut up."""
    parts = min(_SCRATCH_ELEMENTS // math.prod(call.shape), depth // max(call.n, 512), 32)
    return parts * call.plan.shape[0] if parts > 1 else 0


def in_tiles(
    asked: Spmm, call: Spmm, b_transposed: bool, out_transposed: bool, run: Callable[[Spmm], Array]
) -> Array:
    """Computes `asked` by `run`, in the given layouts. `call` is the same with a padded matrix.

    `run` gets b and the terms padded to match, and to rows of whole strips of 8.
    """
    (m, k), batch = call.plan.shape, batch_shape(call)
    own = laid_out(call, b_transposed, out_transposed)
    n = call.n if b_transposed and out_transposed else rounded_up(call.n, 8)

    def padded(x: Array, rows: int, cols: int, transposed: bool) -> Array:
        return resize_matrix(x, cols, rows) if transposed else resize_matrix(x, rows, cols)

    def term(x: Array) -> Array:
        rows, cols = x.shape[-2:][:: -1 if out_transposed else 1]
        x = padded(x, m if rows > 1 else 1, n if cols > 1 else 1, out_transposed)
        # The kernels know terms that have all batch axes or none.
        return x if math.prod(x.shape[:-2]) == 1 else jnp.broadcast_to(x, batch + x.shape[-2:])

    b = padded(own.b, k, n, b_transposed)
    out = run(dataclasses.replace(own, b=b, terms=tuple(map(term, own.terms))))
    rows, cols = asked.shape[-2:]
    return flipped(out, out_transposed != call.out_transposed)[..., :rows, :cols]
