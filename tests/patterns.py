"""SciPy matrices to split by rows, and a check of all that a split matrix computes."""

import jax
import numpy as np
import scipy.sparse as sp
from meshes import assert_same, whole_numbers


def matrix(rng, row, col, shape):
    return sp.coo_array((whole_numbers(rng, len(row)), (row, col)), shape=shape)


def band(rng, size=512, reach=3):
    row, col = np.nonzero(abs(np.arange(size)[:, None] - np.arange(size)) <= reach)
    return matrix(rng, row, col, (size, size))


def scattered(rng, count=150, shape=(512, 512)):
    return matrix(rng, *(rng.integers(0, size, count) for size in shape), shape)


def hubs(rng, size=512):
    """The first three rows are full, and hold most of the entries."""
    row = np.concatenate([np.repeat(np.arange(3), size), np.arange(size)])
    return matrix(rng, row, np.tile(np.arange(size), 4), (size, size))


def everything(s, x, y):
    """Both products, and the gradients of `sum(y * (s @ x))`."""
    out, back = jax.vjp(lambda v, x: s.with_data(v) @ x, s.data, x)
    return out, s.T @ y, *back(y), s.coords


def assert_everything(results, m, x, y):
    out, transposed, to_values, to_x, (row, col) = jax.tree.map(np.asarray, results)
    assert_same((out, transposed, to_x), (m @ x, m.T @ y, m.T @ y))
    x, y = (np.pad(each, ((0, 1), (0, 0))) for each in (x, y))
    assert_same(to_values, (y[row] * x[col]).sum(1))
    assert sorted(zip(row[row < m.shape[0]], col[row < m.shape[0]], strict=True)) == sorted(
        zip(*m.tocoo().coords, strict=True)
    )
