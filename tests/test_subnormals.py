"""Conversions keep a subnormal, which XLA's arithmetic takes for zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from meshes import mesh_of, put, run
from support import assert_equal

import jax_sparse_rocm as jsr
from jax_sparse_rocm._formats import entries

NSE = 256
OPTIONS = {
    jsr.CSR: {"nse": NSE},
    jsr.CSC: {"nse": NSE},
    jsr.COO: {"nse": 60},
    jsr.BSR: {"nse": NSE, "blocksize": (2, 4)},
    jsr.BlockedELL: {"nse": NSE, "blocksize": 4},
    jsr.Sparse24: {},
}


def subnormals(rng, dtype):
    """A 2:4 matrix of both signs. A complex number may have one part that is zero."""
    info = jnp.finfo(dtype)
    shape, unsigned = (9, 11, jnp.dtype(dtype).itemsize * 8 // info.bits), f"u{info.bits // 8}"
    sizes, signs = (rng.integers(0, end, shape).astype(unsigned) for end in (4, 2))
    sizes[:, ::2] = 0
    return np.where(sizes, sizes | signs << info.bits - 1, 0).view(jnp.dtype(dtype))[..., 0]


def assert_same_bits(actual, expected):
    assert_equal(np.asarray(actual).view(np.uint8), expected.view(np.uint8))


@pytest.mark.parametrize(
    ("format", "dtype"),
    [
        *((format, "bfloat16") for format in OPTIONS),
        *zip(
            OPTIONS,
            ["float32", "float16", "complex64", "float64", "float32", "complex128"],
            strict=True,
        ),
    ],
)
@pytest.mark.sampled
def test_traced_conversions_keep_them(rng, x64, format, dtype):
    def convert(w):
        a = format.fromdense(w, check=False, **OPTIONS[format])
        grown = jsr.COO.from_bcoo(a.to_bcoo()).asformat(jsr.CSC, nse=2 * NSE)
        return a.todense(), grown.asformat(format, check=False, **OPTIONS[format])

    w = subnormals(rng, dtype)
    dense, a = jax.jit(convert)(w)
    assert_same_bits(dense, w)
    assert_same_bits(a.todense(), w)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_duplicates_and_padding_beside_one_keep_their_sums_and_gradients(dtype):
    tiny = jnp.finfo(dtype).smallest_subnormal
    values = np.array([[tiny, tiny, 1, -tiny, 2, tiny, tiny], [1, 2, 3, 4, 5, 6, 7]], dtype)
    a = jsr.COO((values[0], [0, 1, 0, 1, 0, 0, -1], [0, 1, 1, 1, 1, 1, -1]), shape=(2, 2))
    cotangent = np.arange(1, 9).reshape(2, 2, 2).astype(dtype)

    @jax.jit
    def run(values):
        dense, back = jax.vjp(jax.vmap(lambda v: a.with_data(v).todense()), values)
        return dense, *back(cotangent)

    dense, gradient = run(values)
    assert_same_bits(dense, np.array([[[tiny, 3], [0, 0]], [[1, 14], [0, 6]]], dtype))
    assert_equal(gradient, [[1, 4, 2, 4, 2, 2, 0], [5, 8, 6, 8, 6, 6, 0]])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_counts_where_the_same_program_computes_it(rng, dtype):
    w = subnormals(rng, dtype)
    if dtype == "float32":  # XLA itself flushes a bfloat16 that it negates.
        a = jax.jit(lambda w: jsr.COO.fromdense(-w, NSE))(w)
        assert_equal(a.row >= 0, np.arange(NSE) < np.count_nonzero(w))
    assert_same_bits(jax.jit(lambda w: jsr.Sparse24.fromdense(jsr.prune24(w)).todense())(w), w)


def test_the_accelerators_scatter_keeps_one():
    tiny = np.finfo(np.float32).smallest_subnormal
    keys = np.int32([1, 0, 2, 1, 0, 2, 1]), np.int32([1, 0, -1, 1, 1, -1, 1])
    values = np.float32([1, tiny, np.nan, 2, 5, np.nan, 4])
    dense, back = jax.vjp(jax.jit(lambda v: entries.add_sorted(jnp.zeros((2, 2)), keys, v)), values)
    assert_same_bits(dense, np.float32([[tiny, 5], [0, 7]]))
    assert_equal(back(np.float32([[1, 2], [3, 4]]))[0], [4, 1, 0, 4, 2, 0, 4])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_conversions_stay_linear_in_the_values(dtype):
    a = jsr.COO((np.ones(4, dtype), [1, 0, -1, 1], [0, 1, -1, 0]), shape=(2, 2))

    def convert(values):
        return a.with_data(values).asformat(jsr.CSR, nse=5).todense()

    (back,) = jax.linear_transpose(convert, a.data)(jnp.array([[1, 2], [3, 4]], dtype))
    assert_equal(back, [3, 2, 0, 3])


def test_without_jit(rng):
    w = subnormals(rng, "bfloat16")
    with jax.disable_jit():
        assert_same_bits(jsr.prune24(w), w)


def test_bfloat16_sums_round_to_even():
    values = np.array([256, 1, 258, 1, np.inf, -np.inf, 3e38, 3e38], "bfloat16")
    a = jsr.COO((values, np.zeros(8, int), np.arange(8) // 2), shape=(1, 4))
    dense = jax.jit(jsr.COO.todense)(a).astype(np.float32)
    np.testing.assert_array_equal(dense, [[256, 260, np.nan, np.inf]])


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_split_batch_becomes_dense_without_a_collective(rng, on_cpu, kind):
    w = np.stack([subnormals(rng, "bfloat16") for _ in range(2)])
    dense, collectives = run(jsr.CSR.todense, put(jsr.CSR.fromdense(w), mesh_of(kind, x=2), "x"))
    assert_same_bits(dense, w)
    assert not collectives
