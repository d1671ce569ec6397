"""Prepares calls for the entry kernels."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from .._base.arrays import Array
from .._base.dtypes import F32
from .._base.native import Kernels
from .._base.segments import read_segments
from .._plans.calls import Sddmm, Spmm, batch_shape, flipped
from .._plans.entries import EntryPlan, Walk
from . import densified, routes
from .ffi import by_rows, call_sddmm, call_spmm, laid_out, with_rows
from .routes import Route

# Rows up to this long are left to one CPU thread. Where no row can be longer without duplicates, a
# product needs no scratch.
_WHOLE_ROW = 2**14
# Longer rows are cut into pieces of at least this many entries, and into at most this many in all.
_PIECE_ENTRIES, _MAX_PIECES = 2**11, 2**12
# The same on a GPU, where a piece is a workgroup's.
_GPU_PIECE_ENTRIES = 2**9
# A workgroup has at least eight chains for a row, each accurate up to kMaxChain terms.
_GPU_ACCURATE_ENTRIES = 2**15
# The bytes of a dense row in each span of an SDDMM, which the widest panel in row_dots.hip covers,
# and the most spans.
_SPAN_BYTES, _MAX_SPANS = 512, 16
# A launch costs about as much as this many.
_SCATTERED_READS = 2**19


def pieces_of(plan: EntryPlan) -> int:
    if min(plan.shape[1], plan.nse) <= _WHOLE_ROW:
        return 0
    return min(-(-2 * plan.nse // _PIECE_ENTRIES), _MAX_PIECES)


def scratch_rows(plan: EntryPlan, kernels: Kernels) -> int:
    """For the pieces of long rows. A GPU keeps its counters in half of them."""
    if not kernels.for_gpu:
        return pieces_of(plan)
    # Duplicates can make a row long in any shape. Uncut, its sums would lose accuracy.
    pieces = 2 * plan.nse // _GPU_ACCURATE_ENTRIES if plan.nse > 2 * _GPU_ACCURATE_ENTRIES else 0
    if min(plan.shape[1], plan.nse) > 2 * _GPU_PIECE_ENTRIES:
        pieces = max(pieces, min(-(-2 * plan.nse // _GPU_PIECE_ENTRIES), sum(plan.shape) // 8))
    return pieces and 2 * min(pieces, _MAX_PIECES) + 1


def spans_for(call: Sddmm) -> jax.ShapeDtypeStruct:
    """Scratch for sums over spans of the columns, of one span or half the operands' size."""
    row, batch = call.n * call.x.dtype.itemsize, batch_shape(call)
    room = max(sum(call.plan.shape) * row // (8 * call.plan.nse), 1)
    is_cut = row > _SPAN_BYTES and math.prod(batch) == 1 and call.sums == F32
    spans = min(-(-row // _SPAN_BYTES), _MAX_SPANS, room) if is_cut else 0
    return jax.ShapeDtypeStruct((*batch, spans, call.plan.nse), F32)


def _reads_in_place(call: Spmm | Sddmm, kernels: Kernels) -> bool:
    """Whether a transposed operand is better left as it is than copied.

    Each element then costs a memory transaction, which beats two more launches only while
    there are few of them.
    """
    elements = math.prod(batch_shape(call)) * call.plan.nse * call.n
    return kernels.for_gpu and (call.n <= 2 or elements <= 2**20)


def _rereads_values(call: Spmm) -> bool:
    """Whether putting the values in walk order first beats finding each again for every panel."""
    panels = math.prod(batch_shape(call)) * call.n * call.b.dtype.itemsize // 256
    saved = (panels - call.matrices) * call.plan.nse
    return saved > _SCATTERED_READS and panels >= 2 * call.matrices


def in_walk_order(call: Spmm, walk: Walk) -> tuple[Spmm, Walk]:
    """The same product, with values that need no positions."""
    if walk.positions is None:
        return call, walk
    values = jnp.take_along_axis(call.values, read_segments(walk.positions), -1, mode="clip")
    return dataclasses.replace(call, values=values), walk._replace(positions=None)


def spmm(call: Spmm, kernels: Kernels) -> Array:
    route = routes.choose(call, kernels)
    if route is Route.TILES:
        return densified.spmm_in_tiles(call, kernels)
    if route is Route.DENSE:
        return densified.spmm(call, kernels)
    if (call.b_transposed or call.out_transposed) and not _reads_in_place(call, kernels):
        return flipped(spmm(laid_out(call), kernels), call.out_transposed)
    assert isinstance(call.plan, EntryPlan)
    walk, pieces = call.plan.walk(), scratch_rows(call.plan, kernels)
    if kernels.for_gpu and _rereads_values(call):
        call, walk = in_walk_order(call, walk)
    return call_spmm(kernels, "entries", call, by_rows(walk), pieces)


def sddmm(call: Sddmm, kernels: Kernels) -> Array:
    if routes.choose(call, kernels) is Route.DENSE:
        return densified.sddmm(call, kernels)
    if not _reads_in_place(call, kernels):
        call = with_rows(call)
    assert isinstance(call.plan, EntryPlan)
    if call.plan.is_transposed:
        call = Sddmm(
            call.y,
            call.x,
            call.plan.T,
            call.status,
            call.y_transposed,
            call.x_transposed,
            call.dtype,
            call.algorithm,
        )
    assert isinstance(call.plan, EntryPlan)
    scratch = spans_for(call) if kernels.for_gpu else None
    return call_sddmm(kernels, "entries", call, call.plan.first, scratch)
