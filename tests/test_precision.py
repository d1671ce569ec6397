"""`precision=`, with XLA's tests of dot algorithms. CI also runs this as gfx90a and as gfx942."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import running_on
from jax import lax
from support import A, B, Y, assert_equal, assert_product, assert_sampled, draw, skewed, wide

import jax_sparse_rocm as jsr

Preset = lax.DotAlgorithmPreset
BF16, TF32, TF32_X3 = Preset.BF16_BF16_F32, Preset.TF32_TF32_F32, Preset.TF32_TF32_F32_X3
MULTIPASS = X3, X6, X9 = [Preset[f"BF16_BF16_F32_X{passes}"] for passes in (3, 6, 9)]
# The most that a sum of non-negative terms may be off. Rounding the factors to p bits costs 2^(1-p)
# in one pass, and 3 * 2^-2p in three. The others lose a few last places of float32.
BOUNDS = {
    None: 2**-21,
    "highest": 2**-21,
    Preset.F32_F32_F32: 2**-21,
    "high": 3 * 2**-16,
    BF16: 2**-7,
    X3: 3 * 2**-16,
    X6: 2**-21,
    X9: 2**-21,
    TF32: 2**-10,
    "TF32_TF32_F32_X3": 3 * 2**-22 + 2**-21,
}
each_precision = pytest.mark.parametrize(
    "precision",
    [pytest.param(p, marks=[pytest.mark.requires_arch(p)] * (p in MULTIPASS)) for p in BOUNDS],
    ids=str,
)
on_matrix_units = pytest.mark.backends("wave64", "wave32", "gpu")
LARGEST = np.finfo(np.float32).max


def positive(rng, *shape):
    return rng.uniform(0.1, 1, shape).astype(np.float32)


def error(actual, x, y):
    return np.max(abs(wide(actual) / (wide(x) @ wide(y)) - 1))


def errors(rng, precision, size=16, depth=8):
    """Of the product, and of both gradients."""
    x, y, z = positive(rng, size, depth), positive(rng, depth, 24), positive(rng, size, 24)
    a = jsr.BSR.fromdense(x, blocksize=size)
    out, back = jax.vjp(lambda v, y: jsr.spmm(a.with_data(v), y, precision=precision), a.data, y)
    to_values, to_y = back(z)
    return np.array(
        [error(out, x, y), error(a.with_data(to_values).todense(), z, y.T), error(to_y, x.T, z)]
    )


@each_precision
def test_the_entry_kernels_keep_full_float32(backend, rng, precision):
    a = skewed(rng)
    b, x = draw(rng, (29, 32)), draw(rng, (37, 32))
    assert_product(jsr.spmm(a, b, precision=precision), a, b)
    assert_sampled(jsr.sddmm(a, x, b.T, precision=precision).data, a, x, b.T)


@each_precision
def test_each_algorithms_error(backend, rng, precision):
    assert errors(rng, precision).max() <= BOUNDS[precision]


@pytest.mark.requires_arch("bf16_multipass")
@on_matrix_units
@pytest.mark.parametrize("size", [16, 32, 64])
def test_fewer_passes_are_coarser_in_gradients_too(backend, rng, size):
    one, three, six = (errors(rng, precision, size) for precision in (BF16, X3, X6))
    assert (one > 50 * three).all() and (three > 3 * six).all()
    assert three.max() <= BOUNDS[X3] and six.max() <= BOUNDS[X6]


@pytest.mark.requires_arch("bf16_multipass")
@on_matrix_units
def test_long_sums_keep_the_algorithms_error(backend, rng):
    x, y = positive(rng, 16, 4096), positive(rng, 4096, 8)
    a = jsr.BSR.fromdense(x, blocksize=16)
    assert error(jsr.spmm(a, y, precision=X6), x, y) <= 2**-19


@pytest.mark.requires_arch("bf16_multipass")
@on_matrix_units
def test_high_and_the_ambient_default_reach_the_kernel(backend, rng):
    a, y = jsr.BSR.fromdense(positive(rng, 16, 16), blocksize=16), positive(rng, 16, 40)
    three, product = jsr.spmm(a, y, precision=X3), jax.jit(lambda a, y: a @ y)
    full = product(a, y)
    assert (three != full).any()
    for high in (lax.Precision.HIGH, "tensorfloat32", ("high", "high")):
        assert_equal(jsr.spmm(a, y, precision=high), three)
    for ambient in ("high", "BF16_BF16_F32_X3"):
        with jax.default_matmul_precision(ambient):
            assert_equal(product(a, y), three)
            assert_equal(jsr.spmm(a, y), three)
            assert_equal(jsr.spmm(a, y, precision="highest"), full)
            with jsr.arch.assume("gfx90a"):
                assert_equal(product(a, y), full)
    with jax.default_matmul_precision("BF16_BF16_F32"):
        np.testing.assert_allclose(a.sum(1), wide(a.data[0]).sum(1), rtol=2**-21)


@on_matrix_units
def test_nan_in_the_overhang_does_not_change_the_algorithm(backend, rng):
    a, y = jsr.BSR.fromdense(draw(rng, (10, 32)), blocksize=16), draw(rng, (32, 8))
    spoiled = a.with_data(a.data.at[:, 10:].set(np.nan))
    assert_equal(jsr.spmm(spoiled, y, precision=BF16), jsr.spmm(a, y, precision=BF16))


@on_matrix_units
def test_one_pass_rounds_as_a_conversion_does(backend, rng):
    x = draw(rng, (16, 16))
    y = jsr.spmm(jsr.BSR.fromdense(x, blocksize=16), np.eye(16, dtype="f4"), precision=BF16)
    assert_equal(y, x.astype(jnp.bfloat16))


@each_precision
def test_inf_nan_and_the_largest_floats_come_out_as_in_float32(backend, precision):
    nans = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF]).view("f4")
    pairs = [
        (np.inf, 1 + 2**-12),
        (np.inf, 1 - 2**-12),
        (-np.inf, 1),
        (np.inf, 0),
        (np.inf, np.inf),
    ]
    pairs += [
        (LARGEST, 1),
        (-LARGEST, 0.5),
        (LARGEST, 2),
        (1.001e30, 0.999e30),
        *((x, 1) for x in nans),
    ]
    x, y = np.zeros((2, 2 * len(pairs), 16, 16), np.float32)
    for i, pair in enumerate(pairs):
        x[2 * i, 3, 5], y[2 * i, 5, 7] = y[2 * i + 1, 5, 7], x[2 * i + 1, 3, 5] = pair
    a = jsr.BSR((x[:, None], [0], [0, 1]), shape=(16, 16))
    with np.errstate(all="ignore"):
        expected = (x[..., None] * y[:, None]).sum(2)
    assert_equal(jsr.spmm(a, y, precision=precision), expected)
    assert_equal(jsr.sddmm(a, x, y, precision=precision).data[:, 0], expected)


@pytest.mark.parametrize("precision", [*MULTIPASS, "BF16_BF16_F32_X6"], ids=str)
def test_mi200_refuses_a_named_multipass_algorithm(precision):
    a = jsr.CSR.fromdense(A)
    message = (
        r"gfx90a \(MI200\) lacks BF16_BF16_F32_X\d: hipBLASLt .* Use precision=lax.Precision.HIGH"
    )
    with jsr.arch.assume("gfx90a:sramecc+:xnack-"):
        with pytest.raises(jsr.UnsupportedError, match=message):
            jsr.spmm(a, B, precision=precision)
        with pytest.raises(jsr.UnsupportedError, match=message):
            jsr.sddmm(a, Y, B.T, precision=precision)


def test_mi200_computes_high_and_ambient_defaults_in_float32(backend):
    x = np.float32([[1 + 2**-22]])
    a, b = jsr.BSR.fromdense(x, blocksize=16), jnp.ones((1, 1))
    with jsr.arch.assume("gfx90a"):
        assert_equal(jsr.spmm(a, b, precision=lax.Precision.HIGH), x)
        with jax.default_matmul_precision("BF16_BF16_F32_X3"):
            assert_equal(a @ b, x)


@pytest.mark.parametrize("options", [{}, {"blocksize": 16}], ids=["entries", "blocks"])
def test_mi200s_handler_refuses_a_program_made_for_another_gpu(options):
    x = np.float32([[1 + 2**-10 + 2**-22]])
    with running_on("gfx90a"), jsr.arch.assume("gfx942"):
        a, b = (jsr.BSR if options else jsr.CSR).fromdense(x, **options), jnp.ones((1, 1))
        with pytest.raises(Exception, match="multi-pass algorithm, which this GPU does not have"):
            jsr.spmm(a, b, precision=X3).block_until_ready()
        with pytest.raises(Exception, match="multi-pass algorithm, which this GPU does not have"):
            jsr.sddmm(a, b, b, precision=X9).data.block_until_ready()
        assert_equal(jsr.spmm(a, b, precision="high"), x)


def test_mi200_flushes_float16_only_when_the_call_names_it():
    b = np.full((16, 8), 0x03FC, np.uint16).view("f2")
    with running_on("gfx90a"):
        dense = 65280 * np.eye(16, dtype="f2")
        for a in (jsr.BSR.fromdense(dense, blocksize=16), jsr.Sparse24.fromdense(dense)):
            with jax.default_matmul_precision("F16_F16_F32"):
                assert (jsr.spmm(a, b, preferred_element_type="f4") == 3.96881103515625).all()
            assert (jsr.spmm(a, b, precision=Preset.F16_F16_F32) == 0).all()


@pytest.mark.requires_arch("bf16_multipass")
def test_assume_reaches_a_function_that_was_already_jitted():
    a = jsr.CSR.fromdense(A)
    product = jax.jit(lambda a, b: jsr.spmm(a, b, precision=MULTIPASS[0]))
    assert_equal(product(a, B), Y)
    with jsr.arch.assume("gfx90a"), pytest.raises(jsr.UnsupportedError):
        product(a, B)
    assert_equal(product(a, B), Y)
