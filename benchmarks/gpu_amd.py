"""An AMD GPU as a benchmark platform, against hipSPARSE as JAX calls it.

It needs no torch, whose wheels bring a second HIP runtime. The references are the CPU's. Some ROCm
releases crash in hipSPARSE or return wrong results, so the peers run in a subprocess, and one that
fails is reported and left out.
"""

import functools
import multiprocessing
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from cpu import Pattern, error, random, wide  # noqa: F401
from jax.experimental import sparse

NAME = f"{jax.devices()[0].device_kind}, wall time of queued calls"
WIDTHS = (32, 128, 512)
BLOCKS = (8192, "bfloat16")  # the order and dtype of the block matrices
# Of a peer's result, relative to |A| @ |b|. The peers sum in at least float32.
MAX_PEER_ERROR = 1e-3


def _queued(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / repeats


def measure(call):
    """Microseconds of a call among many, so that dispatch overlaps the device's work.

    A peer's `call` is the time that the subprocess measured.
    """
    if not callable(call):
        return call
    jax.block_until_ready(call())
    repeats = int(np.clip(0.01 / _queued(call, 1), 1, 100))
    return 1e6 * statistics.median(_queued(call, repeats) for _ in range(3))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _hipsparse(format, shape, by_columns, arrays, b):
    if format == "CSR":
        a, matvec, matmat = sparse.CSR(arrays, shape=shape), sparse.csr_matvec, sparse.csr_matmat
    else:
        a = sparse.COO(arrays, shape=shape, rows_sorted=True)
        matvec, matmat = sparse.coo_matvec, sparse.coo_matmat
    b = b.T if by_columns else b
    out = matvec(a, b[:, 0])[:, None] if b.shape[1] == 1 else matmat(a, b)
    return out.T if by_columns else out


def time_hipsparse(format, shape, by_columns, arrays, b):
    """The microseconds and the result `[M, N]`. It runs in the subprocess."""
    with jax.enable_x64(b.dtype.name in ("float64", "complex128")):
        operands = jax.device_put((arrays, b))
        call = functools.partial(_hipsparse, format, shape, by_columns, *operands)
        return measure(call), np.asarray(call().T if by_columns else call())


@functools.cache
def get_executor():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def spmm_peers(pattern, values, b, by_columns=False):
    """(name, call, result) for each format. `b[K, N]` may be stored by columns.

    JAX gives hipSPARSE no integers and no 16-bit floats. The floats come already widened.
    """
    if not jnp.issubdtype(b.dtype, jnp.inexact):
        return
    note = ", in float32" if b.dtype.itemsize < 4 else ""
    values, b = (x.astype(jnp.promote_types(x.dtype, "float32")) for x in (values, b))
    reference = pattern.product(values, b.T if by_columns else b)
    indices = {"CSR": (pattern.col, pattern.indptr), "COO": (pattern.row, pattern.col)}
    for format, own in indices.items():
        name, operands = f"hipSPARSE {format}{note}", jax.device_get(((values, *own), b))
        future = get_executor().submit(time_hipsparse, format, pattern.shape, by_columns, *operands)
        if failure := future.exception():
            get_executor().shutdown()
            get_executor.cache_clear()
            warnings.warn(f"{name} failed, and is left out: {failure!r}", stacklevel=2)
            continue
        microseconds, result = future.result()
        if error(result, *reference) < MAX_PEER_ERROR:
            yield name, microseconds, lambda result=result: result
        else:
            warnings.warn(f"{name} gave a wrong result, and is left out", stacklevel=2)


def block_peers(a, b):
    """JAX reaches none of hipSPARSE's block products."""
    return ()


def sddmm_peers(pattern, x, y):
    """Nor its SDDMM."""
    return ()
