"""Rows that the CPU kernels have loops of their own for: many uneven ones, and twins."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import LEVELS
from support import (
    DTYPES,
    assert_equal,
    assert_product,
    draw,
    from_triples,
    needs_x64,
    oracle,
    with_rows,
)
from test_garbage import garbage

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base.indices import HOLE

pytestmark = [pytest.mark.backends(*LEVELS), pytest.mark.usefixtures("kernels")]

ROWS, COLS = 9000, 300
WIDTHS = (1, 2, 3, 7, 12, 16, 20, 32)


def ragged(rng, dtype="float32", format=jsr.CSR):
    return with_rows(rng, rng.integers(0, 19, ROWS), COLS, dtype, format)


def twins(rng, dtype="float32", format=jsr.CSR):
    """Sets of one to seven rows with the same columns, but for some that differ in one of them."""
    rows = []
    for count, length in zip(rng.integers(1, 8, 150), rng.integers(5, 40, 150), strict=True):
        alike = np.tile(rng.integers(0, COLS, length), (count, 1))
        if rng.random() < 0.3:
            alike[rng.integers(count), rng.integers(length)] = rng.integers(COLS)
        rows += list(alike)
    row, col = np.repeat(np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows)
    return from_triples(format, draw(rng, col.size, dtype), row, col, (len(rows), COLS))


@pytest.mark.parametrize("format", [jsr.CSR, jsr.COO])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(rng, dtype, format):
    with needs_x64(dtype):
        a = ragged(rng, dtype, format)
        for n in WIDTHS if dtype in ("float32", "bfloat16") else (1, 3, 13):
            b = draw(rng, (COLS, n), dtype)
            assert_product(a @ b, a, b)


@pytest.mark.parametrize("format", [jsr.CSR, jsr.COO])
@pytest.mark.parametrize("n", [1, 3, 32])
@pytest.mark.parametrize("matrix", [ragged, twins])
def test_nan_and_inf_stay_in_their_rows(rng, matrix, format, n):
    a = matrix(rng, format=format)
    data, b = (rng.integers(1, 4, shape).astype("f4") for shape in (a.nse, (COLS, n)))
    data[::41], b[::50] = np.nan, np.inf
    a = a.with_data(data)
    assert_equal(a @ b, oracle(a) @ b)


@pytest.mark.parametrize("n", [1, 3, 32])
@pytest.mark.parametrize("matrix", [ragged, twins])
def test_padding_between_and_after_entries(rng, matrix, n):
    a = matrix(rng)
    _, indices, indptr = map(np.array, a.arrays)
    indices = np.append(indices, [-1] * 20)
    indices[(indices % 23 == 0) | (indices % 37 == 0)] = HOLE
    stored = indices >= 0
    data, b = (rng.integers(-3, 4, shape).astype("f4") for shape in (indices.size, (COLS, n)))
    arrays = np.where(stored, data, np.nan), indices, indptr
    product = jax.jit(lambda arrays, b: jsr.CSR(arrays, shape=a.shape) @ b)
    zeroed = jsr.CSR((data * stored, indices * stored, indptr), shape=a.shape)
    assert_equal(product(arrays, b), oracle(zeroed) @ b)


@pytest.mark.parametrize("n", [1, 3, 7, 20])
@pytest.mark.parametrize("matrix", [ragged, twins])
def test_an_epilogue_and_a_transposed_result(rng, matrix, n):
    a = matrix(rng)
    a = a.with_data(rng.integers(-3, 4, a.nse).astype("f4"))
    b, bias = (rng.integers(-3, 4, shape).astype("f4") for shape in ((COLS, n), n))
    expected = oracle(a) @ b
    assert_equal(jsr.spmm(a, b, bias=bias, activation="relu"), np.maximum(expected + bias[None], 0))
    assert_equal(b.T @ a.T, expected.T)


@pytest.mark.parametrize("format", [jsr.CSR, jsr.COO])
@pytest.mark.parametrize("matrix", [ragged, twins])
def test_garbage(rng, matrix, format):
    (data, *leaves), tree = jax.tree.flatten(matrix(rng, format=format))
    bs = [draw(rng, (COLS, n)) for n in (1, 3, 32)]
    products = jax.jit(lambda a, bs: [a @ b for b in bs])
    for _ in range(20):
        spoiled = [jnp.asarray(garbage(rng, x)) if rng.random() < 0.5 else x for x in leaves]
        jax.block_until_ready(products(tree.unflatten([data, *spoiled]), bs))


@pytest.mark.parametrize("format", [jsr.CSR, jsr.COO])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_with_the_same_columns(rng, dtype, format):
    with needs_x64(dtype):
        a = twins(rng, dtype, format)
        for n in (*WIDTHS, 50, 130):
            b = draw(rng, (COLS, n), dtype)
            assert_product(a @ b, a, b)
            assert_product((b.T @ a.T).T, a, b)
