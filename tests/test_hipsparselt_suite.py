"""What hipSPARSELt tests of 2:4 SpMM. Operands are small whole numbers, so sums must be exact."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, assert_equal, sample, wide
from test_epilogue import EXACT

import jax_sparse_rocm as jsr

# The operands' type, and the result's.
TYPES = [("float16", "float16"), ("bfloat16", "bfloat16")]
TYPES += [("int8", result) for result in ("int8", "int32", "float16", "bfloat16")]
each_type = pytest.mark.parametrize("types", TYPES, ids="-".join)

# (M, N, K)
SMALL = [(64, 8, 8), (8, 8, 64), (256, 8, 16), (16, 256, 8), (8, 16, 256)]
SMALL += [(n, n, n) for n in range(8, 73, 8)]
SWEPT = [(*[32] * axis, n, *[32] * (2 - axis)) for axis in range(3) for n in range(8, 129, 8)]
MEDIUM = [*((n, n, n) for n in (96, 128, 256, 512, 1024)), (24000, 256, 256)]
LARGE = [(2048, 2048, 2048), (4096, 4096, 4096), (960, 1024, 1024), (3840, 4096, 4096)]
LARGE += [(12544, 1024, 256), (3136, 2048, 1024), (3136, 64, 576), (50176, 512, 256)]
LARGE += [(784, 128, 1152), (1152, 128, 784), (2048, 384, 1536), (64, 320, 2880)]
LARGE += [(784, 4800, 32), (576, 64, 28000), (1600, 8, 12544), (34320, 8, 480)]


def operands(rng, dtype, m, n, k, batch=()):
    """A 2:4 matrix as a dense array, b, and their product."""
    patterns = np.int8(sorted(set(itertools.permutations([0, 0, 1, 1]))))
    kept = patterns[rng.integers(0, 6, (*batch, m, k // 4))].reshape(*batch, m, k)
    w = kept * rng.integers(-3, 4, kept.shape, np.int8)
    b = rng.integers(-3, 4, (*batch, k, n), np.int8)
    return w.astype(jnp.dtype(dtype)), b.astype(jnp.dtype(dtype)), w.astype("f4") @ b.astype("f4")


def rounded(x, dtype):
    if jnp.issubdtype(dtype, jnp.integer):
        x = np.clip(np.round(x), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return x.astype(jnp.dtype(dtype))


@pytest.mark.parametrize(
    ("shape", "types"),
    [
        *sample(SMALL, TYPES),
        *(
            pytest.param(*c, marks=pytest.mark.grid)
            for c in itertools.product(SWEPT + MEDIUM, TYPES)
        ),
        *(pytest.param(shape, TYPES[1], marks=pytest.mark.grid) for shape in LARGE),
    ],
    ids=str,
)
@pytest.mark.slow
def test_either_side_and_all_four_transposes(backend, rng, shape, types):
    if backend.startswith("wave") and np.prod(shape) > 2**24:
        pytest.skip("the emulator takes minutes for this many products")
    w, b, product = operands(rng, types[0], *shape)
    spmm = functools.partial(jsr.spmm, preferred_element_type=types[1])

    @jax.jit
    def products(a, a_of_transpose, b, b_transposed):
        pairs = list(itertools.product((a, a_of_transpose.T), (b, b_transposed.T)))
        return [spmm(a, b) for a, b in pairs], [spmm(b.T, a.T) for a, b in pairs]

    matrices = jsr.Sparse24.fromdense(w), jsr.Sparse24.fromdense(w.T, axis=0)
    on_the_left, on_the_right = products(*matrices, b, b.T.copy())
    expected = jnp.asarray(rounded(product, types[1]))
    assert all(y.dtype == expected.dtype and (y == expected).all() for y in on_the_left)
    assert all(y.dtype == expected.dtype and (expected == y.T).all() for y in on_the_right)


@each_type
@pytest.mark.sampled
def test_alpha_and_beta(backend, rng, types):
    w, b, product = operands(rng, types[0], 24, 16, 40)
    a, c = jsr.Sparse24.fromdense(w), rounded(rng.integers(-9, 9, (24, 16)), types[1])
    run = jax.jit(
        lambda a, b, c, alpha, beta: jsr.spmm(
            a, b, c, alpha=alpha, beta=beta, preferred_element_type=types[1]
        )
    )

    def hidden(x, factor):
        return x * np.nan if factor == 0 and jnp.issubdtype(x.dtype, jnp.floating) else x

    for alpha, beta in [(5, 0), (0, 3), (1, 3), (2, 3), *itertools.product((0, 0.5, 1), repeat=2)]:
        b_in, c_in = hidden(b, alpha).astype(b.dtype), hidden(c, beta).astype(c.dtype)
        y = run(hidden(a, alpha), b_in, c_in, float(alpha), float(beta))
        assert_equal(y, rounded(alpha * product + beta * wide(c), types[1]))


@pytest.mark.parametrize(
    ("types", "bias_type", "bias_batch"),
    sample(TYPES, ["float32", "float16", "bfloat16"], [(), (3,)]),
    ids=str,
)
@pytest.mark.sampled
def test_alpha_and_bias_by_row_and_the_gated_residual(backend, rng, types, bias_type, bias_batch):
    w, b, product = operands(rng, types[0], 24, 16, 40, batch=(3,))
    alpha = rng.integers(-4, 5, (24, 1)).astype("f4") / 2
    bias = rounded(rng.integers(-9, 9, (*bias_batch, 24, 1)), bias_type)
    gate = rounded(rng.integers(-2, 3, product.shape), types[1])

    @jax.jit
    def both_sides(a, b, **terms):
        spmm = functools.partial(jsr.spmm, preferred_element_type=types[1])
        return spmm(a, b, **terms), spmm(b.mT, a.T, **{k: x.mT for k, x in terms.items()}).mT

    expected = wide(gate) * (alpha * product + wide(bias)) + wide(gate)
    for y in both_sides(jsr.Sparse24.fromdense(w), b, alpha=alpha, bias=bias, gate_residual=gate):
        assert_equal(y, rounded(expected, types[1]))


P = (-1, 0, 0.5, 1)
ACTIVATIONS = [("relu",), ("abs",), ("sigmoid",), *itertools.product(("leaky_relu", "gelu"), P)]
ACTIVATIONS += itertools.product(["tanh"], P, (*P, 3))
ACTIVATIONS += itertools.product(["clipped_relu"], P[:3], (*P, 3))


@pytest.mark.parametrize(
    ("name", "types"), sample(list(EXACT), [TYPES[0], TYPES[1], TYPES[5]]), ids=str
)
def test_activations(backend, rng, name, types):
    w, b, product = operands(rng, types[0], 16, 8, 32)
    arguments = [args for own, *args in ACTIVATIONS if own == name]

    @jax.jit
    def each(a, b):
        spmm = functools.partial(jsr.spmm, a, b, alpha=0.125, preferred_element_type=types[1])
        return [spmm(activation=jsr.Activation(name, *args)) for args in arguments]

    for args, y in zip(arguments, each(jsr.Sparse24.fromdense(w), b), strict=True):
        assert_close(y, EXACT[name](wide(product) / 8, *args), 3 + abs(product))


def test_float16_subnormals_are_kept(units):
    a = jsr.Sparse24.fromdense(np.tile(np.float16([65280, 0, 0, 65280]), (16, 8)))
    b = np.full((32, 16), 0x03FC, np.uint16).view("f2")
    y = jsr.spmm(a, b, preferred_element_type="float32")
    assert_equal(y, np.full((16, 16), 16 * 3.96881103515625))
