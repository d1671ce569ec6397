"""An invalid matrix never gives finite numbers: every use raises, or gives NaN throughout."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from meshes import BUILDERS, mesh_of, put, two_of_four
from support import FORMATS, A, assert_equal, draw, with_rows

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base.status import PlanKind, make_tag
from jax_sparse_rocm._kernels.routes import Route, forced_route

RUNTIME_ERRORS = (ValueError, jax.errors.JaxRuntimeError)
X = np.ones(4, np.float32)


def invalidate(a):
    return jax.tree.map(jnp.add, a, a)


def is_all_nan(tree):
    return all(np.isnan(np.asarray(x, np.complex64)).all() for x in jax.tree.leaves(tree))


def apply_adamw(a):
    optimizer = optax.adamw(0.1)
    updates, _ = optimizer.update(jax.tree.map(jnp.zeros_like, a), optimizer.init(a), a)
    return optax.apply_updates(a, updates)


def make_sharded(w):
    return jsr.shard_rows(jsr.CSR.fromdense(w), mesh_of("Auto", x=2), "x")


# Each gives arrays of floats.
USES = {
    "A @ x": lambda a: a @ jnp.ones((a.shape[-1], 3)),
    "x @ A": lambda a: jnp.ones(a.shape[-2]) @ a,
    "A.T @ x": lambda a: a.T @ jnp.ones(a.shape[-2]),
    "alpha=0": lambda a: jsr.spmm(a, jnp.ones(a.shape[-1]), alpha=0, bias=1, activation="relu"),
    "with_data": lambda a: a.with_data(jnp.ones_like(a.data)) @ jnp.ones(a.shape[-1]),
    "sddmm": lambda a: jsr.sddmm(a, jnp.ones((a.shape[-2], 2)), jnp.ones((2, a.shape[-1]))).data,
    "todense": lambda a: (2 * a).todense(),
    "sum": lambda a: (a.sum(), a.sum(-2)),
    "grad": lambda a: jax.grad(lambda v, x: (a.with_data(v) @ x).sum(), (0, 1))(
        a.data, jnp.ones((a.shape[-1], 2))
    ),
    "asformat": lambda a: (
        a.asformat(jsr.BSR, blocksize=1, nse=a.nse).with_data(jnp.ones((a.nse, 1, 1))).todense()
    ),
    "A + A": lambda a: (a + a).todense(),
    "spgemm": lambda a: jsr.spgemm(a, a.T, alpha=0.0, nse=64).data,
    "sparse sddmm": lambda a: jsr.sddmm(jsr.CSR.fromdense(np.eye(a.shape[-2])), a, a.T).data,
    "stack": lambda a: jsr.stack([a, a]).sum(0),
    "arrays": lambda a: type(a)(a.arrays, shape=a.shape).sum(),
    "to_bcoo": lambda a: a.to_bcoo().todense(),
    "coords": lambda a: a.coords[0].astype(float),
}


def assert_raises_or_gives_nan(use, a, message):
    try:
        result = jax.block_until_ready(use(a))
    except RUNTIME_ERRORS as error:
        assert message in str(error)
    else:
        assert is_all_nan(result)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "CSR" else pytest.mark.slow) for x in BUILDERS]
)
def test_every_use_after_arithmetic_over_the_leaves(rng, name, use):
    a = invalidate(BUILDERS[name](two_of_four(rng, 8, 12)))
    for run in (USES[use], jax.jit(USES[use])):
        assert_raises_or_gives_nan(run, a, "arithmetic over all its leaves")


@pytest.mark.parametrize("name", [*BUILDERS, "RowSharded"])
@pytest.mark.parametrize(
    "change",
    [invalidate, apply_adamw, lambda a: jax.tree.map(jnp.zeros_like, a)],
    ids=["add", "adamw", "zeros"],
)
@pytest.mark.sampled
def test_check_and_the_host_conversions_name_the_cause(on_cpu, rng, name, change):
    a = change(BUILDERS.get(name, make_sharded)(two_of_four(rng, 8, 12)))
    assert is_all_nan(a @ np.ones(12))
    uses = [a.check, a.to_scipy_sparse, lambda: a.coords, lambda: a.asformat(jsr.CSC, nse=99)]
    for use in [
        *uses,
        lambda: pickle.dumps(a),
        lambda: jsr.shard_rows(a, mesh_of("Auto", x=2), "x"),
    ]:
        with pytest.raises(ValueError, match="arithmetic over all its leaves"):
            use()


def test_no_tag_survives_float32():
    tags = np.int32([make_tag(kind, (m, 7)) for kind in PlanKind for m in range(50)])
    assert (tags.astype(np.float32).astype(np.int32) != tags).all()


def test_a_jacobian_has_no_pattern():
    a = jsr.CSR.fromdense(A)
    assert is_all_nan(jax.jacfwd(lambda s: a * s**2)(3.0) @ X)


def test_selecting_between_valid_matrices_gives_a_valid_one():
    a, b = jsr.CSR.fromdense(A), jsr.CSR.fromdense(A[::-1])
    assert_equal(jax.tree.map(lambda x, y: jnp.where(False, x, y), a, b) @ X, A[::-1] @ X)


def make_kernel_cases(rng):
    """For each kernel's name, a matrix and a function that runs that kernel."""

    def make_product(a, n):
        x = draw(rng, (a.shape[-1], n), a.dtype)
        return a, lambda a: jsr.spmm(a, x, alpha=0.0, bias=1.0)

    def make_sample(a, n):
        x, y = draw(rng, (a.shape[-2], n), a.dtype), draw(rng, (n, a.shape[-1]), a.dtype)
        return a, lambda a: jsr.sddmm(a, x, y).data

    csr, long = with_rows(rng, [3, 0, 40, 7], 30), with_rows(rng, [600] * 40, 700)
    blocks = jsr.BSR.fromdense(draw(rng, (32, 2048), "bfloat16"), blocksize=16)
    pruned = jsr.Sparse24.fromdense(two_of_four(rng, 16, 512).astype(jnp.bfloat16))
    x, valid = draw(rng, (30, 136)), with_rows(rng, [2] * 30, 9)
    tiny = jsr.CSR.fromdense(np.ones((1100, 2, 2), np.float32))
    return {
        "CSR SpMM": [make_product(csr, 1), make_product(csr, 40)],
        "tiny CSR SpMM": [make_product(tiny, 2)],
        "CSR SDDMM": [make_sample(csr, 5), make_sample(csr, 64)],
        "CSR SDDMM by rows": [make_sample(long, 136)],
        "fused CSR gradients": [
            (csr, lambda a: jax.vjp(lambda v, x: a.with_data(v) @ x, a.data, x)[1](x[:4]))
        ],
        "block SpMM": [make_product(blocks, 8)],
        "block SpMM by rows": [make_product(jsr.BSR.fromdense(A, blocksize=2), 3)],
        "block SDDMM": [make_sample(blocks, 8)],
        "2:4 SpMM": [make_product(pruned, 8), make_product(pruned.T, 8)],
        "2:4 SpMV": [make_product(pruned, 1)],
        "SpGEMM": [(csr, lambda a: jsr.sddmm(jsr.CSR.fromdense(np.ones((4, 9))), a, valid).data)],
        "entry SpMM": [make_product(csr.astype(jnp.bfloat16), 8)],
        "CSR repair": [make_product(with_rows(rng, [60] * 64, 64), 8)],
    }


KERNELS = [
    *("CSR SpMM", "tiny CSR SpMM", "CSR SDDMM", "CSR SDDMM by rows", "fused CSR gradients"),
    *("block SpMM", "block SpMM by rows", "block SDDMM", "2:4 SpMM", "2:4 SpMV", "SpGEMM"),
    *("entry SpMM", "CSR repair"),
]
# Only a device with few compute units, as the emulated one, chooses these for so small a product.
NEEDS_SMALL_DEVICE = ("tiny CSR SpMM", "CSR SDDMM by rows")


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_tests_the_status(backend, launched_kernels, rng, kernel):
    routes = {"entry SpMM": Route.TILES, "CSR repair": Route.DENSE}
    for a, use in make_kernel_cases(rng)[kernel]:
        with forced_route(routes.get(kernel, Route.GATHER)):
            assert is_all_nan(jax.jit(use)(invalidate(a)))
    if backend.startswith("wave") or (backend == "gpu" and kernel not in NEEDS_SMALL_DEVICE):
        assert kernel in launched_kernels()


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.sampled
def test_only_the_invalid_item_of_a_batch_is_nan(backend, rng, name):
    w, x = two_of_four(rng, 3, 16, 16), draw(rng, (16, 2), "int8").astype("f4")
    stack = jax.tree.map(lambda leaf: leaf.at[1].mul(2), BUILDERS[name](w))
    assert_equal(stack @ x, w @ x[None] * np.float32([1, np.nan, 1])[:, None, None])


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32"])
@pytest.mark.parametrize("name", ["CSR", "BSR", "Sparse24"])
@pytest.mark.sampled
def test_an_integer_result_raises(backend, rng, name, dtype):
    a = invalidate(BUILDERS[name](abs(two_of_four(rng, 8, 12)).astype(dtype)))
    x = np.ones((12, 2), dtype)
    uses = [
        lambda a: a @ x,
        lambda a: jsr.spmm(a, x, alpha=0),
        lambda a: jsr.sddmm(a, x[:8], x.T).data,
        lambda a: jax.vmap(lambda x: a @ x, 1)(x),
        lambda a: a.todense(),
        lambda a: (a + a).data,
    ]
    for use in uses:
        with pytest.raises(RUNTIME_ERRORS, match="arithmetic over all its leaves"):
            jax.block_until_ready(jax.jit(use)(a))


@pytest.mark.parametrize("format", [*FORMATS, jsr.BSR, jsr.BlockedELL])
def test_overflow_gives_nan_in_the_whole_result(format):
    options = {"blocksize": 1} if hasattr(format, "blocksize") else {}
    a = jax.jit(lambda w: format.fromdense(w, nse=2, check=False, **options))(np.eye(4))
    assert is_all_nan((a @ X, a.with_data(jnp.ones_like(a.data)) @ X, a.todense()))
    with pytest.raises(ValueError, match="nse was too small"):
        a.check()


@pytest.mark.parametrize(
    ("format", "indices", "options", "message"),
    [
        (jsr.COO, ([1, 2, 3], [1, 2, 1]), {}, "out of range"),
        (jsr.COO, ([0, 1, 2], [0, 1, -2]), {}, "out of range"),
        (jsr.COO, ([0, 1, 2], [1, 0, 2]), {"index_base": 1}, "out of range"),
        (jsr.CSR, ([1, 2, 3], [0, 1, 2, 3]), {}, "out of range"),
        (jsr.CSR, ([0, -1, 2], [0, 1, 2, 3]), {}, "out of range"),
        (jsr.CSC, ([0, 1, 2], [0, 2, 1, 3]), {}, "indptr"),
        (jsr.CSR, ([0, 1, 2], [1, 2, 3, 4]), {}, "indptr"),
        (jsr.BSR, ([0, 1, 2], [0, 1, 2, 4]), {}, "indptr"),
        (jsr.BlockedELL, ([[0], [1], [3]],), {}, "out of range"),
    ],
)
def test_traced_and_concrete_indices_mean_the_same(format, indices, options, message):
    data = np.ones({jsr.BSR: (3, 1, 1), jsr.BlockedELL: (3, 1)}.get(format, 3), np.float32)

    def build(*indices):
        return format((data, *indices), shape=(3, 3), **options)

    with pytest.raises(ValueError, match=message):
        build(*indices)
    a = jax.jit(build)(*map(np.array, indices))
    assert is_all_nan(a @ X[:3])
    with pytest.raises(ValueError, match=message):
        a.check()


def test_a_traced_one_based_diagonal_is_invalid():
    """Its last entry is the pair `(M, K)`, which marks padding in a 0-based matrix."""
    index = np.arange(1, 4)
    a = jax.jit(lambda i: jsr.COO((jnp.ones(3), i, i), shape=(3, 3)))(index)
    assert is_all_nan(a @ X[:3])
    with pytest.raises(ValueError, match="index_base=1"):
        jsr.COO((jnp.ones(3), index, index), shape=(3, 3))
    for padding in (0, np.nan):
        for build in (jsr.COO, jax.jit(jsr.COO, static_argnames="shape")):
            a = build((np.float32([1, 1, padding]), index, index), shape=(3, 3))
            assert_equal(a @ X[:3], [0, 1, 1])


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_the_ways_to_mark_padding(transform):
    def build(row, col, **options):
        function = transform(lambda *x: jsr.COO((X, *x), shape=(3, 4), **options).todense())
        return function(np.array(row), np.array(col))

    expected = [[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert_equal(build([0, 2, -1, 3], [0, 3, 1, 4]), expected)
    assert_equal(build([1, 3, -1, 4], [1, 4, 1, 5], index_base=1), expected)
    assert_equal(build([0, 2, -7, 1], [0, 3, 1, 99], mode="drop"), expected)
    assert_equal(build([1, 3, 0, 1], [1, 4, 1, 5], index_base=1, mode="drop"), expected)
    ell = transform(lambda x: jsr.BlockedELL((np.ones((1, 2)), x), shape=(1, 2), index_base=1))
    assert_equal(ell(np.array([[0, 2]])).todense(), [[0, 1]])


@pytest.mark.slow
def test_overflow_in_a_branch_that_is_not_taken_does_not_raise():
    def multiply(w):
        return jax.lax.cond(
            jnp.count_nonzero(w) <= 3, lambda: jsr.CSR.fromdense(w, nse=3) @ X, lambda: w @ X
        )

    w = np.stack([np.eye(4), np.eye(4, k=2)]).astype(np.float32)
    for run in (
        jax.vmap(multiply),
        jax.jit(jax.vmap(multiply)),
        lambda w: jax.lax.map(multiply, w),
    ):
        assert_equal(run(w), w @ X)


def make_overflowing_stack(dtype, kind):
    """The second device's matrix has too many entries for nse=3, and is not 2:4."""
    w = np.stack([np.eye(4, k=2), np.ones((4, 4))]).astype(dtype)
    return (mesh := mesh_of(kind, x=2)), put(w, mesh, "x")


CONVERTERS = {"CSR": lambda w: jsr.CSR.fromdense(w, nse=3), "Sparse24": jsr.Sparse24.fromdense}


def sum_over_devices(mesh, function, **options):
    def total(w):
        return jax.lax.psum(function(w[0]), "x")

    return jax.jit(
        jax.shard_map(total, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P(), **options)
    )


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("name", CONVERTERS)
@pytest.mark.parametrize("mode", ["shard_map", "unchecked", "scan", "Auto", "Explicit"])
@pytest.mark.sampled
def test_overflow_on_one_device_leaves_the_process_alive(on_cpu, mode, name, dtype):
    mesh, w = make_overflowing_stack(dtype, mode if mode in ("Auto", "Explicit") else "Auto")

    def multiply(w):
        return CONVERTERS[name](w) @ X.astype(dtype)

    if mode in ("Auto", "Explicit"):
        run = jax.jit(lambda w: jax.vmap(multiply)(w).sum(0))
    elif mode == "scan":
        run = sum_over_devices(mesh, lambda w: jax.lax.map(jax.jit(multiply), jnp.stack([w, w])))
    else:
        run = sum_over_devices(mesh, multiply, check_vma=mode == "shard_map")
    if dtype == "float32":
        assert is_all_nan(run(w))
    else:
        with pytest.raises(RUNTIME_ERRORS, match="the matrix is invalid"):
            run(w).block_until_ready()


@pytest.mark.parametrize("check_vma", [True, False])
def test_an_integer_product_that_only_some_devices_run_needs_no_collective(on_cpu, check_vma):
    mesh, w = make_overflowing_stack("int32", "Auto")
    x = X.astype("int32")
    sparse = jax.jit(lambda w: jsr.CSR.fromdense(w, nse=3) @ x)

    def multiply(w):
        return jax.lax.cond(jnp.count_nonzero(w) <= 3, sparse, lambda w: w @ x, w)

    assert_equal(sum_over_devices(mesh, multiply, check_vma=check_vma)(w), [5, 5, 4, 4])


def test_an_exported_program_keeps_its_checks():
    export = jax.export.export(
        jax.jit(lambda w: jsr.CSR.fromdense(w, nse=3) @ X), disabled_checks=jsr.export_checks()
    )
    program = jax.export.deserialize(export(A).serialize())
    assert_equal(program.call(A * (A > 0)), [3, 0, 3])
    with pytest.raises(RUNTIME_ERRORS, match="nse was too small"):
        program.call(A).block_until_ready()


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("is_cond_first", [False, True])
def test_one_integer_product_inside_and_outside_a_divergent_cond(on_cpu, check_vma, is_cond_first):
    """JAX lowers an inner jit once for both call sites, so neither may have a collective."""
    mesh, w = make_overflowing_stack("int32", "Auto")
    x = X.astype("int32")

    def run(nse):
        sparse = jax.jit(lambda w: jsr.CSR.fromdense(w, nse=nse) @ x)

        def multiply(w):
            calls = [sparse, lambda w: jax.lax.cond(w.sum() > 3, sparse, lambda w: w @ x, w)]
            return sum(call(w) for call in calls[:: -1 if is_cond_first else 1])

        return np.asarray(sum_over_devices(mesh, multiply, check_vma=check_vma)(w))

    assert_equal(run(16), [10, 10, 8, 8])
    with pytest.warns(RuntimeWarning, match="capacity overflowed.*would deadlock"):
        run(3)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("use", ["arrays", "to_bcoo", "coords", "data"])
def test_reading_an_overflowed_matrix_under_vmap(use, dtype):
    def read(w):
        a = jsr.CSR.fromdense(w, nse=2)
        return a.to_bcoo().data if use == "to_bcoo" else getattr(a, use)

    assert_raises_or_gives_nan(jax.vmap(read), jnp.eye(4, dtype=dtype)[None], "overflowed")


@pytest.mark.parametrize("change", [jnp.abs, jnp.negative, lambda x: jnp.maximum(x, 0)])
def test_a_map_that_would_turn_padding_into_entries(change):
    a = jax.tree.map(change, jsr.COO.fromdense(np.eye(3), nse=5))
    assert_raises_or_gives_nan(lambda a: a.todense(), a, "arithmetic over all its leaves")


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_repeated_pairs_are_padding_even_if_node_zero_has_no_edge(transform):
    multiply = transform(lambda row, col: jsr.COO((X, row, col), shape=(4, 4)) @ X)
    assert_equal(multiply(np.array([1, 2, 4, 4]), np.array([2, 1, 4, 4])), [0, 1, 1, 0])


def test_traced_coords_of_an_invalid_row_sharded_matrix_raise(on_cpu, rng):
    s, get_coords = make_sharded(two_of_four(rng, 8, 12)), jax.jit(lambda a: a.coords)
    jax.tree.map(assert_equal, get_coords(s), s.coords)
    with pytest.raises(RUNTIME_ERRORS, match="arithmetic over all its leaves"):
        jax.block_until_ready(get_coords(invalidate(s)))
