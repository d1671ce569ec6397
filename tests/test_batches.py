"""Batches, by `vmap` and by leading axes. Each is one custom call."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    FORMATS,
    A,
    B,
    V,
    Y,
    assert_equal,
    assert_trees_close,
    draw,
    kernel_calls,
    matmul,
    skewed,
    with_rows,
)

import jax_sparse_rocm as jsr


def assert_one_call(backend, name, function, *args):
    if backend != "reference":
        text = jax.jit(function).lower(*args).as_text()
        assert kernel_calls(text) == [name]
        assert "while" not in text


def some_stack(rng, format, count=3, shape=(9, 7)):
    return jsr.stack([skewed(rng, shape, format=format) for _ in range(count)])


def test_the_small_example(backend):
    a = jsr.CSR.fromdense(A)
    assert_equal(jax.vmap(lambda b: a @ b)(jnp.stack([B, 2 * B])), [Y, 2 * Y])
    assert_equal(jax.vmap(lambda v: a.with_data(v) @ B)(jnp.stack([V, -V])), [Y, -Y])

    def loss(v):
        return (jax.vmap(lambda column: a.with_data(v) @ column, 1, 1)(B) ** 2).sum()

    assert_equal(jax.grad(loss)(V), [54, 190, 44, 92])


@pytest.mark.parametrize("mapped", list(itertools.product([False, True], repeat=3))[1:], ids=str)
@pytest.mark.sampled
def test_any_operands_on_any_axis(backend, rng, mapped):
    format = FORMATS[sum(mapped) - 1]
    stack = some_stack(rng, format)
    patterns = jax.tree.map(lambda x: x.T if mapped[0] else x[0], stack)
    values = draw(rng, (stack.nse, 3) if mapped[1] else stack.nse)
    b = draw(rng, (7, 3, 12) if mapped[2] else (7, 12))
    axes = tuple(1 if is_mapped else None for is_mapped in mapped)

    def mapped_product(product):
        return jax.vmap(lambda a, v, b: product(a.with_data(v), b), axes, out_axes=2)

    def with_gradients(product):
        y, back = jax.vjp(lambda v, b: mapped_product(product)(patterns, v, b), values, b)
        return y, back(y)

    assert_trees_close(
        with_gradients(lambda a, b: a @ b), with_gradients(lambda a, b: matmul(a.todense(), b))
    )
    assert_one_call(backend, "spmm", mapped_product(lambda a, b: a @ b), patterns, values, b)


@pytest.mark.parametrize("n", [1, 16])
@pytest.mark.slow
def test_nested_over_different_operands(backend, rng, n):
    stack = some_stack(rng, jsr.CSR)
    values, b = draw(rng, (2, stack.nse)), draw(rng, (4, n, 9))

    def nested(product):
        def one(a, v, b):
            return product(b, a.with_data(v))

        for axes in ((0, None, None), (None, None, 0), (None, 0, None)):
            one = jax.vmap(one, axes)
        return one

    def with_gradients(product):
        y, back = jax.vjp(lambda v, b: nested(product)(stack, v, b), values, b)
        return y, back(y)

    assert_trees_close(
        with_gradients(lambda b, a: b @ a), with_gradients(lambda b, a: matmul(b, a.todense()))
    )
    assert_one_call(backend, "spmm", nested(lambda b, a: b @ a), stack, values, b)


@pytest.mark.parametrize(
    "axes", [(0, None, None), (None, 0, None), (None, None, 2), (0, 0, 2)], ids=str
)
def test_sddmm(backend, rng, axes):
    stack = some_stack(rng, jsr.COO)
    args = [stack, draw(rng, (3, 9, 16)), draw(rng, (16, 7, 3))]
    args = [
        x if axis is not None else jax.tree.map(lambda leaf, i=i: jnp.take(leaf, 0, i), x)
        for x, axis, i in zip(args, axes, (0, 0, 2), strict=True)
    ]
    ours = jax.vmap(lambda a, x, y: jsr.sddmm(a, x, y).data, axes)
    dense = jax.vmap(lambda a, x, y: matmul(x, y).at[a.coords].get(fill_value=0, mode="fill"), axes)
    assert_trees_close(ours(*args), dense(*args))
    assert_one_call(backend, "sddmm", ours, *args)


def test_only_some_index_arrays_are_mapped(backend):
    def product(indices):
        return jsr.CSR((V, indices, np.array([0, 2, 2, 4])), shape=(3, 4)) @ B

    assert_equal(
        jax.vmap(product)(jnp.array([[0, 2, 1, 3], [2, 0, 1, 0]])), [Y, [[11, 14], [0, 0], [8, 10]]]
    )


@pytest.mark.parametrize("format", FORMATS)
def test_leading_axes_broadcast_as_in_matmul(backend, rng, format):
    stack = some_stack(rng, format)
    heads = stack.with_data(draw(rng, (2, 3, stack.nse)))
    assert heads.shape == (2, 3, 9, 7)
    for a, shape in (
        (stack, (7,)),
        (stack, (5, 1, 7, 4)),
        (heads, (3, 7, 2)),
        (heads, (2, 1, 7, 9)),
    ):
        b = draw(rng, shape)
        assert_trees_close(a @ b, matmul(a.todense(), b))
    x = draw(rng, (2, 1, 5, 9))
    assert_trees_close(x @ stack, matmul(x, stack.todense()))


def test_vmap_over_a_matrix_with_more_values_than_patterns(backend, rng):
    """The batch that vmap adds must not be mistaken for the heads, even at equal sizes."""
    stack, b = some_stack(rng, jsr.CSR), draw(rng, (7, 2))
    values = draw(rng, (3, stack.nse))
    mapped = jax.vmap(lambda a: a.with_data(values))(stack)
    expected = jax.vmap(lambda a: matmul(a.with_data(values).todense(), b))(stack)
    assert mapped.shape == (3, 3, 9, 7)
    assert_trees_close(mapped @ b, expected)
    assert_trees_close(jsr.CSR(mapped.arrays, shape=mapped.shape) @ b, expected)


@pytest.mark.parametrize("left", [False, True])
def test_a_batch_of_vectors_with_an_epilogue(backend, rng, left):
    a = skewed(rng, (9, 9))
    xs = draw(rng, (4, 5, 2, 9) if left else (4, 5, 9, 2))
    c, bias = draw(rng, xs.shape[1:]), draw(rng, xs.shape[-1])
    operands = (lambda a: (xs, a)) if left else (lambda a: (a, xs))
    ours = jsr.spmm(*operands(a), c, alpha=2.0, bias=bias)
    assert_trees_close(ours, 2 * np.asarray(matmul(*operands(a.todense()))) + c + bias)


def test_a_batch_of_rows_that_are_cut(backend, rng):
    lengths = [[9000, 3, 12_000], [5, 0, 2], [0, 20_000, 1]]
    stack = jsr.stack([with_rows(rng, each, 17_000, "int32") for each in lengths])
    b = draw(rng, (3, 17_000, 5), "int32")
    assert_equal(stack @ b, np.asarray(stack.todense()) @ b)


@pytest.mark.parametrize(
    ("n", "dtype"), [(1, "float32"), (5, "bfloat16"), (16, "float32"), (264, "float16")]
)
def test_many_tiny_matrices(backend, rng, n, dtype):
    count = 2500 if backend == "gpu" else 80  # Enough to fill the device.
    dense = draw(rng, (count, 15, 14), "int8") % 3 * (rng.random((count, 15, 14)) < 0.3)
    a, b = jsr.COO.fromdense(dense).astype(dtype), draw(rng, (count, 14, n), "int8") % 4
    assert_equal(jsr.spmm(a, b.astype(jnp.dtype(dtype)), bias=1), dense.astype(int) @ b + 1)
    assert_equal(a @ b[0].astype(jnp.dtype(dtype)), dense.astype(int) @ b[0])


def test_an_empty_batch(backend):
    assert (jsr.CSR.fromdense(A) @ jnp.ones((0, 4, 2))).shape == (0, 3, 2)
    assert (jsr.CSR.fromdense(jnp.ones((0, 3, 4))) @ B).shape == (0, 3, 2)


@pytest.mark.parametrize("count", [65_535, 65_536, 65_537, 98_305])
@pytest.mark.parametrize("shared", ["a", "b", "pattern", "nothing"])
def test_counts_past_the_grids_limit(backend, count, shared):
    """As in rocSPARSE's suite, with a pattern for each product as well."""
    i = np.arange(count, dtype=np.float32).reshape(-1, 1, 1)
    n = 8 if shared == "a" else 1  # Wide enough to stay a batch.
    values = np.float32([2]) if shared == "a" else i[:, 0] % 7
    row = np.arange(count)[:, None] % 2 if shared == "nothing" else np.array([0])
    a = jsr.COO((values, row, np.array([0])), shape=(2, 1))
    b = np.ones((1, n), "f4") if shared == "b" else i * np.ones(n, "f4")
    assert_equal(a @ b, (np.arange(2) == row)[..., None] * values[..., None] * b)


def test_sddmm_past_the_grids_limit(backend):
    x = jnp.arange(65_537.0).reshape(-1, 1, 1)
    assert_equal(jsr.sddmm(jsr.COO.fromdense([[1.0]]), x, jnp.full((1, 1), 2.0)).data, 2 * x[:, 0])


@pytest.mark.slow
def test_more_column_panels_than_the_grid_has(backend):
    b = jnp.arange(65_536 * 64 + 4.0)[None]
    assert_equal(jsr.CSR.fromdense([[2.0]]) @ b, 2 * b)


def test_too_many_batch_axes():
    with pytest.raises(ValueError, match="at most 8 axes"):
        jsr.CSR.fromdense(A) @ jnp.ones((2,) * 9 + (4, 1))
