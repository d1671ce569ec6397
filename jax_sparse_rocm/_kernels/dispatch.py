"""Gives a call to the kernel family that takes it, or to the reference where there is none."""

import dataclasses
from typing import Any

from .._base import native
from .._base.arrays import Array
from .._base.dtypes import NATIVE
from .._plans.blocks import BlockPlan
from .._plans.calls import Call, Spmm
from .._plans.pruned import PrunedPlan
from . import blocks, cpu, entries, pruned, reference
from .columns import as_columns, repays_columns
from .long_sums import is_long_sum, sum_in_chunks


def kernels_for(call: Call, platform: str | None) -> native.Kernels | None:
    has_kernel = call.sums in NATIVE and not reference.is_empty(call)
    return native.kernels(platform) if platform and has_kernel else None


def compute(call: Call, platform: str | None) -> Array:
    """The call on one device of `platform`, or of any platform that has no kernels."""
    is_spmm, is_empty = isinstance(call, Spmm), reference.is_empty(call)
    if not is_empty and is_long_sum(call):
        return sum_in_chunks(call, lambda call: compute(call, platform))
    kernels = kernels_for(call, platform)
    if kernels and isinstance(call, Spmm) and repays_columns(call, kernels.for_gpu):
        return as_columns(call, lambda call: compute(call, platform))
    if kernels and not kernels.for_gpu and (out := cpu.compute(call, kernels)) is not None:
        return out
    family: Any = entries
    if isinstance(call.plan, PrunedPlan) and not is_empty:
        family = pruned
    elif kernels is None:
        return reference.spmm(call) if isinstance(call, Spmm) else reference.sddmm(call)
    elif isinstance(call.plan, BlockPlan):
        if blocks.serve(call, kernels):
            family = blocks
        else:
            call = dataclasses.replace(call, plan=call.plan.expanded())
    return (family.spmm if is_spmm else family.sddmm)(call, kernels)
