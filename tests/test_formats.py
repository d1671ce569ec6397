"""Building, reading and deriving matrices, concrete and traced."""

import contextlib
import copy
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from support import FORMATS, A, B, V, Y, assert_equal, assert_trees_close, draw, oracle, skewed

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base.indices import HOLE

pytestmark = pytest.mark.parametrize("format", FORMATS)


@contextlib.contextmanager
def compiling_nothing():
    events = []

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "backend_compile" in event]


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "uint64"])
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.sampled
def test_index_types_and_bases(format, x64, base, dtype, traced):
    data, *indices = format.fromdense(A).arrays
    indices = [np.asarray(x).astype(dtype) + base for x in indices]

    def build(*indices):
        return format((data, *indices), shape=np.array([3, 4]), index_base=base)

    a = (jax.jit(build) if traced else build)(*indices)
    assert all(x.dtype == "int32" for x in a.arrays[1:])
    assert_equal(a @ B, Y)
    a.check()


def test_padding(format, backend):
    a = {
        jsr.CSR: lambda: format((np.r_[V, np.nan], [0, 2, 1, 3, 99], [0, 2, 2, 4]), shape=(3, 4)),
        jsr.CSC: lambda: format(([2, 3, 1, -1, np.nan], [0, 2, 0, 2, 99], range(5)), shape=(3, 4)),
        jsr.COO: lambda: format(
            (np.r_[V, np.nan], [1, 1, 3, 3, -1], [1, 3, 2, 4, 2]), shape=(3, 4), index_base=1
        ),
    }[format]()
    assert_equal(a @ B, Y)
    assert_equal(B.T @ a.T, Y.T)
    assert_equal(a.todense(), A)
    assert_equal(a.sum(0), A.sum(0))
    assert (a.nse, a.coords[0][-1], a.coords[1][-1]) == (5, 3, 4)


def test_a_traced_build_equals_a_concrete_one(format, backend, rng):
    a = skewed(rng, (300, 70), format=format)
    traced = jax.jit(lambda arrays: format(arrays, shape=a.shape))(a.arrays)
    assert jax.tree.structure(traced) == jax.tree.structure(a)
    assert jax.tree.all(jax.tree.map(np.array_equal, traced, a))


@pytest.mark.sampled
def test_fromdense_under_jit(format, backend):
    def product(x, nse, check=True):
        return format.fromdense(x, nse, check=check) @ B

    run = jax.jit(product, static_argnums=(1, 2))
    assert_equal(run(A, 6), Y)
    assert_equal(run(A, 4, False), Y)
    assert_equal(jax.vmap(lambda x: product(x, 4))(jnp.stack([A, 0 * A])), [Y, 0 * Y])
    with pytest.raises(ValueError, match="nse"):
        run(A, None)
    with pytest.raises(ValueError, match="nse=3 is too small: the matrix has 4"):
        product(A, 3)
    assert jnp.isnan(run(A, 3, False)[0]).all()
    assert "callback" not in run.lower(A, 3, False).as_text()


def test_overflow_under_jit_raises(format):
    for build in (
        lambda x: format.fromdense(x, 3),
        lambda x: jsr.COO.fromdense(x, 9).asformat(format, nse=3),
    ):
        with pytest.raises(Exception, match="nse=3 is too small: the matrix has 4"):
            jax.block_until_ready(jax.jit(build)(A))


@pytest.mark.parametrize("nse", [0, 3])
@pytest.mark.sampled
def test_overflow_raises_even_if_only_the_pattern_is_used(format, nse):
    def sampled(x):
        return jsr.sddmm(format.fromdense(x, nse), Y, B.T).todense()

    with pytest.raises(Exception, match=f"nse={nse} is too small"):
        jax.block_until_ready(jax.jit(sampled)(A))
    assert_equal(jax.jit(jax.vmap(sampled))(jnp.stack([0 * A, A])), [0 * A, np.nan * A])


def test_unchecked_overflow_reaches_the_gradient(format):
    gradient = jax.jit(jax.grad(lambda x: (format.fromdense(x, 3, check=False) @ B).sum()))(A)
    assert jnp.isnan(gradient).any()


def test_a_stack_of_one_stays_a_stack(format):
    stack = jsr.stack([jsr.CSR.fromdense(A)]).asformat(format, nse=5)
    assert_equal(jax.vmap(lambda a: a @ B)(stack), [Y])


def test_its_arrays_always_rebuild_a_matrix(format):
    data, first, second = format.fromdense(A).arrays
    a = jax.jit(lambda first: format((data, first, second), shape=(3, 4)))(
        first.at[1].set(-1 if format is jsr.COO else HOLE)
    )
    a.check()
    a.T.check()
    assert_equal(format(a.arrays, shape=a.shape).todense(), a.todense())
    assert jax.tree.structure(a.T) == jax.tree.structure(type(a.T)(a.T.arrays, shape=(4, 3)))
    assert (a.coords[0][1], a.coords[1][1]) == (3, 4)


def test_fromdense_is_differentiable(format):
    for nse, wrap in ((None, lambda f: f), (6, jax.jit)):
        gradient = wrap(jax.grad(lambda x, nse=nse: (format.fromdense(x, nse) @ B).sum()))(A)
        assert_equal(gradient, (A != 0) * B.sum(1))


def test_built_in_scan_and_carried_through_loops(format, backend, rng):
    graphs = jsr.stack([skewed(rng, (6, 6), format=format) for _ in range(3)])
    x = draw(rng, (6, 2))

    def step(carry, arrays):
        previous, x = carry
        return (format(arrays, shape=(6, 6)), previous @ x), None

    first = jax.tree.map(lambda leaf: leaf[0], graphs)
    (last, y), _ = jax.lax.scan(step, (first, x), graphs.arrays)
    a, b, c = np.asarray(graphs.todense())
    assert_trees_close(last @ y, c @ b @ a @ a @ x)


def test_a_new_graph_compiles_nothing(format, rng):
    product, b = jax.jit(lambda a, b: a @ b), jnp.ones((50, 3))
    matrices = [sp.random_array((40, 50), density=d, rng=rng, dtype="f4") for d in (0.1, 0.15)]
    product(format.from_scipy_sparse(matrices[0]).asformat(format, nse=400), b)
    with compiling_nothing():
        a = format.from_scipy_sparse(matrices[1]).asformat(format, nse=400)
        y = product(a, b)
    assert_trees_close(y, matrices[1] @ np.asarray(b))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int8", "bool"])
@pytest.mark.sampled
def test_todense_on_the_host_equals_the_programs(format, on_cpu, rng, dtype):
    one, other = (skewed(rng, (9, 7), dtype, format) for _ in range(2))
    if dtype in ("int8", "bool"):  # The sums of duplicates might not fit.
        one, other = (
            format.fromdense(x.astype("f4").todense().astype(dtype)) for x in (one, other)
        )
    padded = one.asformat(format, nse=one.nse + 4)
    values = draw(rng, (3, padded.nse), dtype)
    values[:, -4:] = 1 if dtype in ("int8", "bool") else np.nan
    for a in (one, one.T, padded.with_data(values), jsr.stack([one, other])):
        with compiling_nothing():
            dense = a.todense()
        assert dense.dtype == dtype
        assert_equal(dense, jax.jit(lambda a: a.todense())(a))


def test_todense_stays_on_its_device_and_out_of_a_programs_constants(format, on_cpu):
    device, a = jax.devices("cpu")[1], format.fromdense(np.eye(300))
    assert jax.device_put(a, device).todense().devices() == {device}
    assert not a.todense().committed
    assert all(x.size < 300**2 for x in jax.make_jaxpr(a.todense)().consts)


def test_a_new_graph_becomes_blocks_without_compiling(format, rng):
    a = skewed(rng, (23, 31), format=format)
    with compiling_nothing():
        blocks = a.asformat(jsr.BSR, blocksize=(2, 3))
    assert_equal(blocks.todense(), a.todense())


@pytest.mark.parametrize("target", [jsr.CSR, jsr.CSC])
@pytest.mark.slow
def test_a_conversion_is_the_same_with_and_without_the_plans_sort(format, rng, target):
    # Whole numbers, as a GPU adds duplicates in another order than SciPy.
    data, first, second = skewed(rng, dtype="int32", format=format).arrays
    holes = first.at[::5].set(-1 if format is jsr.COO else HOLE)

    def build(first, transpose_plan):
        return format((data, first, second), shape=(37, 29), transpose_plan=transpose_plan)

    a, b = (jax.jit(build, static_argnums=1)(holes, planned) for planned in (True, False))
    expected = b.asformat(target).arrays
    for converted in (a.asformat(target), jax.jit(lambda a: a.asformat(target))(a)):
        assert jax.tree.all(jax.tree.map(np.array_equal, converted.arrays, expected))
    assert_equal(a.to_scipy_sparse().toarray(), a.todense())


def test_what_is_read_from_a_matrix_shares_no_memory_with_it(format, on_cpu):
    a = format.from_scipy_sparse(sp.eye_array(2**15, dtype="f4"))
    m, bcoo = a.to_scipy_sparse(), a.to_bcoo()
    given = [*a.coords, bcoo.data, bcoo.indices, m.data]
    given += m.coords if format is jsr.COO else (m.indices, m.indptr)
    for target in {jsr.CSR, jsr.CSC} - {format}:
        given += jax.tree.leaves(a.asformat(target))
    for x, leaf in itertools.product(given, jax.tree.leaves(a)):
        assert not np.may_share_memory(np.asarray(x), np.asarray(leaf))


def test_a_concrete_pattern_stays_concrete_under_jit(format):
    indices = [np.asarray(x) for x in format.fromdense(A).arrays[1:]]
    text = jax.jit(lambda v: format((v, *indices), shape=(3, 4)).T @ Y).lower(V).as_text()
    assert "group" not in text
    assert "sort" not in text


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.sampled
def test_asformat(format, rng, target, traced):
    a = jsr.stack([skewed(rng, (9, 7), "int32", format) for _ in range(2)])
    padded = a.asformat(format, nse=a.nse + 5)
    for nse in (None, a.nse, a.nse + 9):

        def convert(a, nse=nse):
            return a.asformat(target, nse=nse)

        b = (jax.jit(convert) if traced else convert)(padded)
        assert (type(b), b.nse) == (target, nse or padded.nse)
        assert_equal(b.todense(), a.todense())
        b.check()


def test_derived_matrices_share_the_pattern(format):
    a = format.fromdense(A * (1 + 2j))
    dense, pattern = np.asarray(a.todense()), {id(x) for x in jax.tree.leaves(a)[1:]}
    pairs = [
        (a.T, dense.T),
        (a.H, dense.conj().T),
        (a.conj(), dense.conj()),
        (-a, -dense),
        (a * 2, dense * 2),
        (np.float32(2) * a, dense * 2),
        (a / jnp.array(2.0), dense / 2),
        (a.with_data(a.data.real).astype("int8"), A),
        (a.with_data(jnp.stack([a.data, -a.data])), np.stack([dense, -dense])),
    ]
    for derived, expected in pairs:
        assert derived.shape == expected.shape
        assert_equal(derived.todense(), expected)
        assert {id(x) for x in jax.tree.leaves(derived)[1:]} == pattern
    assert type(a.T) is {jsr.CSR: jsr.CSC, jsr.CSC: jsr.CSR, jsr.COO: jsr.COO}[format]
    assert jax.tree.structure(a.T.T) == jax.tree.structure(a)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (1, 2), (0, 2), ()])
def test_sum(format, rng, axis):
    a = jsr.stack([skewed(rng, (5, 4), "int8", format) for _ in range(2)])
    expected = np.stack([oracle(jax.tree.map(lambda x, i=i: x[i], a)).toarray() for i in range(2)])
    assert a.sum(axis).dtype == "int32"
    assert_equal(a.sum(axis), expected.sum(axis))


def test_no_buffer_is_two_leaves_or_the_callers(format):
    source = sp.eye_array(4096, dtype="f4", format=format.__name__.lower())
    same = jnp.arange(4097)
    for a in (
        format.from_scipy_sparse(source),
        format(
            (jnp.ones(4097), same % 4096, same % 4096 if format is jsr.COO else same),
            shape=(4096, 4096),
        ),
    ):
        leaves = jax.tree.leaves(a)
        assert len({x.unsafe_buffer_pointer() for x in leaves}) == len(leaves)
    a = format.from_scipy_sparse(source)
    source.data[:] = 0
    (source.col if format is jsr.COO else source.indices)[:] = 0
    assert_equal(a @ same[:-1], same[:-1])
    doubled = jax.jit(lambda a: a * 2, donate_argnums=0)(a)
    assert_equal(doubled @ same[:-1], 2 * same[:-1])


def test_the_tree(format):
    a = format.fromdense(A)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(a)]
    assert paths[0] == ".data"
    assert paths[3:] == [".row_plan", ".col_plan"]
    assert repr(a) == f"{format.__name__}(float32[3, 4], nse=4)"
    assert "shape=(3, 4)" in repr(jax.tree.map(lambda _: None, a))
    assert jax.eval_shape(lambda a: a, a).shape == (3, 4)
    assert_equal(copy.deepcopy(a) @ B, Y)
    assert min(x.size for x in jax.tree.leaves(format.fromdense(A, transpose_plan=False))) == 1


def test_stack(format):
    stack = jsr.stack([format.fromdense(A), format.fromdense(np.zeros((3, 4), int))])
    assert (type(stack), stack.shape, stack.nse, stack.dtype) == (format, (2, 3, 4), 4, "float32")
    assert_equal(jax.vmap(lambda a: a @ B)(stack), [Y, 0 * Y])
    a = format.fromdense(A)
    traced = jax.jit(lambda a: jsr.stack([a, a.asformat(format, nse=7) * 2]) @ B)(a)
    assert_equal(traced, [Y, 2 * Y])
