"""Dense products on the GPU's block kernels, with the whole matrix as one block.

Unlike XLA's they are not tuned at run time, so they always give the same bits.
"""

import dataclasses

import jax
import numpy as np

from .._base.arrays import Array, resize_matrix, with_rank
from .._base.dtypes import BF16, F16, F32, I8
from .._base.native import Kernels
from .._plans.blocks import BlockPlan
from .._plans.calls import Sddmm, Spmm
from .._plans.entries import EntryPlan, Walk, schedule
from . import blocks
from .tiles import rounded_up


def block_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """The matrix, padded so that large tiles divide it."""
    rows, cols = (rounded_up(size, 128 if size > 64 else 16) for size in shape)
    return rows, cols


def serve(shape: tuple[int, int], dtype: np.dtype, kernels: Kernels) -> bool:
    rows, cols = block_shape(shape)
    return kernels.for_gpu and dtype in (BF16, F16, F32, I8) and rows * cols < 2**31


def _one_block(shape: tuple[int, int], rank: int) -> BlockPlan:
    zero, indptr = np.zeros(1, np.int32), np.arange(2, dtype=np.int32)
    walk = Walk(indptr, zero, schedule(indptr), rows=zero)
    plan = BlockPlan(EntryPlan(walk, walk, (1, 1)), shape, block_shape(shape), 1, False)
    return jax.tree.map(lambda x: with_rank(x, rank + 1), plan)


def spmm(call: Spmm, dense: Array, transposed: bool, kernels: Kernels) -> Array:
    """The call with its matrix, or its transpose, as an array that may be padded with zeros."""
    plan = _one_block(call.plan.shape[::-1] if transposed else call.plan.shape, call.rank)
    rows, cols = plan.blocksize
    values = resize_matrix(dense, rows, cols).reshape(*dense.shape[:-2], -1)
    call = dataclasses.replace(call, values=values, plan=plan.T if transposed else plan)
    return blocks.spmm(call, kernels, has_clean_overhang=True)


def sddmm(call: Sddmm, kernels: Kernels) -> Array:
    """The whole product `[..., M, K]` that the call samples."""
    plan = _one_block(call.plan.shape, call.rank)
    values = blocks.sampled(dataclasses.replace(call, plan=plan), kernels)
    rows, cols = plan.shape
    return values.reshape(*values.shape[:-1], *plan.blocksize)[..., :rows, :cols]
