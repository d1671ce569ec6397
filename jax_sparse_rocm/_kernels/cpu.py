"""Prepares the products for which the CPU has layouts of its own."""

import dataclasses
import math

import jax.numpy as jnp
from jax import lax

from .._base import native
from .._base.arrays import Array
from .._base.dtypes import BF16, F16, F32, I8
from .._base.native import Kernels
from .._plans.calls import Call, Sddmm, Spmm, batch_shape
from .._plans.entries import EntryPlan
from .._plans.pruned import PrunedPlan
from . import entries, pruned
from .ffi import by_rows, call_spmm, with_rows
from .tiles import in_tiles

# kRowBytes and kRoundBytes of Panels in C++.
_PANEL_BYTES, _ROUND_BYTES = 128, 2**21
# A core's own cache holds much of a panel up to this size. The cache that cores share holds one of
# the second size, but no b of twice that.
_OWN_CACHE, _SHARED_CACHE = 2**21, 12 * 2**20
# A band of a dense product has about this many elements, or more: each band reads all of y.
_BAND_ELEMENTS, _MAX_BANDS = 2**18, 8
# The 2:4 kernel for a row-major b works on four vectors of columns. From this N on it beats the one
# that shuffles.
_WIDE_PRUNED = {"avx512": 48, "avx2": 10, "baseline": 2}


def _repays_sorting(call: Spmm, plan: EntryPlan) -> bool:
    """Whether putting the values in walk order first beats finding each again for every panel."""
    panels = call.n * call.b.dtype.itemsize // _PANEL_BYTES
    return panels >= 4 and panels * plan.nse >= 2**20


def _repays_panels(call: Spmm, plan: EntryPlan) -> bool:
    """Whether the handler should copy b, a few columns at a time; see panels.h."""
    (m, k), row_bytes = plan.shape, call.n * call.b.dtype.itemsize
    has_transposed_term = call.out_transposed and any(min(x.shape[-2:]) > 1 for x in call.terms)
    if math.prod(batch_shape(call)) > 1 or has_transposed_term:
        return False
    if call.b_transposed:
        return call.n > 1
    is_wide = row_bytes >= 8 * _PANEL_BYTES
    # A panel that overflows the core's own cache pays only among many.
    own_cache = _OWN_CACHE if is_wide else _OWN_CACHE // 2
    cache = _SHARED_CACHE if k * row_bytes >= 2 * _SHARED_CACHE else own_cache
    is_in_order = plan.by_row is not None and plan.by_row.positions is None
    return (
        row_bytes >= 2 * _PANEL_BYTES
        # A panel is about as large as the first cache or more, and fits a nearer one than b does.
        and 2**15 <= _PANEL_BYTES * k <= cache
        # Each row of b is copied once, and each row of the matrix is walked again for each panel.
        and plan.nse >= 32 * max(k, m)
        # Values that are fetched through an index are put in order too, which needs more panels.
        and (is_in_order or (_repays_sorting(call, plan) and is_wide))
    )


def _by_panels(call: Spmm, plan: EntryPlan, kernels: Kernels) -> Array:
    k, walk = plan.shape[1], plan.walk()
    row_bytes = _PANEL_BYTES * max(_ROUND_BYTES // (_PANEL_BYTES * k), 1)
    size = k * min(row_bytes, call.n * call.b.dtype.itemsize)
    rows = -(-size // (call.n * call.sums.itemsize)) + entries.pieces_of(plan)
    if _repays_sorting(call, plan):
        call, walk = entries.in_walk_order(call, walk)
    return call_spmm(kernels, "entries", call, by_rows(walk), rows)


def _pruned(call: Spmm, stored: PrunedPlan, kernels: Kernels) -> Array:
    transposed = stored.transposed or call.n < _WIDE_PRUNED[native.cpu.levels()[0]]
    values, plan = pruned.padded_matrix(call.values, stored)

    def run(padded: Spmm) -> Array:
        marks = (plan.marks,)
        return call_spmm(kernels, "pruned", padded, marks, 0, matrix_transposed=plan.transposed)

    padded = dataclasses.replace(call, values=values, plan=plan)
    return in_tiles(call, padded, transposed, transposed, run)


def _sample_by_bands(call: Sddmm, band: int) -> Array:
    """A 2:4 SDDMM is a dense product, which would outweigh the matrix if it were held whole."""
    plan = call.plan
    assert isinstance(plan, PrunedPlan)
    rows, width = plan.shape

    def add_band(index: Array, out: Array) -> Array:
        first = jnp.minimum(index * band, rows - band)
        words = lax.dynamic_slice_in_dim(plan.words, first, band, -1)
        own = PrunedPlan(words.reshape(*words.shape[:-2], -1), (band, width), False)
        x = lax.dynamic_slice_in_dim(call.x, first, band, -2)
        values = pruned.sddmm(dataclasses.replace(call, x=x, plan=own), None)
        return lax.dynamic_update_slice_in_dim(out, values, first * (plan.nse // rows), -1)

    return lax.fori_loop(0, -(-rows // band), add_band, jnp.zeros(call.shape, call.dtype))


def compute(call: Call, kernels: Kernels) -> Array | None:
    """The result, or None to leave the call to the module of its family."""
    plan = call.plan
    if isinstance(call, Sddmm):
        # Bands take half as long again, which only the float32 sums of a narrower type justify.
        if isinstance(plan, PrunedPlan) and plan.nse > _BAND_ELEMENTS and call.dtype != call.sums:
            band = -(-plan.stored_shape[0] // min(-(-2 * plan.nse // _BAND_ELEMENTS), _MAX_BANDS))
            return _sample_by_bands(with_rows(call, swap=plan.transposed), band)
    elif isinstance(plan, PrunedPlan) and call.b.dtype in (BF16, F16, F32, I8):
        return _pruned(call, plan, kernels)
    elif isinstance(plan, EntryPlan) and _repays_panels(call, plan):
        return _by_panels(call, plan, kernels)
    return None
