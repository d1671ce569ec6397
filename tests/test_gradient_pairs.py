"""The two gradients of a product are bound as a pair, which a GPU computes in one kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    FORMATS,
    TUNED,
    A,
    assert_equal,
    assert_product,
    assert_sampled,
    assert_trees_close,
    densify,
    draw,
    kernel_calls,
    matmul,
    skewed,
    with_rows,
)

import jax_sparse_rocm as jsr


def gradients(a, b, cotangent):
    return jax.vjp(lambda v, b: a.with_data(v) @ b, a.data, b)[1](cotangent)


def check(rng, a, n):
    b, cotangent = (draw(rng, (size, n), a.dtype) for size in a.shape[::-1])
    to_values, to_b = jax.jit(gradients)(a, b, cotangent)
    assert_sampled(to_values, a, cotangent, b.T)
    assert_product(to_b, a.T, cotangent)


def calls(function, *args):
    return kernel_calls(jax.jit(function).lower(*args).as_text())


@pytest.mark.parametrize("dtype", TUNED)
def test_every_width(kernels, rng, dtype):
    a = skewed(rng, dtype=dtype, format=jsr.CSC).T
    for n in (16, 32, 40, 64, 104, 128, 136, 256, 520):
        check(rng, a, n)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("transpose_plan", [True, False])
def test_every_format(backend, rng, format, transpose_plan):
    a = skewed(rng, format=format, transpose_plan=transpose_plan)
    check(rng, a, 32)
    check(rng, a.T, 160)


@pytest.mark.parametrize(("cols", "n"), [(1500, 32), (1500, 288), (6, 400)])
def test_long_rows_and_little_scratch(kernels, rng, cols, n):
    """The rows are cut into pieces, or several panels share one span."""
    lengths = [0, 3000, 600, *(2**p + 1 for p in range(9)), 0]
    check(rng, with_rows(rng, lengths, cols).T, n)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("n", [32, 264])
def test_padding_and_infinity_take_no_part(kernels, format, n):
    a = format.fromdense(abs(A), nse=700)
    a = a.with_data(a.data.at[4:].set(jnp.nan))
    cotangent = jnp.ones((3, n)).at[:2].set(jnp.inf)
    to_values, to_b = jax.jit(gradients)(a, jnp.ones((4, n)), cotangent)
    assert_equal(a.with_data(to_values).todense(), [[np.inf, 0, np.inf, 0], [0] * 4, [0, n, 0, n]])
    assert_equal(to_values[4:], np.zeros(696))
    assert_equal(to_b, np.tile([[np.inf], [3], [np.inf], [1]], n))


def test_a_gpu_runs_one_kernel_for_both_and_one_for_either(backend, rng):
    if backend != "gpu" and not backend.startswith("wave"):
        pytest.skip("this back end has no such kernel")
    args = skewed(rng), jnp.ones((29, 32)), jnp.ones((37, 32))
    assert calls(gradients, *args) == ["pair"]
    assert calls(lambda *args: gradients(*args)[0], *args) == ["sddmm"]
    assert calls(lambda *args: gradients(*args)[1], *args) == ["spmm"]


def _tangent(loss):
    return lambda v, b: jax.jvp(loss, (v, b), (jnp.cos(v), jnp.sin(b)))[1]


def _both(loss):
    return jax.grad(loss, (0, 1))


def _scanned(loss):
    def total(v, b):
        return jax.lax.scan(lambda c, s: (c + loss(s * v, b + c), None), 0.0, jnp.ones(2))[0]

    return _both(total)


TRANSFORMS = {
    "eager": _both,
    "forward": _tangent,
    "forward over reverse": lambda loss: _tangent(_both(loss)),
    "reverse over forward": lambda loss: _both(_tangent(loss)),
    "reverse over reverse": lambda loss: _both(
        lambda *args: sum((x**2).sum() for x in _both(loss)(*args))
    ),
    "checkpoint": lambda loss: _both(jax.checkpoint(loss)),
    "scan": _scanned,
    "vmap over values": lambda loss: (
        lambda v, b: jax.vmap(_both(loss), (0, None))(jnp.stack([v, -v]), b)
    ),
    "vmap inside": lambda loss: _both(
        lambda v, b: jax.vmap(loss, (None, 0))(v, jnp.stack([b, 2 * b])).sum()
    ),
    "one tangent is known": lambda loss: (
        lambda v, b: jax.linear_transpose(lambda t: jax.jvp(loss, (v, b), (t, 0 * b))[1], v)(1.0)
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("on_left", [False, True])
@pytest.mark.sampled
def test_transformations_of_a_pair(backend, rng, name, on_left):
    a = skewed(rng, (12, 12))
    b = draw(rng, (16, 12) if on_left else (12, 16))

    def result(matrix, multiply):
        def loss(v, b):
            y = multiply(b, matrix(v)) if on_left else multiply(matrix(v), b)
            return jnp.sin(y / 8).mean()

        function = TRANSFORMS[name](loss)
        return (function if name == "eager" else jax.jit(function))(a.data, b)

    assert_trees_close(result(a.with_data, lambda x, y: x @ y), result(densify(a), matmul), 1e-4)


def test_a_pair_transposes_back(backend, rng):
    """Its two results then have cotangents of their own."""
    a, b, c = skewed(rng), draw(rng, (29, 32)), draw(rng, (37, 32))
    v, t = draw(rng, a.nse), draw(rng, b.shape)
    (y,) = jax.jit(jax.linear_transpose(lambda c: gradients(a, b, c), c))((v, t))
    assert_trees_close(y, matmul(densify(a)(v), b) + matmul(densify(a)(a.data), t))


def test_a_constant_half_is_not_linear():
    a, b = jsr.CSR.fromdense(np.eye(2, dtype=np.float32)), jnp.ones((2, 2))

    def linear(v):
        to_values, to_b = gradients(a.with_data(v), b, b)
        return to_values.sum() * to_b

    assert_equal(jax.linear_transpose(linear, a.data)(b)[0], [8, 8])


def test_the_gradients_of_an_sddmm_share_nothing(backend, rng):
    a, x, y = skewed(rng), draw(rng, (37, 32)), draw(rng, (29, 32))
    both = jax.jit(jax.grad(lambda x, y: jsr.sddmm(a, x, y.T).data @ a.data, (0, 1)))(x, y)
    assert_product(both[0], a, y)
    assert_product(both[1], a.T, x)
