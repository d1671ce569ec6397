"""The parts of a plan that the CPU's products do not exercise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_equal

from jax_sparse_rocm._base import scatter
from jax_sparse_rocm._plans import entries, grouping


@pytest.mark.parametrize("count", [0, 10, 255, 256, 65535, 65536])
def test_both_sorts_agree(rng, count):
    keys, labels = rng.integers(-2, 12, (2, 3, 50), np.int32)
    keys[:, ::2] += count - 10
    on_host = grouping.group(keys, count, labels)
    assert jax.tree.all(
        jax.tree.map(np.array_equal, on_host, grouping.comparison_sort(keys, labels, count=count))
    )


@pytest.mark.parametrize("size", [1, 1025, 3000, 2**20 + 7])
@pytest.mark.parametrize("kind", ["random", "sorted", "padded", "one fall"])
def test_the_counting_sort_against_numpys(rng, size, kind):
    keys, labels = rng.integers(-2, 52, (2, size), np.int32)
    if kind != "random":
        keys = np.sort(keys // 2 * 2 % 50)
    if kind == "padded":
        keys[-3:] = [70, -1, 50][:size]
    if kind == "one fall":
        keys[min(1024, size - 1)] = -1 if size > 1025 else 0
    inside = np.where((keys >= 0) & (keys < 50), keys, 50)
    order, found = np.argsort(inside, kind="stable"), grouping.group(keys, 50, labels)
    assert_equal(found.offsets, np.searchsorted(inside[order], np.arange(51)))
    assert_equal(found.order, order)
    assert_equal(found.labels, labels[order])


@pytest.mark.parametrize("spare", [0, 5, 40])
@pytest.mark.parametrize("runs", [0, 30])
def test_every_way_to_expand_runs(rng, runs, spare):
    lengths = rng.choice([0, 0, 1, 15, 16, 17, 40], (2, runs))
    indptr = np.pad(lengths.cumsum(1), ((0, 0), (1, 0))).astype(np.int32)
    size = int(indptr.max()) + spare
    expected = [np.repeat(np.arange(runs + 1), [*x, size - x.sum()]) for x in lengths]
    for expand in (grouping.expand_runs, grouping.find_runs):
        assert_equal(expand(indptr, size), expected)
        assert_equal(jax.jit(jax.vmap(lambda x, f=expand: f(x, size)))(indptr), expected)


def test_length_classes_are_exact_where_floats_are_not():
    for length in (0, 4, 5, 2**24 + 1, 2**26 - 1, 2**26, 2**26 + 1, 2**31 - 1):
        bounds = entries.schedule(np.int32([0, length]))[: entries.CLASSES + 1]
        assert bounds.argmax() - 1 == 31 - max((length - 1).bit_length(), 2)


def test_the_accelerators_ordered_scatter(rng):
    row = np.sort(rng.integers(0, 8, 100))
    updates, expected = rng.integers(-9, 9, (100, 3)), np.zeros((8, 3))
    np.add.at(expected, row, updates)
    assert_equal(
        scatter.add_in_order(jnp.zeros((7, 3), int), (jnp.asarray(row),), jnp.asarray(updates)),
        expected[:7],
    )
