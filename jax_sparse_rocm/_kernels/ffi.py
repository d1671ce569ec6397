"""The FFI calls of the products. ffi/common/handlers.cc is the other side."""

import dataclasses
from typing import Any

import jax
import numpy as np

from .._base.arrays import Array
from .._base.dtypes import NATIVE
from .._base.native import Kernels
from .._base.segments import Segment
from .._base.status import Status
from .._epilogue import ACTIVATIONS, TERMS
from .._plans.calls import ALGORITHMS, Call, Sddmm, Spmm, batch_shape, flipped
from .._plans.entries import Walk

# It changes with the calling convention and with the plans; ffi/common/handlers.h has it too.
TARGET_VERSION = "v3"


def call_target(target: str, results: Any, operands: tuple[Any, ...], **attributes: Any) -> Any:
    """An operand is an array, a `Segment`, a `Status` or None. A bit says whether it is there."""
    buffers, segments = [], list[int]()
    for x in operands:
        x = x.words if isinstance(x, Status) else x
        if x is not None:
            buffers.append(x.buffer if isinstance(x, Segment) else x)
            segments += (x.start, x.length) if isinstance(x, Segment) else (0, -1)
    return jax.ffi.ffi_call(f"{target}_{TARGET_VERSION}", results)(
        *buffers,
        present=np.int32(sum(1 << i for i, x in enumerate(operands) if x is not None)),
        segments=np.array(segments, np.int64),
        **attributes,
    )


def get_tags(*statuses: Status | None) -> np.ndarray:
    """The attribute `status_tags`."""
    return np.array([status.tag if status else 0 for status in statuses], np.int32)


def _call(
    target: str, call: Call, results: Any, operands: tuple[Array, ...], **attributes: Any
) -> Any:
    name, named = call.algorithm
    algorithm = np.int32(ALGORITHMS.index(name))
    return call_target(
        target,
        results,
        operands,
        algorithm=algorithm,
        named=named,
        status_tags=get_tags(call.status),
        **attributes,
    )


def call_spmm(
    kernels: Kernels,
    family: str,
    call: Spmm,
    pattern: tuple[Array, ...],
    pieces: int,
    **attributes: Any,
) -> Array:
    """The kernel gets scratch for so many `pieces` of N sums."""
    return call_with_sums(
        f"{kernels.prefix}{family}_spmm", call, pattern, pieces, (), **attributes
    )[0]


def call_with_sums(
    target: str,
    call: Spmm,
    pattern: tuple[Array, ...],
    pieces: int,
    more: tuple[Any, ...],
    **attributes: Any,
) -> Any:
    """A target that starts as an SpMM does. It gives the result, the scratch, and `more`."""
    epilogue = call.epilogue
    activation = epilogue and epilogue.activation
    p, q = (*activation.args, 0, 0)[:2] if activation else (0, 0)
    results = (
        jax.ShapeDtypeStruct(call.shape, call.dtype),
        jax.ShapeDtypeStruct((*batch_shape(call), pieces, call.n), call.sums),
        *more,
    )
    return _call(
        target,
        call,
        results,
        (call.values, call.b, *map(call.named_terms.get, TERMS), call.status, *pattern),
        b_transposed=call.b_transposed,
        out_transposed=call.out_transposed,
        activation=np.int32(list(ACTIVATIONS).index(activation.name) + 1 if activation else 0),
        p=np.float64(p),
        q=np.float64(q),
        **attributes,
    )


def by_rows(walk: Walk) -> tuple[Array, ...]:
    """A walk as the pattern of `call_spmm`."""
    return walk.indptr, walk.indices, walk.schedule, walk.positions


def call_sddmm(
    kernels: Kernels, family: str, call: Sddmm, walk: Walk, scratch: Any = None, **attributes: Any
) -> Array:
    """With `scratch`, the kernel also gets the rows of the walk."""
    results = [jax.ShapeDtypeStruct(call.shape, call.dtype)]
    operands = (call.x, call.y, walk.rows, walk.indices, walk.positions, call.status)
    return _call(
        f"{kernels.prefix}{family}_sddmm",
        call,
        results if scratch is None else [*results, scratch],
        operands if scratch is None else (*operands, walk.indptr, walk.schedule),
        x_transposed=call.x_transposed,
        y_transposed=call.y_transposed,
        sums=np.int32(NATIVE.index(call.sums)),
        **attributes,
    )[0]


def laid_out(call: Spmm, b_transposed: bool = False, out_transposed: bool = False) -> Spmm:
    """The same product, with its dense operands transposed as need be."""
    return dataclasses.replace(
        call,
        b=flipped(call.b, call.b_transposed != b_transposed),
        terms=tuple(flipped(x, call.out_transposed != out_transposed) for x in call.terms),
        b_transposed=b_transposed,
        out_transposed=out_transposed,
    )


def with_rows(call: Sddmm, swap: bool = False) -> Sddmm:
    """The same values from row-major factors. With `swap`, they sample the transposed product."""
    x, y = flipped(call.x, call.x_transposed), flipped(call.y, call.y_transposed)
    x, y, plan = (y, x, call.plan.T) if swap else (x, y, call.plan)
    return dataclasses.replace(call, x=x, y=y, plan=plan, x_transposed=False, y_transposed=False)
