"""alpha, beta, c, bias, the activations and the gated residual."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from support import (
    A,
    B,
    Y,
    assert_close,
    assert_equal,
    assert_trees_close,
    densify,
    draw,
    kernel_calls,
    matmul,
    needs_x64,
    oracle,
    skewed,
    wide,
)

import jax_sparse_rocm as jsr

P = (-1, 0, 0.5, 1)
ARGUMENTS = {
    "relu": [()],
    "abs": [()],
    "sigmoid": [()],
    "leaky_relu": [(), *((p,) for p in P)],
    "gelu": [(), *((p,) for p in P)],
    "tanh": [(), (-1, 3), (0, 1), (0.5, -1), (1, 0.5), (1, 0)],
    "clipped_relu": [(), (-1, 3), (0, -1), (0.5, 1), (0.5, 0), (-1, 0.5)],
}
EXACT = {
    "relu": lambda x: np.maximum(x, 0),
    "abs": np.abs,
    "sigmoid": expit,
    "leaky_relu": lambda x, p=0.01: np.where(x > 0, x, p * x),
    "gelu": lambda x, p=1: p * x * expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "tanh": lambda x, p=1, q=1: q * np.tanh(p * x),
    "clipped_relu": lambda x, p=0, q=np.inf: np.where(x > p, np.minimum(x, q), min(0, q)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_activations(kernels, name, dtype):
    size = np.r_[0, 0.5, 1, np.geomspace(1e-12, 1e12, 61), np.linspace(0.1, 12, 64)]
    x = np.stack([size, -size]).astype(dtype)
    with needs_x64(dtype):
        eye = jsr.CSR.fromdense(np.eye(2, dtype=dtype))
        for args in ARGUMENTS[name]:
            activation = jsr.Activation(name, *args) if args else name
            expected = EXACT[name](wide(x), *args)
            # The far tails of these two are accurate in proportion to their input.
            scale = {"sigmoid": np.ones_like(x), "gelu": np.abs(x)}.get(name, np.abs(expected))
            assert_close(jsr.spmm(eye, x, activation=activation), expected, scale)
            assert jnp.isnan(jsr.spmm(eye, x * np.nan, activation=activation)).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("relu", [np.inf, 0]), ("sigmoid", [1, 0]), ("tanh", [1, -1]), ("clipped_relu", [np.inf, 0])],
)
def test_activations_at_infinity(kernels, name, expected):
    y = jsr.spmm(jsr.CSR.fromdense([[1.0]]), jnp.array([[np.inf, -np.inf]]), activation=name)
    assert_equal(y, [expected])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64", "complex64"])
@pytest.mark.parametrize("n", [1, 7, 32, 110])
@pytest.mark.sampled
def test_everything_at_once(kernels, rng, dtype, n):
    with needs_x64(dtype):
        a = skewed(rng, dtype=dtype)
        (m, k), activation = a.shape, None if dtype == "complex64" else "relu"
        b, c, gate = (draw(rng, s, dtype) for s in ((k, n), (m, n), (m, n)))
        alpha, beta, bias = (draw(rng, s, dtype) for s in ((m, 1), (), (n,)))
        terms = {"alpha": alpha, "beta": beta, "bias": bias, "gate_residual": gate}

        def exact(f, a, activate):
            t = {name: f(wide(x)) for name, x in terms.items()}
            y = t["alpha"] * (a @ f(wide(b))) + t["beta"] * f(wide(c)) + t["bias"]
            return t["gate_residual"] * (activate(y) + 1)

        expected = exact(np.asarray, oracle(a), EXACT.get(activation, np.asarray))
        scale = exact(np.abs, oracle(a, np.abs), np.asarray)
        y = jsr.spmm(a, b, c, activation=activation, **terms)
        assert y.dtype == dtype
        assert_close(y, expected, scale)
        flipped = {name: x.reshape(-1, 1) if name == "bias" else x.T for name, x in terms.items()}
        assert_close(jsr.spmm(b.T, a.T, c.T, activation=activation, **flipped).T, expected, scale)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32"])
def test_terms_of_another_dtype_keep_the_products(backend, dtype):
    a, b = jsr.CSR.fromdense(A).astype("bfloat16"), B.astype(jnp.bfloat16)
    y = jsr.spmm(a, b, bias=jnp.asarray([[1], [2], [3]], dtype))
    assert y.dtype == "bfloat16"
    assert_equal(y, Y + np.array([[1], [2], [3]]))


def test_there_is_one_rounding(backend):
    a = jsr.CSR.fromdense(jnp.ones((1, 2), "bfloat16"))
    assert_equal(jsr.spmm(a, jnp.asarray([256, 1], "bfloat16"), bias=-256.0), [1])


def test_terms_broadcast_against_vectors_and_batches(backend):
    a = jsr.CSR.fromdense(A)
    scaled = jax.vmap(lambda s: jsr.spmm(a, B[:, 0], alpha=s, bias=Y[:, 1]))(jnp.array([1.0, 2]))
    assert_equal(scaled, [Y[:, 0] + Y[:, 1], 2 * Y[:, 0] + Y[:, 1]])
    assert_equal(jsr.spmm(a, B, alpha=2**40), Y * 2.0**40)
    assert_equal(jsr.spmm(a, B[:, 0], bias=jnp.arange(3)), Y[:, 0] + np.arange(3))
    assert_equal(jsr.spmm(B[:, 0], a.T, bias=jnp.arange(3)), Y[:, 0] + np.arange(3))
    assert_equal(jsr.spmm(a, B, alpha=jnp.array([1, 2]).reshape(2, 1, 1)), [Y, 2 * Y])
    assert_equal(jax.vmap(lambda s: jsr.spmm(a, B, Y, beta=s))(jnp.array([0.0, 2])), [Y, 3 * Y])


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_zero_hides_nan(kernels, traced, dtype):
    a, nan = jsr.CSR.fromdense(A.astype(dtype)), np.nan

    def product(a, b, c, alpha, beta):
        return jsr.spmm(a, b, c, alpha=alpha, beta=beta)

    run = jax.jit(product) if traced else product
    assert_equal(run(a, B, Y * nan, 1, 0).real, Y)
    assert_equal(run(a * nan, B * np.inf, Y, 0.0, 3.0).real, 3 * Y)
    assert_equal(run(a, B * nan, Y, np.float32([[0], [1], [0]]), 1).real, Y)
    assert jnp.isnan(run(a, B, Y * nan, 1, 1e-30)).all()


def test_the_gradient_to_a_zero_factor_is_the_true_one(backend):
    def loss(alpha, beta, c):
        return jsr.spmm(jsr.CSR.fromdense(A), B, c, alpha=alpha, beta=beta).sum()

    assert_equal(jax.grad(loss, (0, 1))(0.0, 0.0, 2 * Y), [23, 46])
    assert_equal(jax.value_and_grad(loss)(1.0, 0.0, Y * np.nan), [23, 23])


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.sampled
def test_every_argument_is_differentiable(backend, rng, name):
    a = skewed(rng, (8, 6))
    shapes = [a.nse, (6, 4), (8, 4), (8, 1), (), (1, 4), (8, 4)]
    args = [0.3 * draw(rng, shape) for shape in shapes]
    activation = jsr.Activation(name, *ARGUMENTS[name][-1])

    def ours(v, b, c, alpha, beta, bias, gate):
        terms = {"alpha": alpha, "beta": beta, "bias": bias, "gate_residual": gate}
        return jsr.spmm(a.with_data(v), b, c, activation=activation, **terms)

    def dense(v, b, c, alpha, beta, bias, gate):
        return gate * activation(alpha * matmul(densify(a)(v), b) + beta * c + bias) + gate

    def second(f):
        gradient = jax.grad(lambda args: (f(*args) ** 2).sum())
        return jax.jit(lambda args: jax.jvp(gradient, (args,), (args,)))(args)

    assert_trees_close(second(ours), second(dense))


def test_an_activations_argument_can_be_learned(backend):
    def loss(slope):
        return jsr.spmm(
            jsr.CSR.fromdense(A), -B, activation=jsr.Activation("leaky_relu", slope)
        ).sum()

    assert_equal(jax.value_and_grad(loss)(0.5), [-11.5, -23])


def test_complex_activations(backend):
    a = jsr.CSR.fromdense(A * 0.1j)
    assert_trees_close(jsr.spmm(a, B, activation="tanh"), np.tanh(Y * np.complex64(0.1j)))
    with pytest.raises(TypeError, match="relu needs an order"):
        jsr.spmm(a, B, activation="relu")


@pytest.mark.parametrize("n", [1, 48])
def test_an_int8_result_rounds_to_even_and_saturates(kernels, n):
    column = np.int8([1, 3, 5, -1, -3, 127, -128])
    a, b = jsr.CSR.fromdense(column[:, None]), jnp.ones((1, n), "int8")

    def check(expected, dtype="int8", **options):
        y = jsr.spmm(a, b, preferred_element_type=dtype, **options)
        assert y.dtype == dtype
        assert_equal(y, np.repeat(np.array(expected)[:, None], n, 1))

    check([0, 2, 2, 0, -2, 64, -64], alpha=0.5)
    check([2, 6, 10, -2, -6, 127, -128], alpha=2)
    check([1, 3, 5, 0, 0, 127, 0], activation="relu")
    check([0] * 7, alpha=np.nan)
    check([2**31 - 1] * 3 + [-(2**31)] * 2 + [2**31 - 1, -(2**31)], "int32", alpha=1e10)
    check([500, 1500, 2500, -500, -1500, 32767, -32768], "int16", alpha=500)
    check(column / 2, "float32", alpha=0.5)


def test_an_integer_epilogue_is_exact(kernels):
    a, b = jsr.CSR.fromdense([[2**28 + 1]]), jnp.ones((1, 3), "int32")
    assert_equal(jsr.spmm(a, b, b, alpha=3.0, beta=-2, bias=jnp.int8(5)), [[3 * 2**28 + 6] * 3])


def test_it_is_fused():
    def layer(a, b, c):
        return jsr.spmm(a, b, c, alpha=2, bias=c[0], activation="gelu", gate_residual=c)

    text = jax.jit(layer).lower(jsr.CSR.fromdense(A), B, Y).as_text()
    assert kernel_calls(text) == ["spmm"]
    assert not any(f"stablehlo.{op}" in text for op in ("add", "multiply", "tanh"))
