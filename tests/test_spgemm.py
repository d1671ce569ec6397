"""Products and sums of two sparse matrices: patterns, values, capacities and transformations."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from sparse_support import assert_pattern, assert_spgemm, assert_values, structure, values_at
from support import (
    DTYPES,
    FORMATS,
    A,
    assert_close,
    assert_equal,
    assert_trees_close,
    densify,
    draw,
    matmul,
    needs_x64,
    oracle,
    temporary_bytes,
    with_rows,
)

import jax_sparse_rocm as jsr

# Each format in each place.
TRIOS = [(*FORMATS[i:], *FORMATS[:i]) for i in range(3)]


def small(rng, shape, format=jsr.CSR, dtype="float32", **options):
    """Unsorted and with duplicates. Matrices of one shape have one nse, and share compilations."""
    lengths = rng.permutation(np.resize([3, 0, 1, 6, 2], shape[0]))
    return with_rows(rng, lengths, shape[1], dtype, format, **options)


def trio(rng, formats, dtype="float32", **options):
    shapes = [(9, 7), (7, 11), (9, 11)]
    return [small(rng, *pair, dtype, **options) for pair in zip(shapes, formats, strict=True)]


def padded(a):
    """The same matrix with NaN in four places of padding."""
    a = a.asformat(type(a), nse=a.nse + 4)
    return a.with_data(np.where(np.asarray(a.coords[0]) < a.shape[0], a.data, np.nan))


@pytest.mark.parametrize("formats", list(itertools.product(FORMATS, repeat=2)))
@pytest.mark.parametrize("transpose_plan", [True, False])
def test_every_pair_of_formats(rng, formats, transpose_plan):
    a, b, _ = trio(rng, (*formats, jsr.CSR), transpose_plan=transpose_plan)
    product = a @ b
    assert_spgemm(product, a, b)
    like = type(a)(product.arrays, shape=product.shape, transpose_plan=transpose_plan)
    assert jax.tree.structure(product) == jax.tree.structure(like)


@pytest.mark.parametrize("formats", TRIOS)
def test_traced_and_padded_operands(backend, rng, formats):
    a, b, c = map(padded, trio(rng, formats))
    run = jax.jit(lambda a, b, c, x: jsr.spgemm(a, b, c, alpha=x, beta=-3, nse=80))
    assert_spgemm(run(a, b, c, 0.5), a, b, c, 0.5, -3, nse=80)


def test_a_traced_pattern_of_many_blocks(backend, rng):
    a, b = with_rows(rng, [150, 0, 3], 4, "int32"), with_rows(rng, [200, 0, 300, 1], 700, "int32")
    nse = (structure(a) @ structure(b)).nnz
    assert_spgemm(jax.jit(functools.partial(jsr.spgemm, nse=nse))(a, b), a, b)


@pytest.mark.parametrize("dtype", [*DTYPES, "bool", "uint8", "uint32", "int64"])
@pytest.mark.sampled
def test_every_dtype(rng, dtype):
    with needs_x64(dtype):
        a, b, _ = trio(rng, TRIOS[0], dtype)
        # These have no duplicates, so each sum has two terms and one right answer.
        c, d = (jsr.CSC.fromdense(draw(rng, (4, 5), dtype)) for _ in range(2))
        narrow = dtype in ("bool", "int8", "uint8")
        product, total = a @ b, c + d
        assert (product.dtype, total.dtype) == (jnp.dtype("int32" if narrow else dtype), c.dtype)
        assert_spgemm(product, a, b)
        assert_equal(total.todense(), c.todense() + d.todense())


def test_mixed_dtypes_promote(rng):
    a, b, c = trio(rng, TRIOS[0], "int8")
    assert_spgemm(jsr.spgemm(a, b, c, alpha=2.0, beta=-3), a, b, c, 2, -3)
    assert_equal(jsr.spgemm(a, b, alpha=0.5).data, np.round((a @ b).data / 2))
    assert jsr.spgemm(a, b, c.astype("bfloat16")).dtype == jnp.bfloat16
    assert (a @ b.astype("complex64")).dtype == jnp.complex64
    narrow = jsr.sddmm(c, a, b, preferred_element_type="int8")
    assert_equal(narrow.data, np.clip(jsr.sddmm(c, a, b).data, -128, 127))


@pytest.mark.parametrize("formats", TRIOS)
def test_sum_and_difference(backend, rng, formats):
    a, b = (padded(small(rng, (9, 11), format)) for format in formats[:2])
    scale, union = oracle(a, np.abs) + oracle(b, np.abs), structure(a) + structure(b)
    total, difference = a + b, jax.jit(lambda a, b: a - b)(a, b)
    assert_pattern(total, type(a), union)
    assert_pattern(difference, type(a), union, a.nse + b.nse)
    for out, expected in ((total, oracle(a) + oracle(b)), (difference, oracle(a) - oracle(b))):
        assert_close(out.data, values_at(expected, out), values_at(scale, out))


@pytest.mark.parametrize("cols", [5000, 70_000, 3_000_000])
def test_the_pattern_of_rows_of_any_length_and_spread(rng, cols):
    def pattern(lengths, cols):
        row = np.repeat(np.arange(len(lengths)), lengths)
        col = np.minimum(rng.integers(0, cols + cols // 20, row.size), cols - 1)
        return sp.csr_array((np.ones(row.size, "f4"), (row, col)), shape=(len(lengths), cols))

    b, c = (pattern(rng.choice([0, 1, 8, 17, 40, 100], 40), cols) for _ in range(2))
    a = pattern(rng.integers(0, 4, 40), 40)
    left, right, addend = map(jsr.CSR.from_scipy_sparse, (a, b, c))
    for ours, expected in ((left @ right, a @ b), (right + addend, b + c)):
        expected.sort_indices()
        assert_equal(ours.indptr, expected.indptr)
        assert_equal(ours.indices, expected.indices)


def test_a_complex_infinity_adds_as_it_is():
    a = jsr.CSR.fromdense(np.array([[complex(np.inf, 2), 0]], np.complex64))
    assert_equal((a + jsr.CSR.fromdense(np.ones((1, 2), np.float32))).data, [np.inf + 2j, 1])


def test_what_cancels_stays_stored():
    a, b = jsr.CSR.fromdense(np.float32([[1, 1]])), jsr.CSR.fromdense(np.float32([[1], [-1]]))
    assert_equal((a @ b).data, [0])
    assert_equal((a - a).data, [0, 0])


def test_a_zero_scalar_hides_nan():
    a = jsr.CSR.fromdense(A)
    c, square = (a @ a.T) * np.nan, A @ A.T
    run = lambda a, c, x, y: jsr.spgemm(a, a.T, c, alpha=x, beta=y, nse=4).todense()  # noqa: E731
    for call in (run, jax.jit(run)):
        assert_equal(call(a, c, 1, 0), square)
        assert_equal(call(a * np.nan, a @ a.T, 0, 2), 2 * square)


def test_patterns_that_a_function_closes_over_are_concrete(rng):
    a, b, c = trio(rng, TRIOS[1], transpose_plan=False)
    assert_spgemm(jax.jit(lambda v: jsr.spgemm(a.with_data(v), b, c))(a.data), a, b, c)
    stacked = jsr.stack([a, a])
    out = jax.jit(lambda v: (stacked.with_data(v) @ b) + c)(jnp.stack([stacked.data] * 3))
    assert out.shape == (3, 2, 9, 11)
    assert out.nse == jsr.spgemm(a, b, c).nse


def test_too_small_a_capacity(backend):
    a = jsr.CSR.fromdense(A)
    for nse in (0, 1):
        with pytest.raises(ValueError, match=f"nse={nse} is too small: the matrix has 2 entries"):
            jsr.spgemm(a, a.T, nse=nse)
        with pytest.raises(Exception, match=f"nse={nse} is too small"):
            jax.block_until_ready(jax.jit(functools.partial(jsr.spgemm, nse=nse))(a, a.T))
            jax.effects_barrier()
    unchecked = jax.jit(functools.partial(jsr.spgemm, nse=1, check=False))
    assert np.isnan(unchecked(a, a.T).data).all()
    assert "callback" not in unchecked.lower(a, a.T).as_text()


def test_disjoint_patterns_give_no_entries(backend):
    a, b = jsr.CSR.fromdense(np.float32([[1, 0]])), jsr.CSR.fromdense(np.float32([[0], [1]]))
    for out in (a @ b, jax.jit(functools.partial(jsr.spgemm, nse=0))(a, b)):
        assert (out.shape, out.nse) == ((1, 1), 0)


def test_memory_does_not_grow_with_the_paths(backend):
    dense = np.zeros((256, 1024), np.float32)
    dense[:, :200] = 1
    a = jsr.CSR.fromdense(dense)
    run = lambda a: jsr.spgemm(a, a.T, nse=256**2)  # noqa: E731
    # The 13 million paths would take 52 MB at four bytes each.
    assert temporary_bytes(run, a) < 16 * 2**20
    if backend not in ("reference", "wave64", "wave32"):  # These take seconds for so many paths.
        assert_equal((a @ a.T).data, np.full(256**2, 200))


def test_columns_that_no_dense_row_could_hold(backend, rng):
    a, b = small(rng, (9, 7)), small(rng, (7, 2**31 - 1), transpose_plan=False)
    first = jsr.CSR(a.arrays, shape=a.shape, transpose_plan=False)
    product = first @ b
    assert temporary_bytes(jsr.sddmm, product, a, b) < 2**22
    used, columns = np.unique(b.indices, return_inverse=True)
    narrow = jsr.CSR((b.data, columns, b.indptr), shape=(7, used.size))
    assert_equal(product.indices, used[(a @ narrow).indices])
    assert_values((a @ narrow).with_data(product.data), a, narrow)


@pytest.mark.parametrize("formats", TRIOS)
@pytest.mark.sampled
def test_derivatives(backend, rng, formats):
    matrices = [padded(x) for x in trio(rng, formats)]
    # The reference compiles slowly, so it leaves the second order to one trio.
    second_order = backend != "reference" or formats == TRIOS[0]
    weights = draw(rng, (9, 11))

    def ours(values):
        a, b, c = (x.with_data(v) for x, v in zip(matrices, values[:3], strict=True))
        out = jsr.spgemm(a, b, c, alpha=values[3], beta=values[4])
        return (out.data**2 * weights[tuple(np.asarray(x) for x in out.coords)]).sum()

    def theirs(values):
        a, b, c = (densify(x)(v) for x, v in zip(matrices, values[:3], strict=True))
        return ((values[3] * matmul(a, b) + values[4] * c) ** 2 * weights).sum()

    values = [*(x.data for x in matrices), np.float32(0.5), np.float32(-2)]
    direction = [draw(rng, x.shape) for x in values]

    def derivatives(f):
        if second_order:
            return jax.jit(lambda v: jax.jvp(jax.grad(f), (v,), (direction,)))(values)
        return jax.jit(jax.grad(f))(values)

    assert_trees_close(derivatives(ours), derivatives(theirs))


def test_reverse_over_reverse_in_complex_numbers(rng):
    a, b, pattern = trio(rng, TRIOS[2], "complex64")

    def ours(x, y):
        return jsr.sddmm(pattern, a.with_data(x), b.with_data(y)).data

    def theirs(x, y):
        return matmul(densify(a)(x), densify(b)(y))[pattern.coords]

    def second(f):
        first = jax.grad(lambda *v: (f(*v) ** 2).sum().real, (0, 1))
        return jax.jit(jax.grad(lambda *v: sum((g**2).sum().imag for g in first(*v)), (0, 1)))

    assert_trees_close(second(ours)(a.data, b.data), second(theirs)(a.data, b.data))


def test_batches_of_values_and_of_patterns(backend, rng):
    firsts = [with_rows(rng, rng.integers(0, 5, 6), 7) for _ in range(3)]
    a, b = jsr.stack(firsts), small(rng, (7, 5), jsr.COO)
    many = b.with_data(draw(rng, (2, 1, b.nse)))
    expected = matmul(a.todense()[None], many.todense())
    assert_trees_close((a @ many).todense(), expected)
    mapped = jax.vmap(lambda a, b: jsr.spgemm(a, b, nse=30), (0, None))
    assert_trees_close(jax.jit(mapped)(a, b).todense(), matmul(a.todense(), b.todense()[None]))
    ours = jax.grad(lambda v: ((a @ b.with_data(v)).data ** 2).sum())
    theirs = jax.grad(lambda v: (matmul(a.todense(), densify(b)(v)[None]) ** 2).sum())
    assert_trees_close(*(jax.jit(jax.vmap(f))(many.data[:, 0]) for f in (ours, theirs)))


def test_under_shard_map(rng):
    a, b = jsr.stack([small(rng, (9, 7), jsr.COO) for _ in range(2)]), small(rng, (7, 11))
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "x")
    a, b = jax.device_get((a, b))

    def loss(v, a):
        return (jsr.spgemm(a, b.with_data(v), nse=70, check=False).data ** 2).sum(-1)

    split = jax.shard_map(loss, mesh=mesh, in_specs=(jax.P(), jax.P("x")), out_specs=jax.P("x"))
    gradients = [jax.jit(jax.grad(lambda *x, f=f: f(*x).sum()))(b.data, a) for f in (split, loss)]
    assert_trees_close(*gradients)


def test_block_and_jax_operands_are_converted(rng):
    dense = draw(rng, (6, 6)) * np.kron(np.tri(3, dtype=np.float32), np.ones((2, 2), np.float32))
    csr = jsr.CSR.fromdense(dense)
    for format in (jsr.BSR, jsr.BlockedELL):
        a = format.fromdense(dense, blocksize=2)
        assert_spgemm(jax.jit(lambda v, a=a: a.with_data(v) @ a.T)(a.data), csr, csr.T)
        assert_equal((a + csr).todense(), 2 * dense)
        sampled = jax.jit(jsr.sddmm)(a, a, csr)
        assert type(sampled) is format
        assert_trees_close(sampled.todense(), dense @ dense * (dense != 0))
    assert_spgemm(csr @ csr.to_bcoo(), csr, csr)


def test_galerkin_product(rng):
    line = sp.diags_array([-1, 2, -1], offsets=[-1, 0, 1], shape=(64, 64), dtype=np.float32)
    coarse = sp.kron(sp.eye_array(32), np.ones((2, 1))).astype(np.float32)
    a, p = jsr.CSR.from_scipy_sparse(line), jsr.CSR.from_scipy_sparse(coarse.tocsr())
    assert_equal((p.T @ a @ p).todense(), (coarse.T @ line @ coarse).toarray())


def outer_product(n):
    ones = np.ones(n, np.float32)
    column = jsr.CSR((ones, np.zeros(n, int), np.arange(n + 1)), shape=(n, 1))
    return column @ column.T


MISTAKES = {
    r"shapes \(3, 4\) and \(3, 4\): the contracted": lambda a: a @ a,
    r"the batch axes differ": lambda a: jsr.stack([a] * 2) @ jsr.stack([a.T] * 3),
    r"c of shape \(3, 4\) to a product of shape \(3, 3\)": lambda a: jsr.spgemm(a, a.T, a),
    r"cannot add shapes \(3, 4\) and \(4, 3\)": lambda a: a + a.T,
    r"at a pattern of shape \(3, 4\)": lambda a: jsr.sddmm(a, a, a.T),
    r"both dense or both sparse": lambda a: jsr.sddmm(a @ a.T, a, A.T),
    r"b must be a sparse matrix": lambda a: jsr.spgemm(a, A.T),
    r"c must be a sparse matrix": lambda a: jsr.spgemm(a, a.T, A @ A.T),
    r"see CSR.from_scipy_sparse": lambda a: a @ sp.csr_array(A.T),
    r"unsupported operand": lambda a: a + 1,
    r"spgemm\(nse=\)": lambda a: jax.jit(lambda a: a @ a.T)(a),
    r"nse must be at least 0": lambda a: jsr.spgemm(a, a.T, nse=-1),
    r"alpha must be a scalar": lambda a: jsr.spgemm(a, a.T, alpha=np.ones(3)),
    r"alpha is complex": lambda a: jsr.spgemm(a, a.T, alpha=1j),
    r"bool cannot be subtracted": lambda a: a.astype(bool) - a.astype(bool),
    r"2\^31 entries or more": lambda a: outer_product(46_341),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message](jsr.CSR.fromdense(A))
