"""A long float32 sum does not drift. Added in sequence, three million tenths are off by 3%."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jax_sparse_rocm as jsr

TENTH = np.float32(0.1)


@pytest.fixture
def length(backend):
    """The emulator is slow. In sequence, its length still gives an error of 1e-3."""
    return 140_000 if backend.startswith("wave") else 3_000_000


def assert_accurate(result, length):
    np.testing.assert_allclose(np.asarray(result, np.float64), length * float(TENTH), rtol=1e-4)


def make_ones(*shape):
    return np.ones(shape, np.float32)


def make_duplicates(length):
    index = np.zeros(length, np.int32)
    return jsr.COO((np.full(length, TENTH), index, index), shape=(2, 2))


def make_long_row(name, length):
    """A matrix whose first row is long. All but the 2:4 ones have short rows too."""
    w = np.zeros((3, length), np.float32)
    w[0], w[2, :5] = TENTH, 1
    match name:
        case "duplicates":
            return make_duplicates(length)
        case "Sparse24":
            return jsr.Sparse24.fromdense(np.tile(np.float32([0.1, 0, 0.1, 0]), (1, length // 2)))
        case "transposed Sparse24":
            return jsr.Sparse24.fromdense(np.tile(np.float32([0.1, 0, 0, 0]), (length, 1))).T
    options = {"BSR": {"blocksize": (1, 4)}, "BlockedELL": {"blocksize": 2}}.get(name, {})
    return getattr(jsr, name).fromdense(w, **options)


@pytest.mark.sampled
@pytest.mark.parametrize("n", [1, 12])
@pytest.mark.parametrize(
    "name", ["CSR", "CSC", "duplicates", "Sparse24", "transposed Sparse24", "BlockedELL", "BSR"]
)
def test_spmm(length, launched_kernels, backend, name, n):
    a = make_long_row(name, length)
    assert_accurate(jsr.spmm(a, make_ones(a.shape[1], n), bias=1.0)[0] - 1, length)
    if name[0] == "B" and backend in ("wave64", "wave32", "gpu"):
        assert "long block rows" in launched_kernels()


@pytest.mark.parametrize("name", ["CSR", "BSR"])
def test_an_infinity_in_a_long_row_stays_one(backend, name):
    x = make_ones(70_000)
    x[9] = np.inf
    assert (make_long_row(name, x.size) @ x).tolist() == [np.inf, 0, 5]


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["CSR", "Sparse24", "BSR"])
def test_sddmm(length, name):
    options = {"blocksize": 4} if name == "BSR" else {}
    pattern = getattr(jsr, name).fromdense(np.eye(4, dtype=np.float32), **options)
    sampled = jsr.sddmm(pattern, np.full((4, length), TENTH), make_ones(length, 4))
    assert_accurate(sampled.data, length)


@pytest.mark.parametrize("width", [1, 20])
def test_spgemm(length, backend, width):
    length //= 10 if width > 1 and not backend.startswith("wave") else 1 + 4 * (width > 1)
    row = jsr.CSR.fromdense(np.full((1, length), TENTH))
    assert_accurate((row @ jsr.CSR.fromdense(make_ones(length, width))).data, length)


def test_the_gradient_of_spgemm(length):
    one, row = jsr.CSR.fromdense(make_ones(1, 1)), jsr.CSR.fromdense(np.full((1, length), TENTH))
    assert_accurate(jax.grad(lambda v: (one.with_data(v) @ row).data.sum())(one.data), length)


@pytest.mark.slow
def test_a_sum_of_matrices_with_duplicates(length):
    a = make_duplicates(length)
    assert_accurate((a + a).data, 2 * length)


def test_conversions_of_duplicates():
    length = 300_000
    a = make_duplicates(length)
    for convert in (lambda a: a, lambda a: a.asformat(jsr.BSR, blocksize=2, nse=4)):
        for run in (convert, jax.jit(convert)):
            assert_accurate(run(a).todense()[0, 0], length)
    assert_accurate(jax.jit(jsr.COO.todense)(a)[0, 0], length)
    assert_accurate(jsr.stack([a]).todense()[0, 0, 0], length)
    assert_accurate(jsr.CSR.from_scipy_sparse(sp.coo_array(a.to_scipy_sparse())).data, length)
    assert_accurate(jsr.CSR.fromdense(make_ones(1, 1)).with_data(a.data[:, None]).sum(0), length)
    assert_accurate(jnp.sum(a.sum(0)), length)
