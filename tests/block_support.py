"""Block and 2:4 matrices to test with."""

import jax.numpy as jnp
import numpy as np
from support import assert_close, draw, wide

import jax_sparse_rocm as jsr


def blocky(rng, shape, size, dtype="float32", density=0.5):
    """A dense array whose blocks are each full or zero."""
    sizes = np.broadcast_to(size, 2)
    stored = rng.random((*shape[:-2], *-(-np.array(shape[-2:]) // sizes))) < density
    stored = stored.repeat(sizes[0], -2).repeat(sizes[1], -1)[..., : shape[-2], : shape[-1]]
    return np.where(stored, draw(rng, shape, dtype), 0).astype(jnp.dtype(dtype))


def poisoned(a):
    """With NaN in all padding, the blocks' overhang included."""
    if not jnp.issubdtype(a.dtype, jnp.inexact):
        return a
    return a.with_data(
        np.where(np.asarray(a.coords[0]) == a.shape[-2], np.nan, a.data).astype(a.dtype)
    )


def check(actual, left, right):
    assert_close(actual, wide(left) @ wide(right), abs(wide(left)) @ abs(wide(right)))


def check_matrix_units(rng, dtype, format, size, shape, n, batch=()):
    dense = blocky(rng, shape, size, dtype, 0.7)
    a = poisoned(format.fromdense(dense, blocksize=size))
    b, c = (draw(rng, (*batch, length, n), dtype) for length in shape[::-1])
    check(a @ b, dense, b)
    check(jsr.spmm(a.T, c, preferred_element_type="float32"), dense.T, c)
    b, c = (x[(0,) * len(batch)] for x in (b, c))
    row, col = map(np.asarray, a.coords)
    full, scale = (np.pad(f(wide(c)) @ f(wide(b)).T, (0, 1)) for f in (np.asarray, np.abs))
    assert_close(jsr.sddmm(a, c, b.T).data, full[row, col], scale[row, col])
    assert_close(
        jsr.sddmm(a.T, b, c.T, preferred_element_type="float32").data,
        full[row, col],
        scale[row, col],
    )


def two_of_four(rng, shape, dtype="float32"):
    """A dense array that keeps two random elements of each four along its rows."""
    groups = (*shape[:-1], -(-shape[-1] // 4), 4)
    kept = (rng.random(groups).argsort() < 2).reshape(*shape[:-1], 4 * groups[-2])
    return np.where(kept[..., : shape[-1]], draw(rng, shape, dtype), 0).astype(jnp.dtype(dtype))
