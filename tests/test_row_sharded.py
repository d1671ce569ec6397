"""Matrices split by rows, against SciPy and one device."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax import P
from meshes import (
    BUILDERS,
    assert_same,
    collectives,
    is_split,
    mesh_of,
    put,
    run,
    two_of_four,
    whole_numbers,
)
from patterns import assert_everything, band, everything, hubs, matrix, scattered
from support import assert_equal, assert_product, draw, skewed

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base import native

pytestmark = pytest.mark.usefixtures("on_cpu")
TYPES = ["Auto", "Explicit"]


# With the collectives of a product on eight devices.
PATTERNS = {
    "diagonal": (lambda rng: band(rng, reach=0), set()),
    "band": (band, {"collective-permute"}),
    "scattered": (lambda rng: scattered(rng, 900), {"all-to-all"}),
    "both": (
        lambda rng: band(rng, reach=30) + scattered(rng),
        {"all-to-all", "collective-permute"},
    ),
    "dense": (lambda rng: scattered(rng, 4000, (24, 40)), {"all-gather"}),
    "hubs": (hubs, None),
}


def product(s, x):
    return s @ x


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.sampled
def test_products_and_gradients_stay_split(rng, kind, pattern):
    (build, expected), mesh = PATTERNS[pattern], mesh_of(kind, x=8)
    m = build(rng)
    s = jsr.shard_rows(m, mesh, "x")
    x, y = (put(whole_numbers(rng, size, 3), mesh, "x") for size in m.shape[::-1])
    results = jax.jit(everything)(s, x, y)
    assert_everything(results, m, np.asarray(x), np.asarray(y))
    assert all(is_split(leaf, mesh, "x") for leaf in jax.tree.leaves((s, results)) if leaf.size > 1)
    if expected is not None:
        assert set(run(product, s, x)[1]) == expected


@pytest.mark.parametrize("lowering", [None, "reference"])
def test_fractions_are_within_the_bound(rng, lowering):
    with native.override(lowering):
        a, x = skewed(rng, (38, 30)), draw(rng, (30, 5))
        s = jsr.shard_rows(a, mesh_of("Auto", x=2), "x")
        assert_product(s @ x, a, x)
        y = draw(rng, (38, 5))
        assert_product(s.T @ y, a.T, y)


@pytest.mark.parametrize("kind", TYPES)
def test_a_stencil_moves_its_halo_and_no_more(rng, kind):
    mesh = mesh_of(kind, x=8)
    s, x = jsr.shard_rows(band(rng), mesh, "x"), put(whole_numbers(rng, 512, 5), mesh, "x")
    to_values = jax.grad(lambda v, s, x: ((s.with_data(v) @ x) * x).sum())
    for function in (lambda _, s, x: s @ x, lambda _, s, x: s.T @ x, to_values):
        moved = collectives(jax.jit(function).lower(s.data, s, x).compile())
        assert [(each.kind, each.size) for each in moved] == [("collective-permute", 3 * 5 * 4)] * 2


def test_a_skewed_matrix_is_spread_evenly(rng):
    m = hubs(rng)
    s = jsr.shard_rows(m, mesh_of("Auto", x=8), "x")
    assert_equal(s.counts, [m.nnz // 8] * 8)
    assert s.nse == m.nnz


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled
def test_any_shape_on_any_number_of_devices(seed):
    rng = np.random.default_rng(seed)
    shape = [(1, 1), (3, 50), (61, 2)][seed] if seed < 3 else tuple(rng.integers(1, 200, 2))
    count = 0 if seed == 3 else rng.integers(1, 400)
    row, col = ((rng.random(count) ** rng.integers(1, 9) * size).astype(int) for size in shape)
    m, mesh = (
        matrix(rng, row, col, shape),
        mesh_of(TYPES[seed % 2], x=[8, 5, 7, 3, 1, 8, 6, 2][seed]),
    )
    s = jsr.shard_rows(m, mesh, "x", transpose_plan=seed % 3 > 0)
    x, y = (whole_numbers(rng, size, 2) for size in shape[::-1])
    assert s.shape == shape
    assert_everything(jax.jit(everything)(s, x, y), m, x, y)


@pytest.mark.parametrize("kind", TYPES)
def test_padding_the_shape_keeps_uneven_rows_split(rng, kind):
    mesh, m = mesh_of(kind, x=8), band(rng, 203)
    s, x = jsr.shard_rows(m, mesh, "x", pad=True), whole_numbers(rng, 208, 2)
    x[203:] = np.nan
    y, exchanged = run(product, s, put(x, mesh, "x"))
    assert exchanged == ["collective-permute"] * 2
    assert is_split(y, mesh, "x")
    assert_same(y, np.pad(m @ x[:203], ((0, 5), (0, 0))))


@pytest.mark.parametrize("format", BUILDERS)
def test_from_every_format_and_back(rng, format):
    dense = two_of_four(rng, 12, 16)
    s = jsr.shard_rows(BUILDERS[format](dense), mesh_of("Explicit", x=4), "x")
    assert_equal(s.to_scipy_sparse().toarray(), dense)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.slow
def test_it_is_a_matrix_like_the_others(rng, kind):
    mesh, m = mesh_of(kind, x=4), hubs(rng, 32)
    s, a = jsr.shard_rows(m, mesh, "x"), jsr.COO.from_scipy_sparse(m)
    x, stack = whole_numbers(rng, 32, 3), whole_numbers(rng, 2, 32, 3)

    def uses(a, x, stack):
        def layer(x):
            return jsr.spmm(a, x, x, alpha=2.0, bias=x[0], activation="relu")

        def heads(scales):
            return (a.with_data(scales[:, None] * a.data[None]) @ x * stack).sum()

        return (
            (
                a @ x[:, 0],
                x.T @ a,
                a @ stack,
                jax.vmap(lambda x: a.T @ x, 2)(stack.T.swapaxes(0, 1)),
            ),
            (layer(x), jax.grad(lambda x: layer(x).sum())(x), jsr.sddmm(a, x, x.T) @ x),
            jax.grad(heads)(jnp.array([1.0, 2.0])),
            jax.grad(lambda t: ((a * t) @ stack).sum())(2.0),
            jax.vmap(lambda t: -a * t)(jnp.arange(2.0)) @ x,
            (a.sum(0), a.sum(), a.H.todense()),
            ((a - a.T).todense(), jsr.spgemm(a, a, nse=32**2).todense()),
        )

    assert_same(jax.jit(uses)(s, x, stack), jax.jit(uses)(a, x, stack))
    assert_same(s.T.asformat(jsr.BSR, blocksize=2).todense(), a.T.todense())
    assert_same(s.to_bcoo().todense(), a.todense())
    assert repr(s) == f"RowSharded(float32[32, 32], nse={m.nnz})"
    assert (s.mesh, s.axis) == (mesh, "x")
    s.check()


@pytest.mark.parametrize("kind", TYPES)
def test_eagerly_closed_over_and_with_new_values(rng, kind):
    mesh, m = mesh_of(kind, x=4), band(rng, 16)
    s, x = jsr.shard_rows(m, mesh, "x"), whole_numbers(rng, 16, 2)
    assert_same(jax.jit(lambda x: s @ x)(x), m @ x)
    doubled = s.with_data(2 * np.asarray(s.data))
    assert is_split(doubled.data, mesh, "x")
    assert_same(doubled @ x, 2 * m @ x)
    with jax.set_mesh(mesh):
        again = jsr.shard_rows(doubled, mesh, "x")
        gradient = jax.grad(lambda s: (s @ x).sum(), allow_int=True)(again)
    assert_same(gradient.data, jsr.sddmm(s, np.ones_like(x), x.T).data)


def test_what_is_not_stored_takes_no_part(rng):
    m, x = hubs(rng, 64).T + scattered(rng, 40, (64, 64)), whole_numbers(rng, 64, 2)
    s = jsr.shard_rows(m.T, mesh_of("Auto", x=8), "x").T
    s = s.with_data(jnp.where(s.coords[0] < 64, s.data, jnp.nan))
    assert np.isnan(s.data).any()
    x[[8, 63]] = np.inf
    assert_same((s @ x, s.T @ x), (m @ x, m.T @ x))


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "complex64"])
def test_sums_over_devices_are_rounded_once(dtype):
    column = np.array([[100], [100], [57], [0], [-100], [-100], [-56], [0]])
    a = jsr.CSR.fromdense(column).astype(dtype)
    s = jsr.shard_rows(a, mesh_of("Auto", x=2), "x")
    y = jsr.spmm(s.T, jnp.ones(8, dtype), preferred_element_type=dtype)
    assert_same(y, np.ones(1, jnp.dtype(dtype)))


@pytest.mark.parametrize("kind", [*TYPES, "shard_map"])
def test_columns_on_a_second_axis(rng, kind):
    mesh, m = mesh_of("Auto" if kind == "Auto" else "Explicit", y=2, x=4), band(rng, 64)
    s, x = jsr.shard_rows(m, mesh, "x"), whole_numbers(rng, 64, 6)
    function = product
    if kind == "shard_map":
        columns = P(None, "y")
        function = jax.shard_map(
            function, mesh=mesh, in_specs=(P(), columns), out_specs=columns, axis_names={"y"}
        )

    def step(s, x):
        y, back = jax.vjp(lambda v: function(s.with_data(v), x), s.data)
        return y, back(y)

    results, exchanged = run(step, s, put(x, mesh, "x", "y"))
    assert_same(results, (m @ x, [jsr.sddmm(s, put(m @ x, mesh), put(x.T, mesh)).data]))
    if kind in ("Explicit", "shard_map"):
        assert set(exchanged) == {"all-reduce", "collective-permute"}
        assert is_split(results[0], mesh, "x", "y")


@pytest.mark.parametrize("kind", TYPES)
def test_export(rng, kind):
    mesh, m = mesh_of(kind, x=4), hubs(rng, 32)
    s, x = jsr.shard_rows(m, mesh, "x"), put(whole_numbers(rng, 32, 2), mesh, "x")
    checks = jsr.export_checks()
    function = jax.jit(product)
    exported = jax.export.export(function, platforms=("cpu", "rocm"), disabled_checks=checks)(s, x)
    assert_same(exported.call(s, x), m @ np.asarray(x))


def test_padding_is_left_out():
    m = sp.coo_array(np.float32([[1, 2], [3, 4]]))
    m.row[0] = m.col[3] = -1
    for a in (m, jsr.COO.from_scipy_sparse(m)):
        s = jsr.shard_rows(a, mesh_of("Auto", x=2), "x", shape=(2, 2))
        assert_equal(s.counts, [1, 1])
        assert_equal(s.todense(), [[0, 2], [3, 0]])


def test_bad_input(rng):
    mesh, m = mesh_of("Explicit", x=2), band(rng, 8)
    a, s = jsr.CSR.from_scipy_sparse(m), jsr.shard_rows(m, mesh, "x")
    damaged = m.copy()
    damaged.col[0] = 8
    specs = jax.tree.map(lambda leaf: leaf.sharding.spec, s)
    mapped = jax.shard_map(product, mesh=mesh, in_specs=(specs, P("x")), out_specs=P("x"))
    for error, message, function in (
        (TypeError, "or SciPy's, not ndarray", lambda: jsr.shard_rows(m.toarray(), mesh, "x")),
        (TypeError, "not AbstractMesh", lambda: jsr.shard_rows(a, mesh.abstract_mesh, "x")),
        (ValueError, r"axes \('x',\), not 'y'", lambda: jsr.shard_rows(a, mesh, "y")),
        (ValueError, "not a stack", lambda: jsr.shard_rows(jsr.stack([a, a]), mesh, "x")),
        (ValueError, r"col\[0\] = 8", lambda: jsr.shard_rows(damaged, mesh, "x")),
        (ValueError, "nothing to split", lambda: jsr.shard_rows(sp.csr_array((0, 3)), mesh, "x")),
        (ValueError, r"shape \(9, 8\), not", lambda: jsr.shard_rows(a, mesh, "x", shape=(9, 8))),
        (TypeError, "outside jit", lambda: jax.jit(lambda a: jsr.shard_rows(a, mesh, "x"))(a)),
        (TypeError, "comes from jsr.shard_rows", lambda: jsr.RowSharded.fromdense(np.eye(2))),
        (TypeError, "no stored form", lambda: pickle.dumps(s)),
        (ValueError, "must end in", lambda: s.with_data(np.ones(3))),
        (ValueError, "contracted lengths", lambda: s @ np.ones((7, 2))),
        (TypeError, "outside the shard_map", lambda: mapped(s, put(np.ones(8), mesh, "x"))),
    ):
        with pytest.raises(error, match=message):
            function()
