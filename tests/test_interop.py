"""SciPy, jax.experimental.sparse and pickle."""

import pickle
import pickletools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental import sparse
from native import ROOT
from support import FORMATS, A, B, Y, assert_equal, oracle, skewed

import jax_sparse_rocm as jsr

BATCH = np.stack([A, A * (A > 1), 0 * A])


@pytest.fixture(autouse=True)
def as_their_code_expects():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_from_scipy(format, source):
    for m in (sp.coo_array(A), sp.coo_matrix(A.astype(np.int64))):
        assert_equal(format.from_scipy_sparse(m.asformat(source)) @ B, Y)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("values", "total"), [(np.int8([100, 100]), 200), ([True, True], 2)])
def test_scipys_narrow_duplicates_do_not_overflow(format, values, total):
    m = sp.coo_array((values, ([0, 0], [0, 0])))
    assert_equal(format.from_scipy_sparse(m) @ np.ones(1, "int8"), [total])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int32"])
def test_to_scipy_keeps_duplicates_and_drops_padding(rng, format, dtype):
    a = skewed(rng, dtype=dtype, format=format)
    m = a.asformat(format, nse=a.nse + 3).to_scipy_sparse()
    assert (m.format, m.nnz) == (format.__name__.lower(), a.nse)
    np.testing.assert_allclose(m.toarray(), oracle(a).toarray(), atol=1e-5)


@pytest.mark.parametrize("cols", [[2, 0, -1, 1], [1, 1, 0, -1]])
@pytest.mark.parametrize("transposed", [False, True])
def test_unsorted_padded_and_duplicate_blocks_reach_scipy_in_its_canonical_form(
    rng, cols, transposed
):
    data = rng.standard_normal((4, 4), np.float32)
    ell = jsr.BlockedELL((data, np.reshape(cols, (2, 2))), shape=(4, 6))
    for a in (ell, ell.asformat(jsr.BSR, blocksize=(2, 3), nse=60)):
        a = a.T if transposed else a
        m = a.to_scipy_sparse()
        assert (m.format, m.blocksize, m.has_canonical_format) == ("bsr", a.blocksize, True)
        assert_equal(m.toarray(), a.todense())


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.sampled
def test_from_bcoo_and_bcsr(format, traced):
    convert = jax.jit(format.from_bcoo) if traced else format.from_bcoo
    shared = sparse.BCOO.fromdense(A)
    sources = [
        sparse.BCOO.fromdense(A, nse=7),
        sparse.BCOO.fromdense(A, n_batch=1),
        sparse.BCOO.fromdense(A, n_dense=1),
        sparse.BCOO.fromdense(BATCH, n_batch=1, nse=5),
        sparse.BCOO.fromdense(BATCH),
        sparse.BCOO(
            (jnp.stack([shared.data, -shared.data]), shared.indices[None]), shape=(2, 3, 4)
        ),
        sparse.BCOO((jnp.ones(1), jnp.array([[-1, -2]])), shape=(3, 4)),
        sparse.BCSR.fromdense(A, nse=7),
        sparse.BCSR.fromdense(BATCH, n_batch=1, nse=5),
    ]
    for m in sources:
        a = convert(m)
        assert (type(a), a.shape) == (format, m.shape)
        assert_equal(a @ B, np.asarray(m.todense()) @ B)


@pytest.mark.parametrize("format", FORMATS)
def test_to_bcoo(format):
    for dense in (A, BATCH):
        a = format.fromdense(dense, nse=6)
        a = a.with_data(jnp.where(a.data == 0, jnp.nan, a.data))
        assert_equal(a.to_bcoo().todense(), dense)
        assert_equal(jax.jit(lambda a: a.to_bcoo() @ B)(a), dense @ B)
    heads = format.fromdense(A).with_data(jnp.ones((2, 4)))
    assert_equal(heads.to_bcoo().todense(), [A != 0] * 2)


@pytest.mark.parametrize("kind", [sparse.BCOO, sparse.BCSR])
def test_products_take_their_matrices(backend, kind):
    m = kind.fromdense(A, nse=6)
    assert_equal(jax.jit(jsr.spmm)(m, B), Y)
    assert_equal(jsr.spmm(Y.T, m), Y.T @ A)
    gradient = jax.grad(lambda m: jsr.spmm(m, B).sum(), allow_int=True)(m)
    assert_equal(gradient.data, [3, 11, 7, 15, 0, 0])


@pytest.mark.parametrize("format", FORMATS)
def test_pickle_stores_the_arrays_and_no_plan(format):
    for a in (format.fromdense(BATCH, nse=6), format.fromdense(A).astype("bfloat16").T):
        stored = pickle.dumps(a)
        words = {arg for _, arg, _ in pickletools.genops(stored) if isinstance(arg, str)}
        assert not [word for word in words if word.startswith(("jax.", "jax_sparse_rocm."))]
        assert len(stored) < len(pickle.dumps([np.asarray(x) for x in a.arrays])) + 200
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            back = pickle.loads(pickle.dumps(a, protocol))
            assert (type(back), back.dtype) == (type(a), a.dtype)
            assert_equal(back.todense(), a.todense())


def test_pickle_keeps_a_matrix_with_padding_inside_a_row():
    m = sparse.BCSR((jnp.ones(2), jnp.array([7, 1]), jnp.array([0, 2])), shape=(1, 2))
    assert_equal(pickle.loads(pickle.dumps(jsr.CSR.from_bcoo(m))).todense(), [[0, 1]])


def test_the_stored_form_still_opens():
    a = object.__new__(jsr.CSR)
    arrays = (np.float32([2, 1, 3, -1]), np.int32([0, 2, 1, 3]), np.int32([0, 2, 2, 4]))
    a.__setstate__({"arrays": arrays, "shape": (3, 4), "transpose_plan": True})
    assert_equal(a @ B, Y)


def test_pickle_does_not_narrow_values_silently():
    with jax.enable_x64(True):
        stored = pickle.dumps(jsr.CSR.fromdense(np.array([[1 + 2**-40]])))
        assert pickle.loads(stored).data[0] == 1 + 2**-40
    with pytest.warns(UserWarning, match="float64"):
        assert pickle.loads(stored).dtype == "float32"


def test_the_migration_recipes_with_duplicates_and_padding():
    """It evaluates the rows of the table in docs/migrating.md."""
    table = (ROOT / "docs/migrating.md").read_text()
    indices = jnp.array([[0, 1], [1, 0], [0, 1], [2, 3], [2, 0]])
    old = sparse.BCOO((jnp.array([1.0, 2, 3, 0, 0]), indices), shape=(2, 3))
    dense = jnp.array([[1.0, 2, 3], [4, 5, np.inf]])
    names = {"A": jsr.COO.from_bcoo(old), "dense": dense, "sparse": sparse}
    for name, expected in {
        "M * dense": old * dense,
        "bcoo_extract(M, dense)": sparse.bcoo_extract(old, dense),
    }.items():
        actual = eval(re.search(rf"\| `{re.escape(name)}` \| `(.*)` \|", table)[1], names)
        assert_equal(actual.data, expected.data)
        assert_equal(actual.todense(), expected.todense())
