"""Integer results are exact, or they raise. The oracle is Python's rational arithmetic."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from meshes import BUILDERS, mesh_of, put

import jax_sparse_rocm as jsr

RUNTIME_ERRORS = (ValueError, jax.errors.JaxRuntimeError)
as_fractions = np.vectorize(Fraction, otypes=[object])

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: max(x, 0),
    "abs": abs,
    jsr.Activation("leaky_relu", 0.375): lambda x: x if x > 0 else x * Fraction(3, 8),
    jsr.Activation("clipped_relu", -3, 2**24 + 1): lambda x: min(x if x > -3 else 0, 2**24 + 1),
}


def compute_exactly(sums, dtype, activation=None, **terms):
    t = {name: as_fractions(np.asarray(x).astype(object)) for name, x in terms.items()}
    y = t.get("alpha", 1) * sums + t.get("beta", 1) * t.get("c", 0) + t.get("bias", 0)
    y = np.vectorize(ACTIVATIONS[activation], otypes=[object])(y)
    if "gate_residual" in t:
        y = t["gate_residual"] * y + t["gate_residual"]
    info = np.iinfo(dtype)
    return np.vectorize(lambda x: min(max(round(x), info.min), info.max), otypes=[dtype])(y)


def draw_integers(rng, shape, dtype):
    """Of every magnitude, and often the type's limits."""
    if dtype == "bool":
        return rng.random(shape) < 0.7
    info = np.iinfo(dtype)
    x = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    x >>= rng.integers(0, info.bits, shape).astype(dtype)
    return np.where(
        rng.random(shape) < 0.1, rng.choice(np.array([info.min, info.max], dtype), shape), x
    )


def draw_term(rng, shape, dtypes):
    dtype = rng.choice(dtypes)
    if not dtype.startswith("float"):
        return draw_integers(rng, shape, dtype)
    digits = rng.choice([2, 52])  # Few digits make ties.
    return np.ldexp(
        rng.integers(-(2**digits), 2**digits, shape), rng.integers(-50, 5, shape) - digits
    ).astype(dtype)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


@pytest.mark.parametrize(
    ("values", "x", "options", "expected"),
    [
        (np.int8([127] * 8), 127, {"alpha": 20000, "preferred_element_type": "int8"}, 127),
        (np.uint32([5]), 1, {"bias": -7, "activation": "relu"}, 0),
        (np.int32([5]), 1, {"c": np.uint32(3e9), "activation": "relu"}, 2**31 - 1),
        (np.int32([-(2**31)]), 1, {"bias": 3_000_000_001}, 852516353),
        (np.int32([2**24 + 1]), 1, {"alpha": 3.0}, 50331651),
        (np.int32([2**30] * 4), 1, {"alpha": 0.25}, 2**30),
        (np.int32([2**30] * 4), 1, {"preferred_element_type": "int8"}, 127),
        (np.int32([-5]), 1, {"preferred_element_type": "uint32"}, 0),
        (np.int32([2**30]), 2**30, {"c": 2**30, "beta": -(2**30), "bias": 5}, 5),
        (np.int8([5]), 1, {"alpha": 0.5, "bias": 1e-30}, 3),
        (np.int8([43]), 1, {"alpha": 0.5, "activation": "gelu"}, 21),
        (np.int8([5]), 1, {"alpha": np.inf}, 2**31 - 1),
        (np.int32([2**30] * 4), 1, {}, 0),  # A plain product wraps.
    ],
)
@pytest.mark.sampled
def test_an_epilogue_eagerly_and_with_traced_terms(backend, values, x, options, expected):
    a, x = jsr.CSR.fromdense(values[None]), np.full(values.shape, x, values.dtype)
    static = {k: v for k, v in options.items() if isinstance(v, str) or v == 3_000_000_001}
    terms = {k: v for k, v in options.items() if k not in static}
    traced = jax.jit(lambda a, terms: jsr.spmm(a, x, **terms, **static))
    assert jsr.spmm(a, x, **options).tolist() == traced(a, terms).tolist() == [expected]


def test_a_term_that_no_dtype_holds_is_refused():
    a, x = jsr.CSR.fromdense(np.int32([[1]])), np.int32([1])
    for bias in (2**40 + 1, np.int64(2**40), np.array([-(2**33)])):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            jsr.spmm(a, x, bias=bias)


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(16))
def test_random_epilogues(backend, seed):
    rng, is_wide = np.random.default_rng(seed), seed % 4 == 3
    integers = ["int8", "uint8", "int16", "int32", "uint32", *["int64", "uint64"] * is_wide]
    dtypes = [*integers, "float32", "float32", *["float64"] * is_wide]
    w = draw_integers(rng, (8, 8), rng.choice([*integers[:6], "bool"]))
    w, x = w * (np.arange(8) % 4 < 2), draw_integers(rng, (8, 16), rng.choice(integers[:6]))
    shapes = {"alpha": (8, 1), "beta": (), "c": (8, 16), "bias": (16,), "gate_residual": (8, 16)}
    terms = {k: draw_term(rng, shape, dtypes) for k, shape in shapes.items() if rng.random() < 0.6}
    activation, dtype = list(ACTIVATIONS)[seed % 5], rng.choice(integers)
    terms = terms or {"bias": np.int8(1)}
    if "c" not in terms:
        terms.pop("beta", None)
    expected = compute_exactly(w.astype(object) @ x.astype(object), dtype, activation, **terms)
    with jax.enable_x64(is_wide):
        a = list(BUILDERS.values())[seed % len(BUILDERS)](w)

        def compute(a, terms):
            return jsr.spmm(a, x, **terms, activation=activation, preferred_element_type=dtype)

        assert_identical(jax.jit(compute)(a, terms), expected)
        # XLA folds constants, and reassociates their sums.
        assert_identical(jax.jit(lambda a: compute(a, terms))(a), expected)


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "gelu"])
def test_transcendental_activations_round_as_in_double_precision(rng, name):
    w, x = rng.integers(-9, 9, (8, 8), np.int8), rng.integers(-9, 9, (8, 16), np.int8)
    alpha, gate, y = (
        np.float32(0.0137),
        np.int32(2**28),
        w.astype(float) @ x * float(np.float32(0.0137)),
    )
    with jax.enable_x64(True):
        expected = np.round(np.asarray(jsr.Activation(name)(jnp.asarray(y))) * gate + gate)
    actual = jsr.spmm(jsr.CSR.fromdense(w), x, alpha=alpha, activation=name, gate_residual=gate)
    assert_identical(actual, expected.astype(np.int32))


@pytest.mark.parametrize("length", [5, 2**17 + 8])
def test_int8_sums_beyond_int32(backend, length):
    """The matrix is large enough for a row that long, so the program decides when it runs."""
    nse = 2**17 + 8
    indptr = np.minimum(np.arange(nse // length + 2) * length, nse)
    a = jsr.CSR(
        (np.full(nse, -128, np.int8), np.zeros(nse, int), indptr), shape=(indptr.size - 1, 1)
    )
    if backend.startswith("wave"):
        a = jsr.CSR((a.data, a.indices, indptr[:2]), shape=(1, 1))
    assert jsr.spmm(a, np.int8([-128]), alpha=2.0**-14)[0] == length
    assert jsr.spmm(a, np.int8([-128]), activation="relu")[0] == min(length << 14, 2**31 - 1)


def test_sddmm_and_spgemm_are_exact(backend, rng):
    x, y, z = (draw_integers(rng, (6, 6), "int32") for _ in range(3))
    sums, (a, b, c) = x.astype(object) @ y.astype(object), map(jsr.CSR.fromdense, (x, y, z))
    pattern, expected = jsr.CSR.fromdense(np.ones((6, 6))), compute_exactly(sums, "int16")
    for factors in ((x, y), (a, b)):
        assert_identical(
            jsr.sddmm(pattern, *factors, preferred_element_type="int16").todense(), expected
        )
    terms = {"alpha": np.float32(3 * 2**-33), "beta": -2}
    traced = jax.jit(lambda a, b, c, terms: jsr.spgemm(a, b, c, nse=40, **terms))
    for result in (jsr.spgemm(a, b, c, **terms), traced(a, b, c, terms)):
        assert_identical(result.todense(), compute_exactly(sums, "int32", c=z, **terms))


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_an_exact_epilogue_under_transformations(on_cpu, rng, kind):
    w, x = draw_integers(rng, (4, 4), "int32"), draw_integers(rng, (2, 4, 2), "int32")
    expected = compute_exactly(w.astype(object) @ x.astype(object), "int32", alpha=2.0**-30)
    a, mesh = jsr.CSR.fromdense(w), mesh_of(kind, x=2)

    def compute(a, x):
        return jsr.spmm(a, x, alpha=2.0**-30)

    specs = {"in_specs": (jax.P(), jax.P("x")), "out_specs": jax.P("x")}
    for function in (
        compute,
        jax.vmap(compute, (None, 0)),
        jax.shard_map(compute, mesh=mesh, **specs),
    ):
        assert_identical(jax.jit(function)(put(a, mesh), put(x, mesh, "x")), expected)
    assert_identical(compute(jsr.shard_rows(a, mesh, "x"), put(x, mesh, None, "x")), expected)
    assert jax.grad(lambda s: jsr.spmm(a, x, alpha=s).astype(float).sum())(2.0) == 0


def make_duplicates(values):
    return jsr.COO((values, [0, 0], [1, 1]), shape=(2, 4))


SUMMING_OPERATIONS = {
    "todense": lambda a: a.todense(),
    "BSR": lambda a: a.asformat(jsr.BSR, blocksize=2, nse=4).todense(),
    "BlockedELL": lambda a: a.asformat(jsr.BlockedELL, blocksize=2, nse=4).todense(),
    "Sparse24": lambda a: a.asformat(jsr.Sparse24).todense(),
    "A + 0": lambda a: (a + a.with_data(jnp.zeros_like(a.data))).todense(),
    "to_bcoo": lambda a: jsr.COO.from_bcoo(a.to_bcoo()).astype(np.int32).todense().astype(a.dtype),
}


@pytest.mark.parametrize("name", SUMMING_OPERATIONS)
@pytest.mark.sampled
def test_narrow_duplicates_keep_their_dtype_or_raise(name):
    for run in (SUMMING_OPERATIONS[name], jax.jit(SUMMING_OPERATIONS[name])):
        assert_identical(run(make_duplicates(np.int8([100, 27])))[0], np.int8([0, 127, 0, 0]))
        for values in (np.int8([100, 100]), np.bool([True, True])):
            with pytest.raises(RUNTIME_ERRORS, match=r"does not fit .*astype"):
                run(make_duplicates(values)).block_until_ready()


def test_narrow_duplicates_give_one_answer():
    a = make_duplicates(np.int8([100, 100]))
    m = sp.coo_array((np.int8([100, 100]), ([0, 0], [1, 1])), shape=(2, 4))
    results = [
        a @ np.ones(4, "int8"),
        a.sum(),
        a.to_scipy_sparse().toarray(),
        jsr.stack([a]).sum(0),
    ]
    results += [a.astype("int32").todense(), jsr.BSR.from_scipy_sparse(m, blocksize=2).todense()]
    assert [x.sum() for x in results] == [200] * 6


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint32"])
@pytest.mark.sampled
def test_sums_have_the_type_and_the_value_of_jnp_sum(rng, dtype, is_wide):
    w = draw_integers(rng, (2, 3, 40), dtype)
    with jax.enable_x64(is_wide):
        for axis in (None, 0, 1):
            assert_identical(jsr.CSR.fromdense(w).sum(axis), np.asarray(jnp.sum(w, axis)))


def test_a_narrow_sum_beyond_int32(x64):
    assert jsr.CSR.fromdense(np.full((2, 40000), 60000, np.uint16)).sum() == 4_800_000_000


@pytest.mark.parametrize("alpha", [1, 1.0])
def test_an_alpha_of_one_saturates_eagerly_and_traced(alpha):
    a, b = jsr.CSR.fromdense(np.int32([[2**30, 2**30]])), np.full((2, 1), 2, np.int32)
    sparse = jsr.CSR.fromdense(b)

    def multiply(alpha):
        return jsr.spmm(a, b, alpha=alpha)[0], jsr.spgemm(a, sparse, alpha=alpha).data

    for result in (*multiply(alpha), *jax.jit(multiply)(alpha)):
        assert_identical(result, np.int32([2**31 - 1]))
    assert_identical(jsr.spmm(a, b), np.int32([[0]]))
