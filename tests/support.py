"""Matrices to test with, and the oracle: float64 NumPy, with a bound in proportion to |A| @ |B|."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jax_sparse_rocm as jsr

FORMATS = [jsr.CSR, jsr.CSC, jsr.COO]
TUNED = ["float32", "bfloat16", "float16"]
INEXACT = [*TUNED, "float64", "complex64", "complex128"]
DTYPES = [*INEXACT, "int8", "int32"]

# The small example that many tests share: Y = A @ B, and V are the values of A by rows.
A = np.array([[2, 0, 1, 0], [0, 0, 0, 0], [0, 3, 0, -1]], np.float32)
V = np.array([2, 1, 3, -1], np.float32)
B = np.arange(1, 9, dtype=np.float32).reshape(4, 2)
Y = np.array([[7, 10], [0, 0], [2, 4]], np.float32)


def sample(*axes):
    """Cases that cover each value of each axis, and the rest of the grid behind a marker."""
    few = {tuple(axis[i % len(axis)] for axis in axes) for i in range(max(map(len, axes)))}
    return [
        pytest.param(*c, marks=[] if c in few else [pytest.mark.grid])
        for c in itertools.product(*axes)
    ]


def draw(rng, shape, dtype="float32"):
    dtype = jnp.dtype(dtype)
    if dtype.kind in "iub":
        return rng.integers(
            -100 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 100, shape
        ).astype(dtype)
    x = rng.standard_normal(shape)
    return np.asarray(x + 1j * rng.standard_normal(shape) if dtype.kind == "c" else x).astype(dtype)


def wide(x):
    x = np.asarray(x)
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def from_triples(format, data, row, col, shape, **options):
    """Builds through the array constructor, keeping duplicates and the order within a row."""
    if format is jsr.COO:
        return format((data, row, col), shape=shape, **options)
    major, minor, runs = (row, col, shape[0]) if format is jsr.CSR else (col, row, shape[1])
    order = np.argsort(major, kind="stable")
    indptr = np.searchsorted(major[order], np.arange(runs + 1))
    return format((data[order], minor[order], indptr), shape=shape, **options)


def with_rows(rng, lengths, cols, dtype="float32", format=jsr.CSR, **options):
    """A matrix with rows of these lengths, in random order and with duplicates."""
    row = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    col = rng.integers(0, max(cols, 1), row.size)
    return from_triples(
        format, draw(rng, row.size, dtype), row, col, (len(lengths), cols), **options
    )


def skewed(rng, shape=(37, 29), dtype="float32", format=jsr.CSR, **options):
    """Mostly short rows, some empty and a few long."""
    lengths = np.minimum(rng.pareto(0.8, shape[0]) * 3, 300).astype(int) * bool(shape[1])
    return with_rows(rng, lengths, shape[1], dtype, format, **options)


def triples(a):
    """The values, rows and columns of one matrix, read from its arrays with no help from it."""
    data, first, second = map(np.asarray, a.arrays)
    if isinstance(a, jsr.COO):
        return wide(data), first, second
    runs = np.searchsorted(second, np.arange(first.size), side="right") - 1
    runs[first < 0] = -1
    return (wide(data), runs, first) if isinstance(a, jsr.CSR) else (wide(data), first, runs)


def oracle(a, transform=lambda x: x):
    data, row, col = triples(a)
    stored = row >= 0
    return sp.csr_array((transform(data[stored]), (row[stored], col[stored])), shape=a.shape)


def assert_close(actual, expected, scale, sums=None):
    """Allows a few roundings of the sums, relative to `scale`, and one rounding of the result."""
    dtype = jnp.dtype(actual.dtype)
    assert actual.shape == np.shape(expected)
    if not jnp.issubdtype(dtype, jnp.inexact):
        np.testing.assert_array_equal(actual, expected)
        return
    own = jnp.finfo(dtype)
    summed = jnp.finfo(sums or jnp.promote_types(dtype, jnp.float32))
    bound = 8 * float(summed.eps) * scale + float(own.eps) / 2 * np.abs(expected)
    excess = np.abs(wide(actual) - expected) - bound - float(own.smallest_subnormal)
    assert (excess <= 0).all(), f"off by {np.max(excess)} more than the bound allows"


def assert_product(actual, a, b):
    assert_close(actual, oracle(a) @ wide(b), oracle(a, np.abs) @ np.abs(wide(b)))


def assert_sampled(actual, a, x, y):
    _, row, col = triples(a)
    terms = np.where((row >= 0)[:, None], wide(x)[row] * wide(y).T[col], 0)
    assert_close(actual, terms.sum(1), np.abs(terms).sum(1))


def assert_equal(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(wide(actual), wide(expected))


def assert_trees_close(actual, expected, tolerance=1e-5):
    """For derivatives, against the same computation on a dense matrix."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        size = np.abs(wide(theirs)).max(initial=0)
        np.testing.assert_allclose(wide(ours), wide(theirs), rtol=0, atol=tolerance * size)


def densify(a):
    """A function from values to the dense matrix with the pattern of `a`."""
    _, row, col = triples(a)
    row = np.where(row < 0, a.shape[0], row)
    return lambda data: jnp.zeros(a.shape, data.dtype).at[row, col].add(data, mode="drop")


def matmul(a, b):
    return jnp.matmul(a, b, precision="highest")


def needs_x64(*dtypes):
    return jax.enable_x64(
        any(jnp.dtype(t).name in ("float64", "complex128", "int64") for t in dtypes)
    )


def temporary_bytes(function, *args):
    return jax.jit(function).lower(*args).compile().memory_analysis().temp_size_in_bytes


def kernel_calls(text):
    return re.findall(r"custom_call @\w+?_(?:entries|blocks|pruned)_(\w+)_v\d", text)
