"""Ordinary matrices with sharded operands: what is exchanged, and that one device agrees."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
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
from native import ROOT
from support import A, B, V, Y, assert_equal, kernel_calls

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base import native

pytestmark = pytest.mark.usefixtures("on_cpu")
TYPES = ["Auto", "Explicit"]
MODES = [*TYPES, "shard_map"]


def product(a, v, b):
    return a.with_data(v) @ b


def with_gradients(function):
    def both(a, *args):
        y, back = jax.vjp(functools.partial(function, a), *args)
        return y, back(y)

    return both


def spread(mode, sizes, function, args, specs, out):
    """A mesh, the function as this mode runs it, and its arguments on the mesh."""
    mesh = mesh_of("Explicit" if mode == "shard_map" else mode, **sizes)
    if mode == "shard_map":
        function = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=out, check_vma=True)
    return mesh, function, [put(x, mesh, *spec) for x, spec in zip(args, specs, strict=True)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("lowering", [None, "reference"])
def test_the_small_example(mode, lowering):
    with native.override(lowering):
        args, columns = (jsr.CSR.fromdense(A), V, B), P(None, "x")
        _, function, args = spread(mode, {"x": 2}, product, args, (P(), P(), columns), columns)
        y, (to_v, to_b) = jax.jit(with_gradients(function))(*args)
    assert_equal(y, Y)
    assert_equal(to_v, [27, 95, 22, 46])
    assert_equal(to_b, A.T @ Y)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("format", BUILDERS)
@pytest.mark.parametrize("over", ["columns", "batch", "stack"])
@pytest.mark.sampled
def test_only_the_gradient_to_shared_values_communicates(rng, mode, format, over):
    a = BUILDERS[format](two_of_four(rng, *[8] * (over == "stack"), 12, 16))
    b = whole_numbers(rng, *((16, 24) if over == "columns" else (8, 16, 3)))
    dense = P(None, "x") if over == "columns" else P("x")
    sparse = P("x") if over == "stack" else P()
    specs = (sparse, sparse, dense)
    mesh, function, args = spread(mode, {"x": 8}, product, (a, a.data, b), specs, dense)

    y, exchanged = run(function, *args)
    assert exchanged == []
    assert is_split(y, mesh, *dense)
    results, exchanged = run(with_gradients(function), *args)
    assert exchanged == ([] if over == "stack" else ["all-reduce"])
    assert is_split(results[1][0], mesh, *sparse)
    assert is_split(results[1][1], mesh, *dense)
    assert_same((y, results), (np.asarray(a.todense()) @ b, with_gradients(product)(a, a.data, b)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("sizes", "n"), [({"x": 4, "y": 2}, 2), ({"y": 3, "x": 2}, 48)], ids=str)
def test_batch_and_columns_at_once_take_one_reduction(rng, mode, sizes, n):
    """With few columns, each device folds its batch into them."""
    a, b, split = (
        jsr.CSR.fromdense(two_of_four(rng, 12, 16)),
        whole_numbers(rng, 8, 16, n),
        P("x", None, "y"),
    )
    _, function, args = spread(mode, sizes, product, (a, a.data, b), (P(), P(), split), split)
    results, exchanged = run(with_gradients(function), *args)
    assert exchanged == ["all-reduce"]
    assert_same(results, with_gradients(product)(a, a.data, b))


@pytest.mark.parametrize("mode", MODES)
def test_a_sparse_layer_with_an_epilogue(rng, mode):
    def layer(w, v, x, bias, c):
        return jsr.spmm(x, w.with_data(v), c, beta=2.0, bias=bias, activation="relu")

    w = jsr.BSR.fromdense(two_of_four(rng, 12, 16), blocksize=4)
    whole = (w, w.data, *(whole_numbers(rng, *shape) for shape in ((8, 12), (16,), (8, 16))))
    specs = (P(), P(), P("x"), P(), P("x"))
    _, function, args = spread(mode, {"x": 8}, layer, whole, specs, P("x"))
    assert run(function, *args)[1] == []
    results, exchanged = run(with_gradients(function), *args)
    assert set(exchanged) == {"all-reduce"}
    assert_same(results, with_gradients(layer)(*whole))


@pytest.mark.parametrize("mode", MODES)
def test_vmap_and_second_derivatives(rng, mode):
    def attention(a, q, k):
        return jax.vmap(lambda q, k: jsr.sddmm(a, q, k.T) @ k)(q, k)

    def curvature(function, a, q, k):
        slope = jax.grad(lambda k: function(a, q, k).sum())
        return jax.jvp(slope, (k,), (k,))

    whole = (jsr.COO.fromdense(two_of_four(rng, 8, 8)), *whole_numbers(rng, 2, 8, 8, 3))
    mesh, function, args = spread(mode, {"x": 8}, attention, whole, (P(), P("x"), P("x")), P("x"))
    with jax.set_mesh(mesh):
        results, exchanged = run(functools.partial(curvature, function), *args)
    assert exchanged == []
    assert_same(results, curvature(attention, *whole))


@pytest.mark.parametrize("kind", TYPES)
def test_sums_over_devices_are_rounded_once(kind):
    mesh, a = mesh_of(kind, x=2), jsr.CSR.fromdense(np.ones((1, 1)))
    x = put(np.array([[256, 1, -256, 0]], jnp.bfloat16), mesh, None, "x")
    y = put(np.ones((4, 1), jnp.bfloat16), mesh, "x")
    assert_equal(jsr.sddmm(a, x, y).data, [1])


@pytest.mark.parametrize("kind", [*TYPES, ("Auto", "Explicit", "Auto")], ids=str)
@pytest.mark.slow
def test_any_layout_is_right(rng, kind):
    """Rows, entries, plans and terms are split at random, and often in conflict."""

    def function(a, v, b, c):
        return jsr.spmm(a.with_data(v), b, c)

    def scattered(x):
        places = rng.integers(0, x.ndim + 1, 3)
        axes = [tuple(np.compress(places == i, mesh.axis_names).tolist()) for i in range(x.ndim)]
        fit = [
            each if size % 2 ** len(each) == 0 else ()
            for each, size in zip(axes, x.shape, strict=True)
        ]
        return put(x, mesh, *(each[:: rng.choice([1, -1])] or None for each in fit))

    mesh, a = mesh_of(kind, x=2, y=2, z=2), jsr.CSR.fromdense(two_of_four(rng, 8, 16), nse=64)
    whole = (a, *(whole_numbers(rng, *shape) for shape in ((4, 1, 64), (4, 16, 8), (4, 1, 8, 8))))
    expected = with_gradients(function)(*whole)
    for _ in range(6):
        args = jax.tree.map(scattered, whole)
        with jax.set_mesh(mesh):
            assert_same(jax.jit(with_gradients(function))(*args), expected)


@pytest.mark.parametrize("kind", TYPES)
def test_empty_operands(rng, kind):
    mesh, b = mesh_of(kind, x=4), whole_numbers(rng, 4, 8)
    nothing = jsr.CSR.fromdense(np.zeros((4, 4)))
    y, exchanged = run(lambda b: jsr.spmm(nothing, b, b), put(b, mesh, None, "x"))
    assert (exchanged, is_split(y, mesh, None, "x")) == ([], True)
    assert_same(y, b)
    for a in (jsr.CSR.fromdense(b), jsr.shard_rows(jsr.CSR.fromdense(b), mesh, "x")):
        y, (to_v, _) = jax.jit(with_gradients(product))(a, a.data, put(np.ones((2, 8, 0)), mesh))
        assert y.shape == (2, 4, 0)
        assert_equal(to_v, np.zeros(a.nse))


def test_an_uneven_split_of_the_columns_is_not_summed_with_its_padding(rng):
    mesh, a = mesh_of("Auto", x=4), jsr.CSR.fromdense(two_of_four(rng, 8, 8))

    def sampled(x):
        x = jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, P(None, "x"))) + 1
        return jsr.sddmm(a, x, x.T).data

    x = whole_numbers(rng, 8, 7)
    assert_same(jax.jit(sampled)(x), jsr.sddmm(a, x + 1, x.T + 1).data)


@pytest.mark.parametrize("format", [jsr.CSR, jsr.COO, jsr.BSR])
def test_building_inside_shard_map(rng, format):
    def function(dense, b):
        options = {"blocksize": 4} if format is jsr.BSR else {}
        return format.fromdense(dense, nse=64, check=False, **options) @ b

    dense, b = two_of_four(rng, 4, 8, 8), whole_numbers(rng, 8, 3)
    _, function, args = spread("shard_map", {"x": 4}, function, (dense, b), (P("x"), P()), P("x"))
    y, exchanged = run(function, *args)
    assert exchanged == []
    assert_same(y, dense @ b)


@pytest.mark.parametrize("other", TYPES)
def test_shard_map_over_some_of_the_axes(rng, other):
    mesh = mesh_of(("Explicit", other), x=4, y=2)
    a, b = jsr.CSR.fromdense(two_of_four(rng, 12, 16)), whole_numbers(rng, 4, 16, 6)
    function = jax.shard_map(
        product, mesh=mesh, in_specs=(P(), P(), P("x")), out_specs=P("x"), axis_names={"x"}
    )
    args = put(a, mesh), put(a.data, mesh), put(b, mesh, "x", None, "y")
    with jax.set_mesh(mesh):
        results, exchanged = run(with_gradients(function), *args)
    assert ("all-gather" in exchanged) == (other == "Auto")
    assert_same(results, with_gradients(product)(a, a.data, b))


def test_explicit_beside_automatic_axes(rng):
    mesh = mesh_of(("Explicit", "Auto"), x=4, y=2)
    a, b = jsr.CSR.fromdense(two_of_four(rng, 12, 16)), whole_numbers(rng, 4, 16, 6)
    results, exchanged = run(with_gradients(product), a, a.data, put(b, mesh, "x", None, "y"))
    assert exchanged == ["all-reduce"]
    assert_same(results, with_gradients(product)(a, a.data, b))


@pytest.mark.parametrize("kind", TYPES)
def test_eagerly_and_in_a_loop(rng, kind):
    mesh, a = mesh_of(kind, x=8), jsr.CSR.fromdense(two_of_four(rng, 8, 8))
    b = whole_numbers(rng, 8, 8)
    split = put(b, mesh, None, "x")
    assert is_split(a @ split, mesh, None, "x")
    with jax.set_mesh(mesh):
        results = with_gradients(product)(a, a.data, split)
    assert_same(results, with_gradients(product)(a, a.data, b))
    y, exchanged = run(lambda b: jax.lax.fori_loop(0, 3, lambda _, b: a @ b, b), split)
    assert exchanged == []
    assert_same(y, a @ (a @ (a @ b)))


def test_automatic_axes_that_no_argument_carries(rng):
    mesh, a = mesh_of("Auto", x=8), jsr.CSR.fromdense(two_of_four(rng, 8, 8))
    b, columns = whole_numbers(rng, 8, 8), jax.NamedSharding(mesh, P(None, "x"))
    compiled = jax.jit(lambda b: a @ b, in_shardings=columns).lower(b).compile()
    assert collectives(compiled) == []
    assert_same(compiled(b), a @ b)


def test_two_meshes_in_one_program(rng):
    a, b = jsr.CSR.fromdense(two_of_four(rng, 8, 8)), whole_numbers(rng, 8, 8)
    first = put(b, mesh_of("Auto", x=8), None, "x")
    second = put(b, mesh_of("Auto", y=2, z=4), None, "z")
    results, exchanged = run(lambda b, c: (a @ b, a @ c), first, second)
    assert exchanged == []
    assert_same(results, [a @ b] * 2)


def test_settings_hold_when_xla_calls_back_later():
    mesh = mesh_of("Auto", x=2)
    with jax.enable_x64(True), native.override("reference"):
        args = jsr.CSR.fromdense(A.astype("f8")), put(B + np.float64(2**-40), mesh, None, "x")
        lowered = jax.jit(lambda a, b: a @ b).lower(*args)
    compiled = lowered.compile()
    assert "jsr_entries" not in compiled.as_text()
    with jax.enable_x64(True):
        assert_equal(compiled(*args), A @ (B + np.float64(2**-40)))


def test_the_persistent_cache_can_tell_automatic_programs_apart():
    """Its key is the program's text, from which a flag removes the callback's address."""

    def text(activation):
        layer = jax.jit(lambda a, b: jsr.spmm(a, b, activation=activation))
        lowered = layer.lower(jsr.CSR.fromdense(A), put(B, mesh_of("Auto", x=2), None, "x"))
        without, count = re.subn(r'backend_config = "\d+"', "", lowered.as_text())
        assert count == 1
        return without

    assert text("relu") == text("relu") != text("abs")


def test_one_device_has_no_callback_and_no_sharding():
    text = jax.jit(with_gradients(product)).lower(jsr.CSR.fromdense(A), V, B).as_text()
    assert not re.search("sdy|Partitioning", text)


@pytest.mark.parametrize("mode", [*MODES, "one device"])
def test_export(rng, mode):
    """From an abstract mesh, as on a machine without the devices. Automatic axes then gather."""
    a, b = jsr.CSR.fromdense(two_of_four(rng, 12, 16)), whole_numbers(rng, 16, 8)
    function, args, types = product, (a, a.data, b), (a, a.data, b)
    if mode != "one device":
        specs = (P(), P(), P(None, "x"))
        mesh, function, args = spread(mode, {"x": 8}, product, args, specs, specs[2])

        def abstract(x):
            sharding = jax.NamedSharding(mesh.abstract_mesh, x.sharding.spec)
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)

        types = jax.tree.map(abstract, args)
    step = jax.jit(with_gradients(function))
    text = jax.jit(with_gradients(product)).lower(a, a.data, b).as_text()
    targets = set(re.findall(r"custom_call @(\w+)", text))
    checks = list(map(jax.export.DisabledSafetyCheck.custom_call, targets))
    exported = jax.export.export(step, platforms=("cpu", "rocm"), disabled_checks=checks)(*types)
    assert set(kernel_calls(exported.mlir_module())) == {"spmm", "sddmm"}
    results, exchanged = run(exported.call, *args)
    assert_same(results, with_gradients(product)(a, a.data, b))
    if mode != "Auto":
        assert exchanged == ([] if mode == "one device" else ["all-reduce"])


def test_an_unreduced_operand_is_summed_or_refused():
    mesh, a = mesh_of("Explicit", x=2), jsr.CSR.fromdense(A)
    with jax.set_mesh(mesh):
        left, right = put(np.eye(4, dtype="f4"), mesh, None, "x"), put(B, mesh, "x")
        b = jnp.dot(left, right, out_sharding=P(unreduced={"x"}))
        assert_equal(jsr.spmm(a, b, bias=1.0), Y + 1)
        mapped = jax.shard_map(lambda b: jsr.spmm(a, b, bias=1.0), out_specs=P())
        with pytest.raises(TypeError, match="unreduced"):
            mapped(b)


def test_two_files_import_private_parts_of_jax():
    files = itertools.chain.from_iterable(
        (ROOT / d).rglob("*.py") for d in ("jax_sparse_rocm", "examples")
    )
    private = [
        path.relative_to(ROOT).as_posix()
        for path in files
        if re.search(r"jax\._src|import jaxlib|from jaxlib", path.read_text())
    ]
    assert sorted(private) == [
        f"jax_sparse_rocm/_primitives/{x}.py" for x in ("devices", "partitioner")
    ]
