"""The layouts that only the CPU has: panels of b, transposed results, and wide 2:4 products."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import LEVELS
from support import (
    DTYPES,
    assert_close,
    assert_equal,
    assert_product,
    draw,
    needs_x64,
    oracle,
    skewed,
    temporary_bytes,
    wide,
    with_rows,
)
from test_garbage import garbage

import jax_sparse_rocm as jsr

pytestmark = [pytest.mark.backends(*LEVELS), pytest.mark.usefixtures("kernels")]


@pytest.mark.parametrize(
    ("dtype", "cols", "n"),
    [("float32", 600, 75), ("float32", 4100, 70), ("bfloat16", 600, 130), ("float32", 300, 64)],
    ids=["one round", "three rounds", "narrow values", "columns reused"],
)
def test_panels(rng, dtype, cols, n):
    a = with_rows(rng, np.full(cols // 2, 70), 40 if cols == 300 else cols, dtype)
    a, b = jsr.CSR(a.arrays, shape=(cols // 2, cols)), draw(rng, (cols, n), dtype)
    assert temporary_bytes(lambda a, b: a @ b, a, b) >= 128 * cols
    assert_product(a @ b, a, b)


def test_panels_of_a_wide_matrix(rng):
    a = with_rows(rng, [40_000, *[260] * 2000], 17_000)
    b = draw(rng, (17_000, 384))
    assert temporary_bytes(lambda a, b: a @ b, a, b) >= 128 * 17_000
    assert_product(a @ b, a, b)


def test_panels_with_values_put_in_order(rng):
    a, b = with_rows(rng, np.full(2000, 140), 1500, format=jsr.COO), draw(rng, (1500, 260))
    assert temporary_bytes(lambda a, b: a @ b, a, b) >= a.data.nbytes + 128 * 1500
    assert_product(a @ b, a, b)
    assert_product((b.T @ a.T).T, a, b)


@pytest.mark.parametrize(
    ("dtype", "n"), [("float32", 272), ("float32", 273), ("complex64", 136), ("int32", 272)]
)
def test_a_result_that_goes_around_the_caches(rng, dtype, n):
    a, b = with_rows(rng, rng.integers(0, 3, 16_000), 50, dtype), draw(rng, (50, n), dtype)
    plain = np.asarray(a @ b)
    assert plain.nbytes > 2**24
    assert_product(plain, a, b)
    assert np.array_equal(jsr.spmm(a, b, bias=b[0]), plain + b[:1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_on_the_left(rng, dtype):
    with needs_x64(dtype):
        a = skewed(rng, (45, 290), dtype)
        for n in (2, 5, 19, 133):
            x = draw(rng, (n, 45), dtype)
            assert_product((x @ a).T, a.T, x.T)


def test_long_columns_with_terms_on_the_left(rng):
    a = with_rows(rng, [3, 30_000, 0, 9_000, 40], 20_000).T
    x, alpha, bias = draw(rng, (70, 20_000)), draw(rng, (70, 1)), draw(rng, 5)
    y = jsr.spmm(x, a, alpha=alpha, bias=bias, preferred_element_type="float16")
    scale = abs(alpha) * (abs(wide(x)) @ oracle(a, np.abs)) + abs(bias)
    assert_close(y, alpha * (wide(x) @ oracle(a)) + bias, scale)


def test_the_left_operand_is_not_copied_whole(rng):
    a, x = with_rows(rng, np.full(9000, 3), 9000), draw(rng, (256, 9000))
    assert temporary_bytes(lambda a, x: x @ a, a, x) < x.nbytes / 4


def test_garbage_with_panels(rng):
    a, b = with_rows(rng, np.full(600, 40), 600), draw(rng, (600, 70))
    (data, *leaves), tree = jax.tree.flatten(a)
    for _ in range(10):
        spoiled = tree.unflatten([data, *(jnp.asarray(garbage(rng, x)) for x in leaves)])
        jax.block_until_ready((spoiled @ b, b.T @ spoiled))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
@pytest.mark.parametrize("n", [9, 20, 48, 139])
@pytest.mark.sampled
def test_2_4_across_tiles(rng, dtype, n):
    w = np.asarray(jsr.prune24(rng.integers(-3, 4, (275, 531)).astype(jnp.dtype(dtype))))
    a, options = jsr.Sparse24.fromdense(w), {"preferred_element_type": "float32"}
    for matrix, dense in ((a, w), (a.T, w.T)):
        b = rng.integers(-3, 4, (dense.shape[1], n)).astype(w.dtype)
        c = rng.integers(-3, 4, (len(dense), n)).astype(np.float32)
        assert_equal(jsr.spmm(matrix, b, c, **options), wide(dense) @ wide(b) + c)


@pytest.mark.parametrize("axis", [0, 1])
def test_2_4_is_sampled_by_bands(rng, axis):
    a = jsr.Sparse24.fromdense(jsr.prune24(draw(rng, (1003, 1030)), axis), axis)
    shapes, dtype = ((2, 1003, 5), (5, 1030)), jnp.bfloat16
    x, y = (rng.integers(-3, 4, shape).astype(dtype) for shape in shapes)
    stored = np.asarray(a.with_data(jnp.ones_like(a.data)).todense())
    assert_equal(jsr.sddmm(a, x, y).todense(), wide(x) @ wide(y) * stored[None])
    assert temporary_bytes(lambda a, x, y: jsr.sddmm(a, x, y).data, a, x[0], y) < 3 * stored.size


@pytest.mark.parametrize("format", [jsr.CSR, jsr.BSR, jsr.Sparse24])
def test_a_batch_becomes_columns(rng, format):
    w = np.asarray(jsr.prune24(rng.integers(-3, 4, (32, 48)).astype(np.float32)))
    a = format.fromdense(w, **({"blocksize": 16} if format is jsr.BSR else {}))
    for n in (1, 3, 20):
        b, bias = (rng.integers(-3, 4, x).astype("f4") for x in ((2, 5, 48, n), (5, 1, n)))
        expected = w @ b + bias
        assert_equal(jsr.spmm(a, b, bias=bias), expected)
        assert_equal(jsr.spmm(b.mT, a.T, bias=bias.mT), expected.mT)
