"""BSR and Blocked-ELL."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from block_support import blocky, check, check_matrix_units, poisoned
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

BLOCKED = [jsr.BSR, jsr.BlockedELL]


def test_the_blocked_ell_layout(kernels):
    data = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, np.nan, np.nan], [11, 12, np.nan, np.nan]]
    for base in (0, 1):
        a = jsr.BlockedELL(
            (data, np.array([[0, 2], [1, -1]]) + base), shape=(4, 6), index_base=base
        )
        assert_equal(a @ jnp.arange(1.0, 7), [44, 100, 67, 81])
    a = jsr.BlockedELL((np.roll(data, 2, 1), [[2, 0], [-1, 1]]), shape=(4, 6))
    assert_equal(a @ jnp.arange(1.0, 7), [44, 100, 67, 81])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled
def test_any_block_size_and_dtype(kernels, rng, dtype):
    sizes = [1, 2, 3, 7, 16, 33, (5, 2), (2, 9)]
    size = sizes[DTYPES.index(dtype)]
    with needs_x64(dtype):
        for format, size in ((jsr.BSR, size), (jsr.BlockedELL, np.max(size).item())):  # noqa: B020
            dense = blocky(rng, (70, 50), size, dtype)
            a, b = poisoned(format.fromdense(dense, blocksize=size)), draw(rng, (50, 70), dtype)
            check(a @ b, dense, b)
            check(b[:3] @ a, b[:3], dense)


def test_a_long_sum_loses_at_most_one_last_place_per_step(backend, rng):
    """Tensor cores truncate as they accumulate, so on one-signed terms their errors add up."""
    dense, b = (abs(draw(rng, shape, "float16")) for shape in ((16, 16_000), (16_000, 8)))
    y = jsr.spmm(jsr.BSR.fromdense(dense, blocksize=16), b, preferred_element_type="float32")
    np.testing.assert_allclose(y, wide(dense) @ wide(b), rtol=16_000 / 16 * 2.0**-23)


def test_a_row_with_more_steps_than_a_wave_has_lanes(backend, rng):
    check_matrix_units(rng, "bfloat16", jsr.BSR, (16, 48), (16, 9000), 8)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_rows_of_small_blocks(backend, seed):
    """Some rows are empty and some long, with duplicates, in any order."""
    rng = np.random.default_rng(seed)
    dtype, (bm, bk) = (
        ["float32", "float64", "bfloat16", "complex64"][seed % 4],
        rng.integers(1, 10, 2),
    )
    lengths = np.minimum(rng.pareto(0.7, 25) * 2, 400).astype(int)
    arrays = (draw(rng, (lengths.sum(), bm, bk), dtype), rng.integers(0, 12, lengths.sum()))
    shape, indptr = (25 * bm, 12 * bk), np.r_[0, lengths.cumsum()]
    dense, sizes = (
        sp.bsr_array((f(wide(arrays[0])), arrays[1], indptr), shape) for f in (np.array, abs)
    )
    with needs_x64(dtype):
        a = jsr.BSR((*arrays, indptr), shape=shape)
        for n in (1, 6, 136):
            b, c = (draw(rng, (length, n), dtype) for length in shape[::-1])
            assert_close(a @ b, dense @ wide(b), sizes @ abs(wide(b)))
            assert_close(a.T @ c, dense.T @ wide(c), sizes.T @ abs(wide(c)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int8"])
@pytest.mark.sampled
def test_each_matrix_unit(units, rng, dtype):
    check_matrix_units(rng, dtype, jsr.BSR, 32, (70, 60), 72)


def test_float16_subnormals_are_kept(units):
    a = jsr.BSR.fromdense(65280 * np.eye(16, dtype="f2"), blocksize=16)
    b = np.full((16, 8), 0x03FC, np.uint16).view("f2")
    assert_equal(
        jsr.spmm(a, b, preferred_element_type="float32"), np.full((16, 8), 3.96881103515625)
    )


@pytest.mark.parametrize(("size", "dtype"), [(3, "float32"), (16, "bfloat16")])
def test_infinity_reaches_only_rows_that_store_its_block(backend, size, dtype):
    dense = np.kron([[0, 1], [1, 0]], np.ones((size, size)))
    a = jsr.BSR.fromdense(dense, 3 * size**2, blocksize=size).astype(dtype)
    for row in (0, 2 * size - 1):
        y = a @ jnp.ones((2 * size, 8), dtype).at[row].set(np.inf)
        assert_equal(y[:, 0], np.where(dense[:, row], np.inf, size))


@pytest.mark.parametrize("format", BLOCKED)
@pytest.mark.parametrize(("size", "dtype"), [(3, "float32"), (16, "bfloat16")])
@pytest.mark.sampled
def test_batches_with_an_epilogue(backend, rng, format, size, dtype):
    dense = np.round(blocky(rng, (3, 40, 35), size))
    stack = jsr.stack([poisoned(format.fromdense(x, blocksize=size)).astype(dtype) for x in dense])
    b, c, bias = (np.round(draw(rng, s)) for s in ((2, 1, 35, 11), (3, 40, 11), (40, 1)))
    options = {"alpha": 2, "bias": bias, "activation": "relu", "preferred_element_type": "float32"}
    expected = np.maximum(2 * dense @ b + c + bias, 0)
    b = b.astype(jnp.dtype(dtype))
    assert_equal(jsr.spmm(stack, b, c, **options), expected)
    mapped = jax.vmap(lambda a, c: jsr.spmm(a, b[0, 0], c, **options))
    assert_equal(mapped(stack, c), expected[0])
    gradient = jax.grad(
        lambda v: jsr.spmm(stack.with_data(v), b[0, 0], preferred_element_type="f4").sum()
    )
    expected = np.append(wide(b[0, 0]).sum(1), 0)[np.asarray(stack.coords[1])]
    assert_equal(gradient(stack.data), expected)


@pytest.mark.parametrize("format", BLOCKED)
@pytest.mark.parametrize("transpose_plan", [True, False])
@pytest.mark.sampled
def test_derivatives(backend, rng, format, transpose_plan):
    a = format.fromdense(blocky(rng, (11, 8), 3), blocksize=3, transpose_plan=transpose_plan)
    args = (a.data, draw(rng, (8, 5)))

    def second(product):
        gradient = jax.grad(lambda args: (product(a.with_data(args[0]), args[1]) ** 2).sum())
        return jax.jit(lambda args: jax.jvp(gradient, (args,), (args,)))(args)

    expected = second(lambda a, b: matmul(a.todense(), b))
    assert_trees_close(second(lambda a, b: a @ b), expected)
    assert_trees_close(second(lambda a, b: b.T @ a.T), expected)
    x, y = draw(rng, (11, 5)), draw(rng, (5, 8))
    assert_trees_close(jsr.sddmm(a, x, y).todense(), (x @ y) * (np.asarray(a.todense()) != 0))


@pytest.mark.parametrize("format", [*BLOCKED, jsr.TransposedBSR, jsr.TransposedBlockedELL])
@pytest.mark.sampled
def test_conversions(rng, format):
    dense = blocky(rng, (2, 10, 7), 3, "int32")
    a = format.fromdense(dense, blocksize=3)
    assert (a.shape, a.blocksize, a.coords[0].shape) == (dense.shape, (3, 3), a.data.shape)
    a.check()
    with jax.numpy_rank_promotion("allow"):
        same = [
            format.from_bcoo(a.to_bcoo(), blocksize=2),
            jax.jit(lambda m: format.from_bcoo(m, nse=200, blocksize=2))(a.to_bcoo()),
            jax.jit(lambda x: format.fromdense(x, 200, blocksize=3))(dense),
            jax.jit(lambda a: a.asformat(format, nse=300, blocksize=4))(jsr.COO.fromdense(dense)),
            format(a.arrays, shape=a.shape),
            pickle.loads(pickle.dumps(a.T)).T,
            *(a.asformat(other) for other in FORMATS + BLOCKED),
        ]
    for b in same:
        assert_equal(b.todense(), dense)
    assert_equal(a.sum(-2), dense.sum(-2))
    for source, size in (
        (sp.csr_array(dense[0]), 3),
        (sp.bsr_array(dense[0, :6, :6], blocksize=(2, 2)), None),
    ):
        back = format.from_scipy_sparse(source, blocksize=size).to_scipy_sparse()
        assert_equal(back.toarray(), source.toarray())


@pytest.mark.parametrize("format", BLOCKED)
@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (4, 4)])
def test_empty(format, shape):
    for a in (
        format.fromdense(np.zeros(shape), blocksize=2),
        jsr.CSR.fromdense(np.zeros(shape)).asformat(format, blocksize=2),
    ):
        assert_equal(a @ jnp.ones((shape[1], 3)), np.zeros((shape[0], 3)))
        assert_equal(a.todense(), np.zeros(shape))
    assert jax.jit(lambda x: format.fromdense(x, 0, blocksize=2))(np.zeros(shape)).nse == 0


def test_a_hub_row_does_not_overflow_the_capacity_check():
    n = 2**16
    hub = jsr.COO((np.ones(n), np.zeros(n, int), np.arange(n)), shape=(n, n))
    with pytest.raises(ValueError, match=f"nse={n + 1} is too small"):
        hub.asformat(jsr.BlockedELL, blocksize=1, nse=n + 1)
    with pytest.raises(ValueError, match="every row as long as the longest"):
        hub.asformat(jsr.BlockedELL, blocksize=1)


def test_an_overhang_at_the_size_limit():
    k = 2**31 - 1
    a = jsr.BSR((np.ones((1, 1, 3)), [(k - 1) // 3], [0, 1]), shape=(1, k), transpose_plan=False)
    assert_equal(a.coords, [[[[0, 1, 1]]], [[[k - 1, k, k]]]])


@pytest.mark.parametrize("format", BLOCKED)
def test_too_small_a_capacity_raises(format):
    dense = np.kron([[1, 1, 1], [0, 0, 0]], np.ones((2, 2)))
    nse = 11 if format is jsr.BSR else 23
    for wrap in (lambda f: f, jax.jit):
        for build in (
            format.fromdense,
            lambda x, nse, blocksize: jsr.CSR.fromdense(x, 12).asformat(
                format, nse=nse, blocksize=blocksize
            ),
        ):
            with pytest.raises(Exception, match="too small"):
                jax.block_until_ready(
                    wrap(lambda x, build=build: build(x, nse, blocksize=2))(dense)
                )


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("needs blocksize", lambda: jsr.BSR.fromdense(np.eye(4))),
        ("takes no blocksize", lambda: jsr.CSR.fromdense(np.eye(4), blocksize=2)),
        ("positive integer", lambda: jsr.BSR.fromdense(np.eye(4), blocksize=0)),
        ("square blocks", lambda: jsr.BlockedELL.fromdense(np.eye(4), blocksize=(2, 1))),
        ("needs nse=", lambda: jax.jit(lambda x: jsr.BSR.fromdense(x, blocksize=2))(np.eye(4))),
        (r"\[1 blocks, bm, bk\]", lambda: jsr.BSR((np.ones((2, 2)), [0], [0, 1]), shape=(2, 2))),
        (
            r"indices\[0\] = 1 is out",
            lambda: jsr.BSR((np.ones((1, 2, 2)), [1], [0, 1]), shape=(2, 2)),
        ),
        (
            r"block_cols\[0, 0\] = 2 is out",
            lambda: jsr.BlockedELL((np.eye(2), [[2]]), shape=(2, 4)),
        ),
        (r"must be \[Mb \* b", lambda: jsr.BlockedELL((np.ones((2, 3)), [[0]]), shape=(2, 4))),
        ("Mb = 2", lambda: jsr.BlockedELL((np.eye(2), [[0]]), shape=(3, 4))),
        (
            "one blocksize",
            lambda: jsr.stack([jsr.BSR.fromdense(np.eye(4), blocksize=b) for b in (1, 2)]),
        ),
    ],
)
def test_bad_input(message, build):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("format", BLOCKED)
@pytest.mark.parametrize(("size", "dtype"), [(3, "float32"), (16, "bfloat16")])
def test_garbage_in_any_leaf(backend, rng, format, size, dtype):
    a = format.fromdense(blocky(rng, (40, 50), size, dtype), blocksize=size)
    b, x = draw(rng, (50, 8), dtype), draw(rng, (40, 8), dtype)
    everything = jax.jit(lambda a: (a @ b, a.T @ x, jsr.sddmm(a, x, b.T).data))
    right = jax.device_get(everything(a))
    (data, *leaves), tree = jax.tree.flatten(a)
    for _ in range(8):
        spoiled = [
            jnp.asarray(garbage(rng, leaf) if rng.random() < 0.4 else leaf) for leaf in leaves
        ]
        jax.block_until_ready(everything(tree.unflatten([data, *spoiled])))
    for before, after in zip(right, everything(a), strict=True):
        assert_equal(after, before)


def test_a_blocked_ell_without_rows_keeps_its_block_size():
    built = jsr.BlockedELL((np.zeros((0, 12)), np.zeros((0, 3), int)), shape=(0, 8))
    for a in (built, jsr.BlockedELL.fromdense(np.zeros((0, 8)), blocksize=4)):
        for same in (a, a.T, pickle.loads(pickle.dumps(a)), jsr.stack([a, a])):
            assert same.blocksize == (4, 4)
        assert_equal(a.T @ np.ones((0, 2)), np.zeros((8, 2)))
