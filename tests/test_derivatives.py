"""Derivatives of any order agree with those of the dense product, and stay sparse."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    FORMATS,
    INEXACT,
    A,
    B,
    V,
    assert_equal,
    assert_product,
    assert_trees_close,
    densify,
    draw,
    matmul,
    needs_x64,
    skewed,
    temporary_bytes,
    triples,
)

import jax_sparse_rocm as jsr


def products(a):
    """For each operation, (ours, dense, operand shapes)."""
    dense, (m, k), (_, row, col) = densify(a), a.shape, triples(a)
    return {
        "A @ x": (
            lambda v, x: a.with_data(v) @ x,
            lambda v, x: matmul(dense(v), x),
            [a.nse, (k, 5)],
        ),
        "x @ A": (
            lambda v, x: x @ a.with_data(v),
            lambda v, x: matmul(x, dense(v)),
            [a.nse, (5, m)],
        ),
        "A.H @ x": (
            lambda v, x: a.with_data(v).H @ x,
            lambda v, x: matmul(dense(v).conj().T, x),
            [a.nse, m],
        ),
        "sddmm": (
            lambda x, y: jsr.sddmm(a, x, y).data,
            lambda x, y: matmul(x, y)[row, col],
            [(m, 5), (5, k)],
        ),
    }


def first_derivatives(function, args, tangents):
    out, tangent = jax.jvp(function, args, tangents)
    return out, tangent, jax.vjp(function, *args)[1](tangent)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["A @ x", "x @ A", "A.H @ x", "sddmm"])
@pytest.mark.sampled
def test_jvp_and_vjp(backend, rng, format, name):
    ours, dense, shapes = products(skewed(rng, (11, 9), format=format))[name]
    args, tangents = (tuple(draw(rng, s, "complex64") for s in shapes) for _ in range(2))
    run = jax.jit(first_derivatives, static_argnums=0)
    assert_trees_close(run(ours, args, tangents), run(dense, args, tangents))


@pytest.mark.parametrize("name", ["A @ x", "x @ A", "sddmm"])
@pytest.mark.slow
def test_third_order(backend, rng, name):
    ours, dense, shapes = products(skewed(rng, (7, 6), transpose_plan=name != "x @ A"))[name]
    args = tuple(0.3 * draw(rng, s) for s in shapes)

    def third(function):
        def loss(args):
            return jnp.sin(function(*args)).sum()

        def norm(inner):
            return lambda args: sum((g**2).sum() for g in jax.grad(inner)(args))

        return jax.jit(lambda args: jax.jvp(jax.grad(norm(loss)), (args,), (args,)))(args)

    assert_trees_close(third(ours), third(dense), 1e-4)


@pytest.mark.parametrize(
    ("values", "dense", "result"),
    [
        *((t, t, None) for t in INEXACT),
        ("bfloat16", "bfloat16", "float32"),
        ("float32", "float32", "float16"),
        ("bfloat16", "float32", None),
        ("float16", "bfloat16", None),
        ("float32", "complex64", None),
    ],
)
def test_a_gradient_has_its_operands_dtype(backend, values, dense, result):
    def loss(v, b):
        y = jsr.spmm(jsr.CSR.fromdense(A).with_data(v), b, preferred_element_type=result)
        return y.real.astype("float32").sum()

    with needs_x64(values):
        to_v, to_b = jax.grad(loss, (0, 1))(jnp.asarray(V, values), jnp.asarray(B, dense))
        assert (to_v.dtype, to_b.dtype) == (values, dense)
        assert_equal(to_v.real, [3, 11, 7, 15])
        assert_equal(to_b.real, [[2, 2], [3, 3], [1, 1], [-1, -1]])


def test_an_integer_matrix_passes_gradients_to_the_dense_operand(backend):
    a = jsr.CSR.fromdense(A.astype(np.int8))
    assert_equal(jax.grad(lambda b: (a @ b).sum())(B), A.T @ np.ones((3, 2)))


@pytest.mark.parametrize("format", FORMATS)
def test_padding_takes_no_part(backend, format):
    a = format.fromdense(A, nse=6)
    values = a.data.at[4:].set(jnp.nan)
    to_v, to_b, to_scale = jax.grad(lambda v, b, s: ((a.with_data(v) * s) @ b).sum(), (0, 1, 2))(
        values, B, 1.0
    )
    assert_equal(to_v, [3, 7, 11, 15, 0, 0] if format is jsr.CSC else [3, 11, 7, 15, 0, 0])
    assert_equal(to_b, A.T @ np.ones((3, 2)))
    assert to_scale == 23


def test_infinity_stays_in_its_row_going_backward(backend):
    a = jsr.CSR.fromdense(A)
    cotangent = np.float32([[1, 1], [np.inf, np.nan], [1, 1]])  # Row 1 stores nothing.
    to_v, to_b = jax.vjp(lambda v, b: a.with_data(v) @ b, V, B)[1](cotangent)
    assert_equal(to_v, [3, 11, 7, 15])
    assert_equal(to_b, A.T @ np.ones((3, 2)))


def test_grad_of_a_whole_matrix(backend):
    gradient = jax.grad(lambda a: (a @ B).sum(), allow_int=True)(jsr.CSR.fromdense(A))
    assert isinstance(gradient, jsr.CSR)
    assert_equal((gradient * 2).data, [6, 22, 14, 30])


def test_jacobians_are_the_matrix(backend):
    a = jsr.CSR.fromdense(A)
    assert_equal(jax.jacfwd(lambda x: a @ x)(jnp.ones(4)), A)
    assert_equal(jax.jacrev(lambda x: a @ x)(jnp.ones(4)), A)
    assert_equal(
        jax.linear_transpose(lambda x: a @ x, B)(np.ones((3, 2), "f4"))[0], A.T @ np.ones((3, 2))
    )


def test_a_fused_call_transposes_with_its_epilogue(backend):
    a, ones = jsr.CSR.fromdense(A), np.ones((3, 2), "f4")
    to_b, to_c = jax.linear_transpose(lambda b, c: jsr.spmm(a, b, c, alpha=2, beta=3), B, ones)(
        ones
    )
    assert_equal(to_b, 2 * A.T @ ones)
    assert_equal(to_c, 3 * ones)
    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(lambda b: jsr.spmm(a, b, activation="relu"), B)(ones)


def test_grad_through_a_solver(backend):
    q = np.float32([[0, 1, 0], [0, 0, 2], [0.5, 0, 0]])
    a = jsr.CSR.fromdense(q)

    def total(b):
        return jax.scipy.sparse.linalg.bicgstab(lambda v: jsr.spmm(a, v, v, alpha=-0.5), b)[0].sum()

    with jax.numpy_rank_promotion("allow"):
        gradient = jax.grad(total)(jnp.ones(3))
    assert_trees_close(gradient, np.float32([12, 13, 20]) / 7, 1e-4)


def test_no_copy_of_a_dense_row_per_entry(backend):
    columns = (np.arange(4096)[:, None] + 64 * np.arange(64)) % 4096
    arrays = (np.ones(columns.size, "f4"), columns.ravel(), np.arange(4097) * 64)
    a, b = jsr.CSR(arrays, shape=(4096, 4096)), jnp.ones((4096, 256))

    def second(v, a, b):
        first = jax.grad(lambda v, b: ((a.with_data(v) @ b) ** 2).sum(), (0, 1))
        return jax.jvp(first, (v, b), (v, b))

    assert temporary_bytes(lambda a, b: a @ b, a, b) < 24 * 2**20
    assert temporary_bytes(second, a.data, a, b) < 64 * 2**20  # One such copy is 256 MiB.
    if not backend.startswith("wave"):
        assert_equal(a @ b, np.full(b.shape, 64))


def test_no_dense_gradient(backend):
    a = jsr.CSR.from_scipy_sparse(sp.eye_array(200_000))
    gradient = jax.grad(lambda v, a, x: (a.with_data(v) @ x).sum())
    args = (a.data, a, jnp.arange(200_000.0))
    assert temporary_bytes(gradient, *args) < 16 * 2**20
    assert_equal(gradient(*args), args[2])


def test_no_gradient_per_column_under_vmap(backend):
    a, b = jsr.CSR.fromdense(np.ones((256, 256))), jnp.ones((256, 1024))

    def loss(v, a, b):
        return (jax.vmap(lambda x: a.with_data(v) @ x, 1)(b) ** 2).sum()

    assert temporary_bytes(jax.grad(loss), a.data, a, b) < 24 * 2**20  # Those take 256 MiB.


@pytest.mark.parametrize(
    "options", [{}, {"bias": 1.0, "activation": "relu"}], ids=["plain", "fused"]
)
def test_16_bit_gradients_run_on_16_bit_kernels(rng, options):
    a, b = skewed(rng, dtype="bfloat16"), draw(rng, (29, 8), "bfloat16")

    def gradients(v, b, ct):
        return jax.vjp(lambda v, b: jsr.spmm(a.with_data(v), b, **options), v, b)[1](ct)

    ct = draw(rng, (37, 8), "bfloat16")
    text = jax.jit(gradients).lower(a.data, b, ct).as_text()
    factors = re.findall(r"custom_call @jsr_.* : \(tensor<\S*x(\w+)>", text)
    assert len(factors) >= 2 and set(factors) == {"bf16"}
    mask = np.asarray(jsr.spmm(a, b, **options) > 0) if options else True
    assert_product(gradients(a.data, b, ct)[1], a.T, ct * mask)
