"""No contents of an index array or a plan crash or hang a kernel. test_sanitizer.py reruns this."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import FORMATS, assert_equal, draw, with_rows

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base.status import is_status_word

# Kept whole or cut into pieces, and each way of loading a dense row.
PROBLEMS = [((40, 30), 1), ((40, 30), 6), ((40, 30), 32), ((5, 17_000), 3), ((5, 17_000), 20)]


def garbage(rng, x):
    """A corrupt copy of a leaf. A plan keeps its status word, so that the kernels do read it."""
    x = np.array(x)
    if not is_status_word(x[:1]).any():
        return corrupt_vector(rng, x)
    # The schedule's bounds and the other arrays of a plan are corrupted independently.
    status, *parts = np.split(x, [1, 32, *np.sort(rng.integers(32, max(x.size, 33), 3))])
    is_chosen = (rng.random(len(parts)) < 0.4) | (np.arange(len(parts)) == rng.integers(len(parts)))
    parts = [
        corrupt_vector(rng, x) if chosen else x for x, chosen in zip(parts, is_chosen, strict=True)
    ]
    return np.concatenate([status, *parts])


def corrupt_vector(rng, x):
    top = max(int(x.max(initial=0)), 1)
    choices = [
        rng.integers(-(2**31), 2**31, x.shape),
        rng.integers(-2, 2 * top + 2, x.shape),
        rng.choice([-(2**31), -1, 0, top, top + 1, 2**31 - 1], x.shape),
        rng.permutation(x),
        x[::-1],
        np.zeros_like(x),
    ]
    where = rng.random(x.shape) < rng.choice([0.05, 0.5, 1])
    return np.where(where, choices[rng.integers(len(choices))], x).astype(np.int32)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("shape", "n"), PROBLEMS)
@pytest.mark.sampled
def test_garbage_in_any_leaf(kernels, rng, format, shape, n):
    lengths = [9000, 0, 3, 8000, 70] if shape[0] == 5 else (rng.pareto(1, 40) * 4).astype(int) % 200
    # A GPU cuts the rows of narrower matrices too, and each row of a transpose is slow to emulate.
    shape = (shape[0], min(shape[1], 1200)) if kernels.startswith("wave") else shape
    a = with_rows(rng, lengths, shape[1], format=format)
    b, x = draw(rng, (shape[1], n)), draw(rng, (shape[0], n))

    @jax.jit
    def everything(a):
        pairs = (
            jax.vjp(lambda v, b, m=m: m.with_data(v) @ b, a.data, right)[1](left)
            for m, right, left in ((a, b, x), (a.T, x, b))
        )
        return a @ b, a.T @ x, jsr.sddmm(a, x, b.T).data, *next(pairs), *next(pairs)

    right = jax.device_get(everything(a))
    (data, *leaves), tree = jax.tree.flatten(a)
    for trial in range(2 * len(leaves) + 3):
        chosen = [trial // 2] if trial < 2 * len(leaves) else range(len(leaves))
        spoiled = [garbage(rng, x) if i in chosen else x for i, x in enumerate(leaves)]
        jax.block_until_ready(everything(tree.unflatten([data, *map(jnp.asarray, spoiled)])))
    for before, after in zip(right, everything(a), strict=True):
        assert_equal(after, before)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_traced_garbage_gives_nan_exactly_where_concrete_garbage_raises(kernels, rng, format):
    a = with_rows(rng, rng.integers(0, 9, 20), 20, "int32", format).astype("float32")
    b = draw(rng, (20, 5), "int32").astype("float32")

    def products(first, second):
        built = format((a.data, first, second), shape=a.shape)
        return built.todense(), built @ b, b.T @ built

    compiled = jax.jit(products)
    for trial in range(10):
        first, second = (np.asarray(x) for x in a.arrays[1:])
        first = garbage(rng, first)
        second = garbage(rng, second) if format is jsr.COO or trial % 2 else second
        try:
            expected = products(first, second)
        except ValueError:
            expected = [np.full(shape, np.nan) for shape in ((20, 20), (20, 5), (5, 20))]
        jax.tree.map(assert_equal, list(compiled(first, second)), list(expected))


@pytest.mark.parametrize("row", [np.int64([2**32]), np.int64([-(2**32)]), np.uint32([2**32 - 1])])
def test_a_traced_wide_index_does_not_wrap(x64, row):
    dense = jax.jit(lambda row: jsr.COO(([1.0], row, [0]), shape=(2, 1)).todense())(row)
    assert np.isnan(dense).all()
