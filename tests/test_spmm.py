"""The SpMM kernels: every width, row length, type and layout gives the right numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    DTYPES,
    FORMATS,
    TUNED,
    assert_close,
    assert_equal,
    assert_product,
    draw,
    from_triples,
    needs_x64,
    oracle,
    skewed,
    wide,
    with_rows,
)

import jax_sparse_rocm as jsr
from jax_sparse_rocm._kernels import entries


@pytest.mark.parametrize("dtype", TUNED)
def test_every_width(kernels, rng, dtype):
    a = skewed(rng, dtype=dtype)
    for n in (1, 2, 3, 4, 7, 8, 12, 16, 24, 33, 48, 64, 80, 96, 100, 128, 143, 256, 520):
        b = draw(rng, (a.shape[1], n), dtype)
        y = a @ b
        assert y.dtype == dtype
        assert_product(y, a, b)


@pytest.mark.parametrize("dtype", DTYPES[3:])
def test_other_dtypes(kernels, rng, dtype):
    with needs_x64(dtype):
        a = skewed(rng, dtype=dtype)
        for n in (1, 3, 7, 16, 40, 67):
            b = draw(rng, (a.shape[1], n), dtype)
            assert_product(a @ b, a, b)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("transpose_plan", [True, False])
@pytest.mark.sampled
def test_either_side_and_transposed(backend, rng, format, transpose_plan):
    a = skewed(rng, format=format, transpose_plan=transpose_plan)
    for n in (2, 40):
        b, x = draw(rng, (a.shape[1], n)), draw(rng, (n, a.shape[0]))
        assert_product(a @ b, a, b)
        assert_product((b.T @ a.T).T, a, b)
        assert_product(a.T @ x.T, a.T, x.T)
        assert_product((x @ a).T, a.T, x.T)
    assert_product(a @ b[:, 0], a, b[:, 0])
    assert_product(x[0] @ a, a.T, x[0])


def test_a_large_operand_on_the_left(backend, rng):
    a = with_rows(rng, rng.integers(0, 90, 200), 150)
    x = draw(rng, (160, 200))
    assert_product((x @ a).T, a.T, x.T)


@pytest.mark.parametrize("n", [1, 3, 33, 143])
def test_rows_around_the_wave_sizes(kernels, n):
    lengths = np.array([1, 31, 32, 33, 63, 64, 65] * 3)
    row = np.repeat(np.arange(lengths.size), lengths)
    col = np.concatenate([np.arange(length) for length in lengths])
    a = from_triples(jsr.CSR, np.ones(row.size, np.float32), row, col, (lengths.size, 65))
    assert_equal(a @ jnp.ones((65, n)), np.repeat(lengths[:, None], n, 1))


@pytest.mark.parametrize("cols", [50, 20_000], ids=["rows kept whole", "rows cut"])
@pytest.mark.parametrize("n", [1, 7, 40])
def test_every_length_class(kernels, rng, cols, n):
    lengths = [0, 30_000, *(2**p + d for p in range(13) for d in (0, 1)), 0, 9_000]
    a = with_rows(rng, lengths, cols, "int32")
    b = draw(rng, (cols, n), "int32")
    assert_product(a @ b, a, b)
    y = jsr.spmm(a.astype("bfloat16"), b.astype(jnp.bfloat16), bias=1, activation="abs")
    assert_close(y, np.abs(oracle(a) @ b + 1), oracle(a, np.abs) @ np.abs(b))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("n", [1, 6, 136])
def test_long_rows_in_a_batch(kernels, rng, dtype, n):
    """Each item, row and panel has a counter of its own for its pieces."""
    items = [with_rows(rng, rng.permutation([4000, 1100, 0, 9]), 2000, dtype) for _ in range(3)]
    b = draw(rng, (2000, n), dtype)
    for a, y in zip(items, jsr.stack(items) @ b, strict=True):
        assert_product(y, a, b)


@pytest.mark.parametrize("dtype", [*TUNED, "int8"])
@pytest.mark.parametrize("cols", [200, 7000])
def test_full_rows_and_wide_operands(backend, rng, dtype, cols):
    """A GPU then gives a row of b 16 or 32 lanes."""
    rows = 1000 if backend == "gpu" else 60
    a = with_rows(rng, [1500, *rng.integers(0, 140, rows)], cols, dtype)
    b = draw(rng, (cols, 264), dtype)
    assert_product(a @ b, a, b)


@pytest.mark.parametrize("length", [3, 60, 700])
@pytest.mark.parametrize("n", [1, 4, 32])
def test_even_rows_keep_their_order_in_every_tier(kernels, rng, length, n):
    a, b = with_rows(rng, rng.integers(length - 3, length + 1, 37), 90), draw(rng, (90, n))
    assert_product(a @ b, a, b)


@pytest.mark.parametrize(
    ("dtype", "n"), [("float32", 56), ("float32", 200), ("bfloat16", 104), ("bfloat16", 200)]
)
def test_many_short_rows_and_wide_operands(backend, rng, dtype, n):
    """A GPU then gives each lane two strips."""
    rows = 40_000 if backend == "gpu" else 700
    a = with_rows(rng, [20_000, 300, *rng.integers(0, 9, rows)], 20_000, dtype)
    b, bias = draw(rng, (20_000, n), dtype), draw(rng, n, dtype)
    expected, scale = (
        oracle(a) @ wide(b) + wide(bias),
        oracle(a, np.abs) @ abs(wide(b)) + abs(wide(bias)),
    )
    assert_close(jsr.spmm(a, b, bias=bias), expected, scale)


def test_values_that_are_read_many_times_out_of_order(backend, rng, monkeypatch):
    monkeypatch.setattr(entries, "_SCATTERED_READS", 0)
    a, b = skewed(rng, (31, 17), format=jsr.COO), draw(rng, (17, 136))
    assert_product(a @ b, a, b)


@pytest.mark.parametrize("seed", range(12))
def test_random_problems(backend, seed):
    rng = np.random.default_rng(seed)
    dtype, format = DTYPES[seed % len(DTYPES)], FORMATS[seed % 3]
    m, k, n = (int(2 ** rng.uniform(0, top)) for top in (10, 10, 7))
    with needs_x64(dtype):
        a = skewed(rng, (m, k), dtype, format)
        b = draw(rng, (k, n), dtype)
        assert_product(a @ b, a, b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_sums_in_float32(kernels, dtype):
    a = jsr.CSR.fromdense(jnp.ones((1, 4096), dtype))
    assert_equal(a @ jnp.ones((4096, 2), dtype), [[4096, 4096]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_conversions_of_every_16_bit_number(kernels, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(jnp.dtype(dtype)).reshape(-1, 256)
    with np.errstate(invalid="ignore", over="ignore"):
        exact = every.astype(np.float32)
        # XLA's CPU threads flush what is subnormal in float32.
        every[np.abs(exact) < 2.0**-120] = exact[np.abs(exact) < 2.0**-120] = 0
        eye = jsr.CSR.fromdense(np.eye(len(every), dtype=every.dtype))
        assert_equal(jsr.spmm(eye, every, preferred_element_type="float32"), exact)
        for factor in (1.5, 1 + 2.0**-8, 1 + 2.0**-11):  # The last two make ties.
            x = exact * np.float32(factor)
            y = jsr.spmm(eye.astype("float32"), x, preferred_element_type=dtype)
            assert_equal(y, x.astype(every.dtype))


@pytest.mark.parametrize("format", FORMATS)
def test_duplicates_add(backend, format):
    a = from_triples(format, np.float32([1, 2, 3]), np.zeros(3, int), np.array([2, 0, 2]), (1, 4))
    assert_equal(a @ np.arange(1.0, 9).reshape(4, 2), [[22, 28]])
    assert_equal(a.todense(), [[2, 0, 4, 0]])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("m", "k", "n"), [(3, 0, 2), (0, 4, 2), (3, 4, 0), (3, 4, 2)])
def test_empty_operands(backend, format, m, k, n):
    a = format.fromdense(np.zeros((m, k)))
    assert a.nse == 0
    assert_equal(a @ jnp.ones((k, n)), np.zeros((m, n)))
    assert_equal(jnp.ones((n, m)) @ a, np.zeros((n, k)))
    assert_equal(jsr.spmm(a, jnp.ones((k, n)), bias=2), np.full((m, n), 2))
    assert jsr.sddmm(a, jnp.ones((m, n)), jnp.ones((n, k))).data.shape == (0,)


@pytest.mark.parametrize("n", [1, 5, 32])
def test_infinity_reaches_only_rows_that_store_its_column(kernels, rng, n):
    a = skewed(rng, (60, 40))
    a = a.with_data(abs(a.data))
    for col in (0, 39):
        b = np.ones((40, n), np.float32)
        b[col] = np.inf
        y = np.asarray(a @ b)
        assert not np.isnan(y).any()
        assert_equal(np.isinf(y), np.isinf(oracle(a) @ wide(b)))


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_bits_on_every_run(backend, format):
    size = 30_000
    values = np.resize(np.float32([1e8, 1, -1e8]), size)
    row = from_triples(format, values, np.zeros(size, int), np.arange(size), (1, size))
    column = from_triples(format, values, np.arange(size), np.zeros(size, int), (size, 1))
    b = jnp.ones((size, 4))
    both = jax.jit(lambda row, column: jnp.stack([row @ b, column.T @ b]))
    runs = 5 if backend.startswith("wave") else 50  # The emulator reshuffles at every launch.
    assert len({np.asarray(both(row, column)).tobytes() for _ in range(runs)}) == 1
