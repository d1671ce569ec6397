"""Memory grows with the entries and with the result, not otherwise with the shape."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from support import FORMATS, assert_equal, temporary_bytes

import jax_sparse_rocm as jsr


def measure_host_peak(function):
    """The result, and the most bytes that NumPy held at once."""
    tracemalloc.start()
    try:
        return jax.block_until_ready(function()), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_a_sum_of_hypersparse_matrices(on_cpu, rng, format):
    order = 3_000_000
    m, other = (
        sp.coo_array((np.arange(1.0, 101), rng.integers(0, order, (2, 100))), shape=(order, order))
        for _ in range(2)
    )
    a, b = format.from_scipy_sparse(m), jsr.COO.from_scipy_sparse(m + other)
    (a - b).check()
    total, peak = measure_host_peak(lambda: a - b)
    size = sum(x.nbytes for x in jax.tree.leaves(total))
    assert type(total) is format and (total.to_scipy_sparse() != -other).nnz == 0
    assert peak < 1.6 * size
    assert temporary_bytes(lambda a, b: a - b, a, b) < 1.6 * size
    assert (jax.jit(lambda a, b: a - b)(a, b).to_scipy_sparse() != -other).nnz == 0


def test_check_builds_no_transposed_plan():
    a = jsr.CSR(([1.0], [5], [0, 1, 1]), shape=(2, 2**31 - 1), transpose_plan=False)
    assert measure_host_peak(a.check)[1] < 2**20


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_sum_over_the_batch_holds_only_its_result(dtype):
    order = 500
    diagonals = [jsr.CSR.from_scipy_sparse(sp.eye_array(order, k=k)) for k in range(8)]
    stack = jsr.stack(diagonals).astype(dtype)
    assert_equal(stack.sum(0), sum(np.eye(order, k=k) for k in range(8)))
    # XLA's CPU back end scatters bfloat16 in float32.
    assert temporary_bytes(lambda a: a.sum(0), stack) < order**2 * (1 if dtype == "float32" else 5)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_sum_along_a_very_long_axis(dtype):
    arrays = np.array([100, 100, 3, 9], dtype), [5, 2**31 - 2, 7, 0], [0, 2, 3]
    a = jsr.CSR(arrays, shape=(2, 2**31 - 1), transpose_plan=False)
    for matrix, axis, expected in ((a, 1, [200, 3]), (a.T, 0, [200, 3]), (a, None, 203)):
        compiled = jax.jit(lambda a, axis=axis: a.sum(axis)).lower(matrix).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < 2**20
        assert compiled(matrix).tolist() == expected
