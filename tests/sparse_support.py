"""The oracle for operations on two sparse matrices: SciPy in float64."""

import numpy as np
from support import assert_close, oracle, triples

import jax_sparse_rocm as jsr


def values_at(matrix, pattern):
    """A SciPy matrix at each entry of one of ours, and zero at padding."""
    _, row, col = triples(pattern)
    out, stored = np.zeros(row.size, matrix.dtype), row >= 0
    if stored.any():
        out[stored] = matrix[row[stored], col[stored]]
    return out


def assert_values(actual, a, b, c=None, alpha=1, beta=1):
    """The values are those of `alpha * a @ b + beta * c`, at whatever pattern `actual` has."""
    expected = alpha * oracle(a) @ oracle(b)
    scale = abs(alpha) * oracle(a, np.abs) @ oracle(b, np.abs)
    if c is not None:
        expected, scale = expected + beta * oracle(c), scale + abs(beta) * oracle(c, np.abs)
    assert_close(actual.data, values_at(expected, actual), values_at(scale, actual))


def structure(a):
    return oracle(a, lambda x: np.ones(x.shape))


def assert_pattern(actual, format, expected, nse=None):
    """It has the entries of a SciPy matrix, sorted and once each, and then padding."""
    assert type(actual) is format
    assert (actual.shape, actual.nse) == (expected.shape, expected.nnz if nse is None else nse)
    actual.check()
    ordered = (expected.tocsc() if format is jsr.CSC else expected).sorted_indices().tocoo()
    for ours, theirs in zip(triples(actual)[1:], ordered.coords, strict=True):
        np.testing.assert_array_equal(ours[: expected.nnz], theirs)
        assert (ours[expected.nnz :] < 0).all()


def assert_spgemm(actual, a, b, c=None, alpha=1, beta=1, nse=None):
    expected = structure(a) @ structure(b)
    assert_pattern(actual, type(a), expected if c is None else expected + structure(c), nse)
    assert_values(actual, a, b, c, alpha, beta)
