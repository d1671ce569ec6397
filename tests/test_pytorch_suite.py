"""What PyTorch tests of sparse products on ROCm, with our own bounds."""

import itertools

import jax
import numpy as np
import pytest
from sparse_support import assert_spgemm, assert_values
from support import FORMATS, INEXACT, assert_close, draw, sample, wide, with_rows

import jax_sparse_rocm as jsr

INDEX_TYPES = ["int32", "int64"]


def sparse(rng, format, shape, count, dtype, index_type):
    """A matrix with `count` entries, and the same as a dense array."""
    dense = draw(rng, shape, dtype)
    dense[rng.permutation(dense.size).reshape(shape) >= count] = 0
    data, *indices = format.fromdense(dense).arrays
    return format((data, *(np.asarray(x, index_type) for x in indices)), shape=shape), wide(dense)


@pytest.mark.parametrize(
    ("dtype", "index_type", "count"), sample(INEXACT, INDEX_TYPES, [0, 1, 30, 90])
)
def test_bmm_and_baddbmm(backend, x64, rng, dtype, index_type, count):
    a, dense = sparse(rng, jsr.CSR, (10, 9), count, dtype, index_type)
    stored, c = draw(rng, (3, 25, 9), dtype), draw(rng, (3, 10, 25), dtype)
    alpha, beta = (0.5 + 0.25j, -1.5j) if "complex" in dtype else (0.5, -1.5)
    b = wide(stored).conj().mT
    assert_close(jax.jit(lambda a, b: a @ b.conj().mT)(a, stored), dense @ b, abs(dense) @ abs(b))
    y = jax.jit(lambda a, b, c: jsr.spmm(a, b.conj().mT, c, alpha=alpha, beta=beta))(a, stored, c)
    assert_close(y, alpha * dense @ b + beta * wide(c), abs(dense) @ abs(b) + 1.5 * abs(wide(c)))


@pytest.mark.parametrize(
    ("dtype", "index_type", "addend"), sample(INEXACT, INDEX_TYPES, [(10, 25), ()])
)
def test_addmm(backend, x64, rng, dtype, index_type, addend):
    a, dense = sparse(rng, jsr.CSR, (10, 9), 30, dtype, index_type)
    b, c = draw(rng, (9, 25), dtype), draw(rng, addend, dtype)
    expected, scale = (
        2 * dense @ wide(b) + 3 * wide(c),
        2 * abs(dense) @ abs(wide(b)) + 3 * abs(wide(c)),
    )
    assert_close(jsr.spmm(a, b, c, alpha=2, beta=3), expected, scale)


SIZES = [(10, 8, 25), (0, 8, 25), (10, 0, 25), (10, 8, 0), (1, 1, 1), (0, 0, 0)]


@pytest.mark.parametrize(
    ("dtype", "index_type", "format", "sizes"),
    sample(INEXACT, INDEX_TYPES, [jsr.CSR, jsr.CSC], SIZES),
)
def test_mm_on_either_side(backend, x64, rng, dtype, index_type, format, sizes):
    m, k, n = sizes
    a, dense = sparse(rng, format, (m, k), 30, dtype, index_type)
    b, x = draw(rng, (k, n), dtype), draw(rng, (n, m), dtype)
    assert_close(a @ b, dense @ wide(b), abs(dense) @ abs(wide(b)))
    assert_close(x @ a, wide(x) @ dense, abs(wide(x)) @ abs(dense))


@pytest.mark.parametrize(
    ("dtype", "index_type", "formats", "sizes"),
    sample(INEXACT, INDEX_TYPES, list(itertools.product([jsr.CSR, jsr.CSC], repeat=2)), SIZES),
)
def test_mm_of_two_sparse_matrices(backend, x64, rng, dtype, index_type, formats, sizes):
    a, _ = sparse(rng, formats[0], sizes[:2], 30, dtype, index_type)
    b, _ = sparse(rng, formats[1], sizes[1:], 60, dtype, index_type)
    assert_spgemm(a @ b, a, b)


@pytest.mark.parametrize(("dtype", "format"), sample(INEXACT, [jsr.CSR, jsr.CSC]))
def test_mm_of_disjoint_patterns(backend, x64, rng, dtype, format):
    left, right = draw(rng, (10, 8), dtype), draw(rng, (8, 25), dtype)
    left[:, ::2], right[1::2] = 0, 0
    product = format.fromdense(left) @ format.fromdense(right)
    assert (product.shape, product.nse, product.dtype) == ((10, 25), 0, left.dtype)


@pytest.mark.parametrize("dtype", INEXACT)
def test_sparse_matmul_with_duplicates_and_its_gradients(backend, x64, rng, dtype):
    a, b = with_rows(rng, [6] * 5, 4, dtype, jsr.COO), with_rows(rng, [7] * 4, 6, dtype, jsr.COO)
    product = a @ b
    assert_spgemm(product, a, b)
    seed = product.with_data(draw(rng, product.nse, dtype))

    @jax.jit
    def gradients(*values):
        return jax.vjp(lambda x, y: (a.with_data(x) @ b.with_data(y)).data, *values)[1](seed.data)

    left, right = gradients(a.data, b.data)
    assert_values(a.with_data(left), seed, b.T)
    assert_values(b.with_data(right), a.T, seed)


@pytest.mark.parametrize(
    ("dtype", "index_type", "format", "m", "k", "n"),
    sample(INEXACT, INDEX_TYPES, FORMATS, [10, 1, 0], [8, 0, 1], [25, 1, 0]),
)
def test_all_sparse_addmm(backend, x64, rng, dtype, index_type, format, m, k, n):
    a, b, c = (sparse(rng, format, s, 40, dtype, index_type)[0] for s in ((m, k), (k, n), (m, n)))
    alpha, beta = (0.5 + 0.25j, -1.5j) if "complex" in dtype else (0.5, -1.5)
    assert_spgemm(jsr.spgemm(a, b, c, alpha=alpha, beta=beta), a, b, c, alpha, beta)
    assert_spgemm(jsr.spgemm(a, b, c * np.nan, alpha=alpha, beta=0.0), a, b, c, alpha, 0)


def test_all_sparse_addmm_names_both_shapes(rng):
    a, _ = sparse(rng, jsr.CSR, (2, 3), 4, "float32", "int32")
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        jsr.spgemm(a, a, a)
