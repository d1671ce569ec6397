"""Each kind of bad input gets an error that names its cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from support import A, B, V, Y

import jax_sparse_rocm as jsr

INDICES, INDPTR, ROW = np.array([0, 2, 1, 3]), np.array([0, 2, 2, 4]), np.array([0, 0, 2, 2])


def csr(data=V, indices=INDICES, indptr=INDPTR, shape=(3, 4), **options):
    return jsr.CSR((data, indices, indptr), shape=shape, **options)


def coo(row=ROW, col=INDICES, **options):
    return jsr.COO((V, row, col), shape=(3, 4), **options)


def corrupt_scipy():
    m = sp.csr_array(A)
    m.indices[1] = 10**9
    return m


VALUE_ERRORS = {
    r"indices\[3\] = 4 is out of range for an axis of length 4$": lambda: csr(indices=[0, 2, 1, 4]),
    r"indices\[1\] = -1 is out": lambda: csr(indices=[0, -1, 1, 3]),
    r"indices\[1, 2\] = 7 is out": lambda: csr(indices=[INDICES, [0, 2, 7, 3]]),
    r"indices\[0\] = 4294967296 is out": lambda: csr(indices=np.array([2**32, 2, 1, 3])),
    r"indices\[0\] = 0 is out": lambda: csr(indptr=INDPTR + 1, index_base=1),
    r"row\[2\] = -2 is out": lambda: coo(row=[0, 0, -2, 2]),
    r"col\[0\] = \d+ is out": lambda: coo(col=np.uint64([2**64 - 1, 0, 0, 0])),
    r"at \(3, 4\) .* need index_base=1": lambda: coo(ROW + 1, INDICES + 1),
    r"row\[2\] = 3 .* need index_base=1": lambda: coo(ROW + 1, INDICES),
    r"indptr\[0\] = 1.* need index_base=1": lambda: csr(indices=INDICES + 1, indptr=INDPTR + 1),
    r"not decrease, but it does at indptr\[2\] = 1": lambda: csr(indptr=np.uint32([0, 2, 1, 4])),
    r"indptr\[3\] = 5 .* only 4 entries": lambda: csr(indptr=[0, 2, 2, 5]),
    r"indptr must have length 4": lambda: csr(indptr=[0, 2, 4]),
    r"indices\[1\] = 1000000000": lambda: jsr.CSC.from_scipy_sparse(corrupt_scipy()),
    r"data has shape \(3,\), but the pattern has 4": lambda: csr(V[:3]),
    r"data has shape \(\)": lambda: csr().with_data(1.0),
    r"data has leading axes \(3,\)": lambda: csr([V] * 3, [INDICES] * 2),
    r"leading axes of indices": lambda: csr(V, [INDICES] * 2, [INDPTR] * 3),
    r"leading axes are \(\)": lambda: csr(shape=(2, 3, 4)),
    r"row has shape \(3,\), but col": lambda: coo(row=ROW[:3]),
    r"indices must have at least one axis": lambda: csr(indices=1),
    r"shape must be \(rows, columns\)": lambda: csr(shape=3),
    r"below 2\^31, not 1000000000000": lambda: jsr.COO(([], [], []), shape=(10**12, 4)),
    r"at least 0": lambda: csr(shape=(3, -4)),
    r"index_base must be 0 or 1": lambda: csr(index_base=2),
    r"int64 values do not fit int32": lambda: csr(np.array([2**40, 1, 1, 1])),
    r"float64 values do not fit float32": lambda: csr(np.array([1e300, 1, 1, 1])),
    r"at least two axes": lambda: jsr.CSR.fromdense(V),
    r"must have two axes": lambda: jsr.CSR.from_scipy_sparse(sp.coo_array(V)),
    r"one matrix, not a batch": lambda: csr([V, V]).to_scipy_sparse(),
    r"\(3, 4\) and \(3, 2\): the contracted": lambda: csr() @ Y,
    r"\(4, 2\) and \(3, 4\): the contracted": lambda: B @ csr(),
    r"\(3, 4\) and \(\)": lambda: csr() @ jnp.array(2.0),
    r"batch axes differ": lambda: csr([V, V]) @ jnp.ones((3, 4, 2)),
    r"bias has shape \(3,\).* \(3, 2\)": lambda: jsr.spmm(csr(), B, bias=jnp.ones(3)),
    r"c has shape \(3, 2\).* \(3, 1\)": lambda: jsr.spmm(csr(), B[:, :1], Y),
    r"unknown activation 'swish'": lambda: jsr.spmm(csr(), B, activation="swish"),
    r"at most 1 arguments": lambda: jsr.Activation("gelu", 1, 2),
    r"needs 64-bit operands": lambda: jsr.spmm(csr(), B, precision="F64_F64_F64"),
    r"precision must be": lambda: jsr.spmm(csr(), B, precision="best"),
    r"x must be \(\.\.\., M, N\)": lambda: jsr.sddmm(csr(), Y, B),
    r"sample .* contracted": lambda: jsr.sddmm(csr(), Y, jnp.ones((3, 4))),
    r"at least one matrix": lambda: jsr.stack([]),
    r"one shape": lambda: jsr.stack([csr(), csr(shape=(3, 5))]),
    r"plan does not match": lambda: jax.tree.map(lambda x: x.at[40:].set(0), csr()).check(),
}

TYPE_ERRORS = {
    r"indices must hold integers.* float64": lambda: csr(indices=INDICES * 1.0),
    r"holds numbers": lambda: csr(list("abcd")),
    r"shape must hold integers": lambda: csr(shape=(3.0, 4)),
    r"shape must be static": lambda: jax.jit(lambda m: csr(shape=(m, 4)))(3),
    r"nse must be static": lambda: jax.jit(lambda nse: jsr.CSR.fromdense(A, nse))(4),
    r"takes the tuple \(data, row, col\)": lambda: jsr.COO((V, (ROW, INDICES)), shape=(3, 4)),
    r"already sparse": lambda: jsr.CSR.fromdense(sp.csr_array(A)),
    r"expected a SciPy": lambda: jsr.CSR.from_scipy_sparse(A),
    r"expected a BCOO": lambda: jsr.CSR.from_bcoo(A),
    r"format must be a class": lambda: csr().asformat("coo"),
    r"neither is": lambda: jsr.spmm(A, B),
    r"both are": lambda: jsr.spmm(csr(), csr().T),
    r"see CSR.from_scipy_sparse": lambda: jsr.spmm(sp.csr_array(A), B),
    r"c must be a dense array": lambda: jsr.spmm(csr(), B, csr()),
    r"pattern must be a sparse": lambda: jsr.sddmm(A, Y, B.T),
    r"alpha is complex": lambda: jsr.spmm(csr(), B, alpha=1j),
    r"cannot hold a product of complex64": lambda: jsr.spmm(
        csr(), B * 1j, preferred_element_type="f4"
    ),
    r"real scalars": lambda: jsr.Activation("gelu", V),
    r"scales by a scalar": lambda: csr() * V,
    r"one format": lambda: jsr.stack([csr(), coo()]),
    r"needs concrete indices": lambda: jax.jit(lambda a: a.check())(csr()),
    r"needs a concrete matrix": lambda: jax.jit(lambda a: a.to_scipy_sparse())(csr()),
}


@pytest.mark.parametrize("message", [*VALUE_ERRORS, *TYPE_ERRORS])
def test_the_error_names_the_cause(message):
    with pytest.raises(ValueError if message in VALUE_ERRORS else TypeError, match=message):
        (VALUE_ERRORS | TYPE_ERRORS)[message]()


def test_concrete_indices_are_checked_under_jit_too():
    with pytest.raises(ValueError, match=r"col\[3\] = 5"):
        jax.jit(lambda row: coo(row, np.array([0, 2, 1, 5])))(ROW)
    # An index of K is padding if its row is M, which only the program can tell.
    with pytest.raises(ValueError, match="index was out of range"):
        jax.jit(lambda row: coo(row, np.array([0, 2, 1, 4])))(ROW).check()


def test_a_leaf_of_the_wrong_length_is_refused(backend):
    a = jax.tree.map(lambda x: x[:3] if x.dtype == "float32" else x, csr())
    with pytest.raises(ValueError, match="3 values for a pattern of 4"):
        a @ B
