"""The 2:4 format, and pruning."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from block_support import check, poisoned, two_of_four
from support import (
    DTYPES,
    FORMATS,
    assert_close,
    assert_equal,
    assert_trees_close,
    draw,
    matmul,
    needs_x64,
    wide,
)
from test_garbage import garbage

import jax_sparse_rocm as jsr

NAN = np.nan


def test_the_stored_form():
    """Checkpoints hold this, so it never changes."""
    dense = np.zeros((2, 20), np.float32)
    dense[0, [1, 3, 4, 6, 18, 19]], dense[1, 15] = range(1, 7), 7
    a = jsr.Sparse24.fromdense(dense)
    assert_equal(a.data, [[1, 2, 3, 4, 0, 0, 0, 0, 5, 6], [0, 0, 0, 0, 0, 0, 0, 7, 0, 0]])
    assert_equal(a.marks, [[0x448D, 0xC444], [0x444E, 0x4444]])
    assert_equal(jsr.Sparse24(a.arrays, shape=(2, 20)).todense(), dense)


@pytest.mark.parametrize("axis", [0, 1])
def test_storage_is_nine_sixteenths(axis):
    dense = jnp.zeros((48, 80), "bfloat16")
    a = jsr.Sparse24.fromdense(dense, axis=axis)
    assert (a.axis, a.T.axis, a.shape) == (axis, 1 - axis, dense.shape)
    assert [x.nbytes * 16 / dense.nbytes for x in a.arrays] == [8, 1]
    assert [x.size for x in jax.tree.leaves(a)[2:]] == [1, 1]  # the status words


def test_strip_pruning_keeps_the_two_largest_and_the_first_on_a_tie():
    w = np.float32([[1, -4, 3, 2, 5, 5, -5, 5, 1, NAN, 3, 2, 1, 2, 3]])
    kept = [[0, -4, 3, 0, 5, 5, 0, 0, 0, NAN, 3, 0, 0, 2, 3]]
    assert_equal(jsr.prune24(w), kept)
    assert_equal(jax.jit(lambda w: jsr.prune24(w, axis=0))(w.T).T, kept)
    assert_equal(jsr.prune24(jnp.array([[-1, 5, 6, 0]], jnp.int4)).astype(int), [[0, 5, 6, 0]])
    assert_equal(jsr.prune24(np.int8([[127, -128, 126, 1]])), [[127, -128, 0, 0]])
    assert_equal(
        jsr.prune24(np.complex64([[3j, 2 + 2j, 1, -2.9]])), np.complex64([[3j, 0, 0, -2.9]])
    )
    assert_equal(jax.grad(lambda w: jsr.prune24(w).sum())(w[:, :4]), [[0, 1, 1, 0]])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_tile_pruning_finds_the_best_of_the_90_patterns(rng, dtype):
    rows = [row for row in itertools.product((0, 1), repeat=4) if sum(row) == 2]
    patterns = np.array([p for p in itertools.product(rows, repeat=4) if set(np.sum(p, 0)) == {2}])
    assert len(patterns) == 90
    w = draw(rng, (2, 10, 15), dtype)
    pruned = jax.jit(jax.vmap(lambda w: jsr.prune24(w, method="tile")))(w)
    assert pruned.dtype == w.dtype and jsr.is_24(pruned, -1) and jsr.is_24(pruned, -2)
    assert ((pruned == w) | (pruned == 0)).all()

    def tiles(x):
        return np.pad(abs(wide(x)), ((0, 0), (0, 2), (0, 1))).reshape(2, 3, 4, 4, 4)

    best = np.einsum("birjc,prc->bijp", tiles(w), patterns).max(-1)
    np.testing.assert_allclose(tiles(pruned).sum((2, 4)), best, rtol=1e-6)


@pytest.mark.parametrize("large", [1e8, np.inf, NAN])
def test_tile_pruning_sees_small_elements_beside_a_large_one(large):
    w = np.float32([[0, 0, 1, large], [0, 0, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]])
    assert_equal(jsr.prune24(w, method="tile"), w)


def test_is_24_counts_subnormals_and_nan_but_not_negative_zero():
    w = np.float32([[[1, 1, 1e-45, 0]], [[1, NAN, 1, 0]], [[1, 1, -0.0, 0]]])
    assert_equal(jax.vmap(jsr.is_24)(w), [False, False, True])
    assert not jsr.is_24(w) and jsr.is_24(w, axis=-2)
    tiny = np.float32([[0, 0, 1e-45, -1e-44]])
    assert np.asarray(jsr.Sparse24.fromdense(tiny).data).tobytes() == tiny[:, 2:].tobytes()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("repeats", [1, 3, 64])
@pytest.mark.parametrize(("dtype", "bits"), [("float32", "u4"), ("bfloat16", "u2")])
@pytest.mark.sampled
def test_subnormals_are_kept_wherever_they_lie(axis, repeats, dtype, bits):
    groups = np.array([[0, 0, 1, 7], [1, 0, 0, 7], [0, 1, 7, 0], [1, 7, 0, 0]], bits)
    w = np.tile(groups, (repeats, repeats)).view(jnp.dtype(dtype))
    data = jsr.Sparse24.fromdense(w if axis else w.T, axis).data
    assert_equal(np.asarray(data).view(bits), np.tile([1, 7], (4 * repeats, repeats)))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(8, 3), (16, 5), (32, 7)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_pruning_keeps_the_largest_subnormals(rng, axis, shape, dtype):
    bits = rng.integers(1, 128, shape, np.uint16)
    pruned = jsr.prune24(bits.view(jnp.dtype(dtype)), axis)
    assert_equal(np.asarray(pruned).view(np.uint16), jsr.prune24(bits, axis))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.slow
def test_the_gradient_through_pruning_is_the_mask(rng, axis, dtype):
    def total(w):
        return jsr.Sparse24.fromdense(jsr.prune24(w, axis), axis).data.sum()

    w = jnp.asarray(rng.standard_normal((2, 8, 12)), dtype)
    assert_equal(jax.vmap(jax.grad(total))(w), jsr.prune24(w, axis - 2) != 0)


def test_a_matrix_that_is_not_2_4_is_refused(rng):
    w = two_of_four(rng, (2, 5, 18))
    w[1, 3, 8:11] = w[1, 4, :4] = 1
    build = jsr.Sparse24.fromdense
    for wrap in (lambda f: f, jax.jit):
        with pytest.raises(Exception, match=r"not 2:4 along axis -1: \[1, 3, 8:12\] has more"):
            jax.block_until_ready(wrap(build)(w))
        with pytest.raises(Exception, match=r"not 2:4 along axis 0: \[8:12, 3\] has more"):
            jax.block_until_ready(wrap(lambda w: build(w, axis=0))(w[1].T))
    assert_equal(jax.jit(jax.vmap(build))(w).todense(), [w[0], np.nan * w[1]])
    with pytest.raises(ValueError, match=r"\[3, 8:12\]"):
        jsr.CSR.fromdense(w[1]).asformat(jsr.Sparse24)
    unchecked = jax.jit(lambda w: build(w, check=False))(w)
    assert_equal(unchecked.todense()[0], w[0])
    assert np.isnan(unchecked.data[1]).all()


@pytest.mark.parametrize("dtype", [*DTYPES, "bool"])
@pytest.mark.sampled
def test_any_dtype_and_side(kernels, rng, dtype):
    with needs_x64(dtype):
        dense = two_of_four(rng, (37, 49), dtype)
        a, b = poisoned(jsr.Sparse24.fromdense(dense)), draw(rng, (49, 37), dtype)
        check(a @ b, dense, b)
        check(b[:5] @ a, b[:5], dense)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_each_matrix_unit(units, rng, dtype):
    dense = two_of_four(rng, (40, 144), dtype)
    a, b, c = jsr.Sparse24.fromdense(dense), draw(rng, (144, 24), dtype), draw(rng, (40, 16), dtype)
    check(a @ b, dense, b)
    check(b.T @ a.T, b.T, dense.T)
    check(a.T @ c, dense.T, c)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sampled
def test_random_shapes(kernels, seed):
    rng = np.random.default_rng(seed)
    (m, k, n), dtype = rng.integers(1, [70, 1200 if seed else 4, 40]), DTYPES[seed % 3]
    dense = two_of_four(rng, (m, k), dtype)
    a, b, c = poisoned(jsr.Sparse24.fromdense(dense)), draw(rng, (k, n), dtype), draw(rng, m, dtype)
    check(a @ b, dense, b)
    check(a @ b[:, 0], dense, b[:, 0])
    check(c @ a, c, dense)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(3, 259), (41, 4500)], ids=str)
@pytest.mark.sampled
def test_a_vector_for_each_matrix_with_an_epilogue(backend, rng, dtype, shape):
    dense = np.round(two_of_four(rng, (2, *shape)))
    stack = jsr.stack([poisoned(jsr.Sparse24.fromdense(x).astype(dtype)) for x in dense])
    b, bias = np.round(draw(rng, (2, shape[1], 1))), np.round(draw(rng, (shape[0], 1)))
    y = jsr.spmm(
        stack, jnp.asarray(b, dtype), bias=bias, activation="relu", preferred_element_type="f4"
    )
    assert_equal(y, np.maximum(dense @ b + bias[None], 0))


def test_a_wide_transposed_product_expands_the_matrix_once(backend, rng):
    dense = two_of_four(rng, (18, 22), "bfloat16")
    b = draw(rng, (18, 3080), "bfloat16")
    check(poisoned(jsr.Sparse24.fromdense(dense)).T @ b, dense.T, b)


def test_long_int8_sums_into_floats_do_not_wrap(backend):
    k = 2**18 + 64
    a = jsr.Sparse24.fromdense(np.tile(np.int8([-128, 0, -128, 0]), (1, k // 4)))
    y = jsr.spmm(a, np.full(k, -128, np.int8), preferred_element_type="float32")
    assert_equal(y, [k // 2 * 128**2])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.slow
def test_batches_with_an_epilogue(backend, rng, dtype):
    dense = np.round(two_of_four(rng, (3, 20, 35)))
    stack = jsr.stack([poisoned(jsr.Sparse24.fromdense(x)).astype(dtype) for x in dense])
    b, c, bias = (np.round(draw(rng, s)) for s in ((2, 1, 35, 11), (3, 20, 11), (20, 1)))
    options = {"alpha": 2, "bias": bias, "activation": "relu", "preferred_element_type": "float32"}
    expected = np.maximum(2 * dense @ b + c + bias, 0)
    b = b.astype(jnp.dtype(dtype))
    assert_equal(jsr.spmm(stack, b, c, **options), expected)
    mapped = jax.vmap(lambda w, c: jsr.spmm(jsr.Sparse24.fromdense(w), b[0, 0], c, **options))
    assert_equal(mapped(dense.astype(b.dtype), c), expected[0])
    one = jsr.Sparse24.fromdense(dense[0]).astype(dtype)
    heads = one.with_data(jnp.stack([one.data, -one.data]))
    assert_equal(heads.todense(), [dense[0], -dense[0]])
    assert_equal(heads @ b[0, 0], np.stack([dense[0], -dense[0]]) @ wide(b[0, 0]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_shared_values_on_a_stack_of_patterns_with_padding(backend, dtype):
    stack = jsr.Sparse24.fromdense(jnp.array([[[1, 1, 0, 0, 1]] * 2] * 2, dtype))
    values = jnp.arange(1, 9).reshape(2, 4).astype(dtype)
    assert_equal(jax.vmap(lambda a: a.with_data(values) @ jnp.ones(5, dtype))(stack), [[6, 18]] * 2)


@pytest.mark.parametrize("axis", [0, 1])
def test_derivatives(backend, rng, axis):
    a = jsr.Sparse24.fromdense(jsr.prune24(draw(rng, (9, 13)), axis), axis)
    row, col = a.coords
    args = (poisoned(a).data, draw(rng, (13, 5)))
    steps = (draw(rng, a.data.shape), draw(rng, (13, 5)))

    def second(product):
        gradient = jax.grad(lambda args: (product(*args) ** 2).sum())
        return jax.jit(lambda args: jax.jvp(gradient, (args,), (steps,)))(args)

    expected = second(lambda v, b: matmul(jnp.zeros(a.shape).at[row, col].add(v, mode="drop"), b))
    assert_trees_close(second(lambda v, b: a.with_data(v) @ b), expected)
    assert_trees_close(second(lambda v, b: b.T @ a.with_data(v).T), expected)


def test_a_16_bit_gradient_and_one_through_fromdense(backend, rng):
    dense = two_of_four(rng, (70, 130), "bfloat16")
    b, ct = draw(rng, (130, 12), "bfloat16"), draw(rng, (70, 12), "bfloat16")
    (gradient,) = jax.vjp(lambda w: jsr.Sparse24.fromdense(w) @ b, dense)[1](ct)
    kept = wide(jsr.Sparse24.fromdense(dense).with_data(np.ones((70, 66))).todense())
    assert_close(gradient, kept * (wide(ct) @ wide(b).T), kept * (abs(wide(ct)) @ abs(wide(b)).T))


@pytest.mark.parametrize("format", [jsr.Sparse24, jsr.TransposedSparse24])
def test_conversions(rng, format):
    dense = np.asarray(jsr.prune24(draw(rng, (2, 9, 7), "int32"), method="tile"))
    a = format.fromdense(dense)
    assert (type(a), a.shape, a.coords[0].shape) == (format, dense.shape, a.data.shape)
    a.check()
    with jax.numpy_rank_promotion("allow"):
        same = [
            format.from_bcoo(a.to_bcoo()),
            jax.jit(lambda a: a.asformat(format))(jsr.COO.fromdense(dense)),
            jax.jit(lambda arrays: format(arrays, shape=a.shape))(a.arrays),
            jsr.BSR.fromdense(dense, blocksize=4).asformat(format),
            pickle.loads(pickle.dumps(a.T)).T,
            a.asformat(a.T.__class__),
            *(a.asformat(other) for other in FORMATS),
        ]
    for b in same:
        assert_equal(b.todense(), dense)
    assert_equal(a.sum(-2), dense.sum(-2))
    one = format.from_scipy_sparse(sp.csr_array(dense[0]))
    assert_equal(one.to_scipy_sparse().toarray(), dense[0])
    assert_equal((one @ one.T).todense(), dense[0] @ dense[0].T)
    shared = jsr.CSR.fromdense(dense[0])
    heads = shared.with_data(jnp.stack([0 * shared.data, shared.data])).asformat(format)
    assert_equal(heads.todense(), [0 * dense[0], dense[0]])


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0, 0), (0, 3, 4)])
def test_empty(shape):
    a = jsr.Sparse24.fromdense(jsr.prune24(np.zeros(shape), method="tile"))
    assert_equal(a @ jnp.ones((shape[-1], 3)), np.zeros((*shape[:-1], 3)))
    assert_equal(pickle.loads(pickle.dumps(a)).todense(), np.zeros(shape))


def test_bad_traced_marks_make_the_matrix_invalid():
    marks = np.uint16([[0x4419]])
    a = jax.jit(lambda m: jsr.Sparse24((np.ones((1, 4)), m), shape=(1, 8)))(marks)
    assert np.isnan(a.todense()).all()
    with pytest.raises(ValueError, match=r"marks\[0, 0\] = 0x4419, but the places of its group 1"):
        jsr.Sparse24((np.ones((1, 4)), marks), shape=(1, 8))


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("axis must be -1", lambda: jsr.prune24(np.eye(4), axis=2)),
        ("method must be", lambda: jsr.prune24(np.eye(4), method="block")),
        ("at least two axes", lambda: jsr.is_24(np.ones(4))),
        ("already sparse", lambda: jsr.Sparse24.fromdense(sp.eye_array(4))),
        ("must be uint16", lambda: jsr.Sparse24((np.ones((1, 2)), [[4]]), shape=(1, 4))),
        (
            r"end in \(1, 4\) and \(1, 1\)",
            lambda: jsr.Sparse24((np.ones((1, 2)), np.uint16([[4]])), shape=(1, 8)),
        ),
        ("nse must be 8", lambda: jsr.CSR.fromdense(np.eye(4)).asformat(jsr.Sparse24, nse=9)),
    ],
)
def test_bad_input(message, build):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_garbage_marks_stay_in_bounds(kernels, rng, dtype):
    dense = two_of_four(rng, (40, 80), dtype)
    a, b, c = jsr.Sparse24.fromdense(dense), draw(rng, (80, 8), dtype), draw(rng, (40, 8), dtype)
    both = jax.jit(lambda a: (a @ b, a.T @ c))
    (data, marks, *plan), tree = jax.tree.flatten(a)
    for _ in range(3):
        spoiled = garbage(rng, marks.astype("int32")).astype("uint16")
        jax.block_until_ready(both(tree.unflatten([data, jnp.asarray(spoiled), *plan])))
    check(both(a)[0], dense, b)
