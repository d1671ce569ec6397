"""The type of a product."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import A, B, Y, assert_equal

import jax_sparse_rocm as jsr


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("bfloat16", "float32", "float32"),
        ("bfloat16", "float16", "float32"),
        ("int8", "bfloat16", "bfloat16"),
        ("int32", "float32", "float32"),
        ("float32", "complex64", "complex64"),
        ("float64", "complex64", "complex128"),
        ("int8", "int8", "int32"),
        ("uint8", "int8", "int32"),
        ("uint8", "uint8", "int32"),
        ("int16", "int16", "int32"),
        ("uint32", "uint32", "uint32"),
        ("int64", "int8", "int64"),
        ("float8_e4m3fn", "float8_e4m3fn", "float8_e4m3fn"),
    ],
)
@pytest.mark.sampled
def test_promotion(backend, x64, left, right, result):
    a, b = jsr.CSR.fromdense(abs(A)).astype(left), jnp.asarray(B, right)
    y, sampled = a @ b, jsr.sddmm(a, jnp.ones((3, 2), left), b.T)
    assert y.dtype == sampled.dtype == result
    assert_equal(y, abs(A) @ B)
    assert_equal(sampled.data, [3, 11, 7, 15])


def test_bools_count(backend):
    y = jsr.CSR.fromdense(np.ones((1, 300), bool)) @ np.ones(300, bool)
    assert y.dtype == "int32"
    assert_equal(y, [300])


@pytest.mark.parametrize(
    ("operands", "result"),
    [
        ("int8", "int32"),
        ("int8", "float32"),
        ("int8", "bfloat16"),
        ("int32", "float32"),
        ("float16", "float32"),
        ("bfloat16", "float32"),
        ("bfloat16", "float16"),
        ("float32", "bfloat16"),
        ("float32", "float64"),
        ("float32", "complex64"),
        ("float64", "float32"),
        ("float32", "int8"),
        ("int32", "int64"),
    ],
)
@pytest.mark.sampled
def test_preferred_element_type(kernels, x64, operands, result):
    a, b = jsr.CSR.fromdense(A).astype(operands), jnp.asarray(np.tile(B, 20), operands)
    y = jsr.spmm(a, b, preferred_element_type=result)
    sampled = jsr.sddmm(a, jnp.ones((3, 2), operands), b[:, :2].T, preferred_element_type=result)
    assert y.dtype == sampled.dtype == result
    assert_equal(y.real, np.tile(Y, 20))
    assert_equal(sampled.data.real, [3, 11, 7, 15])


def test_wide_results_do_not_overflow_on_the_way(backend, x64):
    def square(value, count, dtype, result):
        x = jnp.full((1, count), value, dtype)
        return jsr.spmm(jsr.CSR.fromdense(x), x[0], preferred_element_type=result)

    assert_equal(square(-128, 2**18, "int8", "float32"), [2**32])
    assert_equal(square(2**15, 3, "int32", "uint32"), [3 * 2**30])
    assert_equal(square(2**20, 2, "int32", "int64"), [2**41])
    assert_equal(square(2**10, 2, "float16", "float32"), [2**21])


def test_a_sampled_int8_result_saturates(kernels):
    x = jnp.full((1, 40), 100, "int8")
    out = jsr.sddmm(
        jsr.CSR.fromdense([[1, 1]]), x, jnp.stack([x[0], -x[0]], 1), preferred_element_type="int8"
    )
    assert_equal(out.data, [127, -128])


def test_strict_promotion_is_respected():
    a = jsr.CSR.fromdense(A)
    with jax.numpy_dtype_promotion("strict"):
        gradient = jax.grad(lambda b: jsr.spmm(a, b, alpha=2, activation="relu").sum())(B)
        assert gradient.dtype == "float32"
        with pytest.raises(ValueError, match="promotion"):
            a @ B.astype("float16")
