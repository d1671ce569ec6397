"""Both gradients of an unstructured product in one GPU kernel.

The gradient to the dense operand gathers a row of the cotangent for each entry, and the gradient to
that entry's value is a dot product with the same row.
"""

import math

import jax

from .._base.arrays import Array
from .._base.dtypes import BF16, F16, F32
from .._base.native import Kernels
from .._plans.calls import Sddmm, Spmm, batch_shape, flipped
from .._plans.entries import EntryPlan
from . import routes
from .entries import scratch_rows, spans_for
from .ffi import by_rows, call_with_sums, laid_out
from .long_sums import is_long_sum
from .routes import Route

# Beyond this, writing the values' gradient out of order costs more than gathering short rows twice.
_CACHED_VALUES = 2**22


def serve(sampled: Sddmm, product: Spmm, kernels: Kernels) -> bool:
    """For calls that have the same cotangent and pattern."""
    dtype, n = product.b.dtype, product.n
    return (
        kernels.for_gpu
        and dtype in (F32, BF16, F16)
        and product.sums == sampled.sums == F32
        and all(math.prod(batch_shape(call)) == 1 for call in (sampled, product))
        # The kernel takes rows of 16-byte strips, and finds them by 32-bit offsets.
        and n * dtype.itemsize % 16 == 0
        and n * dtype.itemsize >= 64
        and max(product.plan.shape) * n < 2**33
        and not (product.plan.nse > _CACHED_VALUES and n * dtype.itemsize < 512)
        and not is_long_sum(sampled)
        and all(routes.choose(call, kernels) is not Route.DENSE for call in (sampled, product))
    )


def both(sampled: Sddmm, product: Spmm, kernels: Kernels) -> list[Array]:
    assert isinstance(product.plan, EntryPlan)
    out, _, values, _ = call_with_sums(
        f"{kernels.prefix}entries_pair",
        laid_out(product),
        (*by_rows(product.plan.walk()), None, flipped(sampled.y, sampled.y_transposed)),
        scratch_rows(product.plan, kernels),
        (jax.ShapeDtypeStruct(sampled.shape, sampled.dtype), spans_for(sampled)),
    )
    return [values, flipped(out, product.out_transposed)]
