"""The sparse-sparse kernels at a given pattern, forward and backward, by each of their routes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sparse_support import assert_values
from support import FORMATS, assert_equal, draw, from_triples, needs_x64, with_rows
from test_garbage import garbage

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base.indices import HOLE


@jax.jit
def product_and_cotangents(pattern, a, b):
    """The pattern's values are the cotangent."""

    def product(x, y):
        return jsr.sddmm(pattern, a.with_data(x), b.with_data(y)).data

    if not jnp.issubdtype(a.dtype, jnp.inexact):
        return (product(a.data, b.data),)
    out, pull_back = jax.vjp(product, a.data, b.data)
    return out, *pull_back(pattern.data)


def assert_all_three(pattern, a, b):
    cases = [(pattern, a, b), (a, pattern, b.T), (b, a.T, pattern)]
    for values, (at, x, y) in zip(product_and_cotangents(pattern, a, b), cases, strict=False):
        assert_values(at.with_data(values), x, y)


def ascending(rng, lengths, columns, cols, dtype="float32"):
    """A CSR whose rows are sorted choices among `columns`, with no duplicates."""
    col = np.concatenate([np.sort(rng.choice(columns, n, replace=False)) for n in lengths if n])
    row = np.repeat(np.arange(len(lengths)), lengths)
    return from_triples(jsr.CSR, draw(rng, col.size, dtype), row, col, (len(lengths), cols))


# Rows on both sides of each tier's limit, and one too long for shared memory.
LENGTHS = [0, 1, 33, 128, 129, 1024, 1025, 4200]
# The shortest tier has a launch of its own only among many rows.
MANY_EMPTY = [0] * 10_000


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("cols", [300, 3000, 13_000])
def test_dense_and_hashed_rows_of_every_tier(kernels, x64, rng, dtype, cols):
    columns = rng.choice(cols, min(cols, 4300), replace=False)
    pattern = ascending(rng, np.minimum(LENGTHS + MANY_EMPTY, cols), columns, cols, dtype)
    a = with_rows(rng, [2, 7, 0, 40, 3, 1, 9, 5, *MANY_EMPTY], 6, dtype)
    assert_all_three(pattern, a, ascending(rng, [0, 1, 64, 65, 257, 300], columns, cols, dtype))


@pytest.mark.parametrize("cols", [40, 13_000])
def test_long_unsorted_rows_with_duplicates(kernels, rng, cols):
    def whole(lengths, cols, format):
        """Small whole numbers, whose sums are exact however long."""
        m = with_rows(rng, lengths, cols, format=format)
        return m.with_data(rng.integers(-3, 4, m.nse).astype(np.float32))

    pattern, a = whole([5, 200, 4500], cols, jsr.COO), whole([70, 140, 4], 90, jsr.CSR)
    assert_all_three(pattern, a, whole([600, *[0, 1, 2] * 29, 70, 0], cols, jsr.COO))


def test_short_rows_beside_longer_ones(kernels, rng):
    pattern = with_rows(rng, [15, 16, 17, 0, 1, 200, *[3] * 40], 50, format=jsr.COO)
    assert_all_three(pattern, with_rows(rng, [5] * 46, 9), with_rows(rng, [60, *[4] * 8], 50))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_rows_around_the_width_of_a_register(kernels, rng, dtype):
    pattern = with_rows(rng, rng.permutation(np.arange(38) % 19), 12, dtype)
    indices = pattern.indices.at[::5].set(HOLE)
    a, b = with_rows(rng, [3] * 38, 5, dtype), with_rows(rng, [9, 4, 0, 1, 7], 12, dtype)
    assert_all_three(jsr.CSR((pattern.data, indices, pattern.indptr), shape=pattern.shape), a, b)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "int32"])
def test_the_other_kernels(kernels, rng, dtype):
    with needs_x64(dtype):
        shapes = zip([(9, 12), (9, 7), (7, 12)], FORMATS[1:] + FORMATS[:1], strict=True)
        assert_all_three(
            *(with_rows(rng, [20, *[4] * (m - 1)], n, dtype, f) for (m, n), f in shapes)
        )


@pytest.mark.parametrize("cols", [3, 13_000])
def test_what_is_not_stored_never_meets_an_infinity(kernels, cols):
    def csr(data, indices, indptr, cols):
        return jsr.CSR((np.float32(data), indices, indptr), shape=(len(indptr) - 1, cols))

    a, b = csr([2, 3], [0, 0], [0, 1, 2], 1), csr([5, np.inf], [0, 2], [0, 2], cols)
    # A stored -0 does take part.
    pattern = csr([-0.0, 7, 1], [2, 0, 1], [0, 1, 3], cols)
    out, left, right = product_and_cotangents(pattern, a, b)
    assert_equal(out, [np.inf, 15, 0])
    assert_equal(left, [np.nan, 35])
    assert_equal(right, [21, 0])


def test_the_same_bits_on_every_run(kernels, rng):
    def cycling(lengths, cols):
        m = with_rows(rng, lengths, cols)
        return m.with_data(np.resize(np.float32([1e8, 1, -1e8]), m.nse))

    operands = cycling([9, 150, 3], 20), cycling([12] * 3, 5), cycling([90] * 5, 20)
    first = product_and_cotangents(*operands)
    for _ in range(5):
        jax.tree.map(assert_equal, product_and_cotangents(*operands), first)


def test_a_gradient_follows_only_the_paths_of_its_product():
    """The cotangent times the transposed column would have 10^12 paths."""
    n, ones = 10**6, np.ones(10**6, np.float32)
    diagonal, column = (
        jsr.CSR((ones, indices, np.arange(n + 1)), shape=(n, cols))
        for indices, cols in ((np.arange(n), n), (np.zeros(n, int), 1))
    )
    for values in product_and_cotangents(column, diagonal, column):
        assert_equal(values, ones)


def test_a_batch_past_the_limit_of_a_grid_axis(backend):
    # Each item is two workgroups, which would take the emulator a minute.
    count = 70 if backend.startswith("wave") else 65_537
    a, values = jsr.CSR.fromdense(np.float32([[2]])), np.arange(count, dtype=np.float32)[:, None]
    assert_equal((a @ a.with_data(values)).data, 2 * values)


@pytest.mark.parametrize(("lengths", "cols"), [([3, 0, 40, 7], 30), ([4200, 0, 9, 150], 13_000)])
def test_garbage_in_any_leaf(kernels, rng, lengths, cols):
    operands = (
        with_rows(rng, lengths, cols, format=jsr.COO),
        with_rows(rng, [2, 3, 0, 4], 5),
        with_rows(rng, [9, 0, 1, 30, 4], cols, format=jsr.COO if cols > 30 else jsr.CSC),
    )

    traced = jax.jit(lambda c, a, b: jsr.spgemm(a, b, c, nse=300, check=False).data)
    right = jax.device_get(product_and_cotangents(*operands))
    leaves, tree = jax.tree.flatten(operands)
    for _ in range(12 if cols == 30 else 2):
        spoils = [x.dtype == np.int32 and rng.random() < 0.3 for x in leaves]
        spoiled = tree.unflatten(
            garbage(rng, x) if spoil else x for x, spoil in zip(leaves, spoils, strict=True)
        )
        jax.block_until_ready((product_and_cotangents(*spoiled), traced(*spoiled)))
    jax.tree.map(assert_equal, product_and_cotangents(*operands), right)
