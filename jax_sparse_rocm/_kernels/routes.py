"""Chooses how a GPU multiplies a CSR, CSC or COO, by times that were fitted on an H100."""

import enum
import math

import jax

from .. import arch
from .._base.dtypes import BF16, F16, F32
from .._base.native import Kernels
from .._plans.calls import Call, Sddmm, Spmm, batch_shape
from . import dense as dense_kernels


class Route(enum.Enum):
    GATHER = "the entry kernels load a dense row for each entry"
    TILES = "each workgroup expands its rows in shared memory, for the matrix units"
    DENSE = "the whole matrix is expanded first"


# An expanded matrix takes at most this many bytes for each entry, which is about what a plan does.
_BYTES_PER_ENTRY = 32
# A row must fit into shared memory, and the rows into one grid.
_MAX_COLS, _MAX_ROWS = 2**14, 2**21
# Microseconds for a byte that each product gathers, and for a multiply-add by its type's size.
_GATHERED, _MULTIPLIED = {Spmm: 8e-8, Sddmm: 1e-7}, {2: 4e-9, 4: 6.2e-8}

# Inside `with forced_route(route):` every call that `route` can take does take it.
forced_route = jax.make_user_context(None)


def _transposing(call: Call) -> float:
    """What it takes to give the other routes the row-major operands that they want."""
    if isinstance(call, Sddmm):
        return 0
    (m, k), row = call.plan.shape, math.prod(batch_shape(call)) * call.n * call.dtype.itemsize
    return call.b_transposed * (1.5 + 8e-7 * k * row) + call.out_transposed * (1.5 + 8e-7 * m * row)


def _gathering(call: Call) -> float:
    row = math.prod(batch_shape(call)) * call.n * call.dtype.itemsize
    storing = 3e-7 * call.plan.shape[0] if isinstance(call, Spmm) else 0
    return 2.5 + row * (call.plan.nse * _GATHERED[type(call)] + storing) + _transposing(call)


def _as_dense(call: Call, kernels: Kernels) -> float:
    (m, k), count, size = call.plan.shape, math.prod(batch_shape(call)), call.dtype.itemsize
    area = math.prod(dense_kernels.block_shape((m, k)))
    if not dense_kernels.serve((m, k), call.dtype, kernels):
        return math.inf
    if area * size > _BYTES_PER_ENTRY * call.plan.nse:
        return math.inf
    # The passes over memory: an SDDMM writes a dense result. An SpMM writes the matrix, reads it,
    # and then looks through its draft.
    width, passed = call.n, count * area
    if isinstance(call, Spmm):
        if call.matrices != 1 or call.n % 8 or k > _MAX_COLS or m > _MAX_ROWS:
            return math.inf
        if call.plan.nse > 2 * m * k:  # Duplicates would leave most rows to the slow repair.
            return math.inf
        width, passed = max(call.n, 128), 2 * (area + count * m * call.n)
    multiplying = count * area * width * _MULTIPLIED[size]
    return 8.5 + 6e-7 * passed * size + multiplying + _transposing(call)


def _in_tiles(call: Call, kernels: Kernels) -> float:
    (m, k), nse, count = call.plan.shape, call.plan.nse, math.prod(batch_shape(call))
    # More entries than places are duplicates, which the tiles sum slowly.
    if not isinstance(call, Spmm) or call.dtype == F32 or call.matrices != 1 or nse > m * k:
        return math.inf
    strips = (k if call.b_transposed else call.n, m if call.out_transposed else call.n)
    if any(size % 8 for size in strips):
        return math.inf
    # A deeper matrix would be expanded again for each tile.
    has_engine = arch.current().name == "sm_90"
    rows, cols, depth = (64, 128, 1024) if has_engine else (32, 256, 512)
    if k > depth:
        return math.inf
    down = -(-m // rows)
    rounds = -(-down * -(-call.n // cols) * count // kernels.compute_units)
    expanding = (0.7 + 3.4e-4 * nse / down) * -(-down // kernels.compute_units)
    if has_engine:
        return 2.2 + expanding + rounds * (0.6 + 3.9e-3 * k)
    return 2.7 + expanding + rounds * (1 + 9.6e-3 * k)


def times(call: Call, kernels: Kernels) -> dict[Route, float]:
    """The microseconds of each route that can take the call."""
    dtype, row = jax.tree.leaves(call)[0].dtype, arch.current()
    found = {Route.GATHER: _gathering(call)}
    has_unit = row.name == "cpu" or row.supports("matrix_unit")
    # Matrix units truncate as they accumulate, which a 16-bit result does not show.
    if (
        kernels.for_gpu
        and call.dtype == dtype
        and (dtype == F32 or (has_unit and dtype in (BF16, F16)))
    ):
        # The estimates are rough, and a tie is not worth the risk or the memory.
        found |= {
            Route.TILES: 1.1 * _in_tiles(call, kernels),
            Route.DENSE: 1.1 * _as_dense(call, kernels),
        }
    return {route: time for route, time in found.items() if time < math.inf}


def choose(call: Call, kernels: Kernels) -> Route:
    found = times(call, kernels)
    if forced_route.value in found:
        return forced_route.value
    return min(found, key=found.__getitem__)
