"""The CPU as a benchmark platform: wall time, against MKL, JAX's BCSR and SciPy."""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mkl_sparse
import numpy as np
import scipy.sparse as sp
from clock import wall_time
from jax.experimental import sparse

from jax_sparse_rocm._base import native

NAME = f"{os.cpu_count()} CPU cores with {native.cpu.levels()[0]}, wall time"
NAME += "" if mkl_sparse.library() else ", without MKL"
WIDTHS = (32, 128)
BLOCKS = (1024, "float32")  # the order and dtype of the block matrices

_rng = np.random.default_rng(0)
_matmul = jax.jit(lambda a, b: a @ b)


def wide(x):
    return np.asarray(x).astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def random(shape, dtype):
    if "int" in dtype:
        return jnp.asarray(_rng.integers(-9, 10, shape), dtype)
    if "complex" in dtype:
        return jnp.asarray(_rng.standard_normal((*shape, 2), np.float32).view("c8")[..., 0], dtype)
    return jnp.asarray(_rng.standard_normal(shape, np.float32).astype(jnp.dtype(dtype)))


class Pattern(NamedTuple):
    indptr: np.ndarray
    row: np.ndarray
    col: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, m):
        return cls(*(x.astype(np.int32) for x in (m.indptr, m.tocoo().row, m.indices)), m.shape)

    def holding(self, values):
        return sp.csr_array((values, self.col, self.indptr), shape=self.shape)

    def product(self, values, b):
        """A @ b and |A| @ |b|, in double precision."""
        values, b = wide(values), wide(b)
        return self.holding(values) @ b, self.holding(abs(values)) @ abs(b)

    def sampled(self, x, y):
        """x @ y.T and |x| @ |y.T| at the entries, in double precision."""
        x, y, parts = wide(x), wide(y), []
        for start in range(0, len(self.col), 2**12):
            terms = x[self.row[start : start + 2**12]] * y[self.col[start : start + 2**12]]
            parts.append([terms.sum(1), abs(terms).sum(1)])
        return np.concatenate(parts, axis=1)


def error(actual, expected, scale, floor=1e-30):
    """The largest error, relative to `scale`."""
    # By pieces, which stay in the cache.
    count = expected.size // 2**15 + 1
    pieces = (np.array_split(x, count) for x in (np.asarray(actual), expected, scale))
    errors = (abs(wide(x) - e) / (s + floor) for x, e, s in zip(*pieces, strict=True))
    return float(np.max([x.max(initial=0) for x in errors]))


def spmm_peers(pattern, values, b, by_columns=False):
    """(name, call, result) for each peer. `b[K, N]` may be stored by columns.

    No peer sums narrow types in 32 bits, so they get those already widened.
    """
    if b.dtype.itemsize < 4:
        values, b = (x.astype("int32" if x.dtype == "int8" else "float32") for x in (values, b))
    m, x = pattern.holding(np.array(values)), np.array(b).T if by_columns else np.array(b)
    # The likeliest winner comes first, because only a leader's result is checked.
    for call in mkl_sparse.spmm(m, x):
        yield "MKL", call, call
    ours = sparse.BCSR((values, pattern.col, pattern.indptr), shape=pattern.shape)
    matmul = jax.jit(lambda a, x: (a @ x.T).T) if by_columns else _matmul
    yield "JAX BCSR", lambda: matmul(ours, b), lambda: _matmul(ours, b.T if by_columns else b)
    yield "SciPy", lambda: m @ x, lambda: m @ x


def block_peers(a, b):
    (rows, width), size, x = a.block_cols.shape, a.blocksize[0], np.array(b)
    blocks = (
        np.array(a.data).reshape(rows, size, width, size).swapaxes(1, 2).reshape(-1, size, size)
    )
    indptr = np.arange(rows + 1, dtype=np.int32) * width
    m = sp.bsr_array((blocks, np.ravel(a.block_cols), indptr), shape=a.shape)
    yield "SciPy BSR", lambda: m @ x, lambda: m @ x
    for call in mkl_sparse.spmm(m, x):
        yield "MKL BSR", call, call


def sddmm_peers(pattern, x, y):
    return ()


measure = wall_time
