"""The SDDMM kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    DTYPES,
    FORMATS,
    TUNED,
    A,
    assert_equal,
    assert_sampled,
    draw,
    needs_x64,
    skewed,
    with_rows,
)

import jax_sparse_rocm as jsr


def check(rng, a, n, dtype="float32"):
    x, y = draw(rng, (a.shape[0], n), dtype), draw(rng, (n, a.shape[1]), dtype)
    out = jsr.sddmm(a, x, y)
    assert type(out) is type(a)
    assert out.dtype == ("int32" if dtype == "int8" else dtype)
    assert_sampled(out.data, a, x, y)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled
def test_every_width(kernels, rng, dtype):
    a = skewed(rng)
    with needs_x64(dtype):
        for n in (1, 2, 3, 8, 31, 32, 100, 128, 520) if dtype in TUNED else (1, 7, 48):
            check(rng, a, n, dtype)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("transpose_plan", [True, False])
def test_every_format(backend, rng, format, transpose_plan):
    a = skewed(rng, format=format, transpose_plan=transpose_plan)
    check(rng, a, 24)
    check(rng, a.T, 24)


@pytest.mark.parametrize("n", [1, 32])
def test_every_length_class(kernels, rng, n):
    check(rng, with_rows(rng, [0, 20_000, *(2**p + 1 for p in range(12)), 0], 500), n)


def many_entries(backend, rng, cols, format=jsr.CSR):
    """Enough for a GPU to take them row by row, with rows of every tier."""
    rows = 14_000 if backend == "gpu" else 300
    return with_rows(rng, [5000, 0, 400, 100, *rng.integers(0, 80, rows)], cols, format=format)


@pytest.mark.parametrize("dtype", TUNED)
def test_row_by_row_at_every_width(backend, rng, dtype):
    a = many_entries(backend, rng, 900)
    for n in (40, 72, 136, 264):
        check(rng, a, n, dtype)


@pytest.mark.parametrize("format", FORMATS)
def test_row_by_row_with_padding_and_one_span(backend, rng, format):
    a = many_entries(backend, rng, 20, format)
    a = jax.tree.map(lambda x: x[0], jsr.stack([a, a.asformat(format, nse=a.nse + 300)]))
    check(rng, a, 160)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("n", [1, 32])
def test_padding_is_zero_and_values_are_ignored(kernels, format, n):
    a = format.fromdense(A, nse=700).with_data(jnp.full(700, jnp.nan))
    out = jsr.sddmm(a, jnp.full((3, n), jnp.inf), jnp.ones((n, 4)))
    assert_equal(out.data, [np.inf] * 4 + [0] * 696)


def test_no_columns_give_zeros(backend):
    assert_equal(jsr.sddmm(jsr.CSR.fromdense(A), jnp.ones((3, 0)), jnp.ones((0, 4))).data, [0] * 4)


def test_a_transposed_operand_is_not_copied(rng):
    a, q, k = skewed(rng), jnp.ones((37, 64)), jnp.ones((29, 64))
    text = jax.jit(lambda a, q, k: jsr.sddmm(a, q, k.T).data).lower(a, q, k).compile().as_text()
    assert " transpose(" not in text
    assert " copy(" not in text
