"""Sums one traced matrix's entries into a dense array. A subnormal without a duplicate survives."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.arrays import Array, find_batch_maximum
from .._base.dtypes import is_inexact
from .._base.scatter import MAX_CHAIN, Keys, sum_neighbours
from .._base.varying import by_platform


def add_sorted(out: Array, keys: Keys, updates: Array) -> Array:
    """`out` with the total of each key's updates, rounded to its dtype. No temporary is dense."""
    # XLA would take minutes to sort constants while it compiles.
    keys = lax.optimization_barrier(keys)
    row, col, order = lax.sort((*keys, lax.iota(np.int32, updates.size)), num_keys=3)
    keys, totals = sum_neighbours((row, col), updates[order], len(out))
    return out.at[keys].set(totals.astype(out.dtype), mode="drop", unique_indices=True)


def _add_unsorted(out: Array, keys: Keys, updates: Array) -> Array:
    """`add_sorted` for the CPU, whose sort is slow. The first update at each key is copied."""
    if not is_inexact(out.dtype):
        return out.at[keys].add(updates, mode="drop")
    # XLA would run a scatter of constants slowly while it compiles.
    (row, col), numbers = lax.optimization_barrier(keys), lax.iota(np.int32, updates.size)
    firsts = jnp.full(out.shape, updates.size, np.int32).at[row, col].min(numbers, mode="drop")
    first = firsts.at[row, col].get(mode="fill", fill_value=updates.size)

    def add_in_sequence(out: Array, updates: Array) -> Array:
        is_first, past = first == numbers, len(out)
        out = out.at[jnp.where(is_first, row, past), col].set(
            updates, mode="drop", unique_indices=True
        )
        return out.at[jnp.where(is_first, past, row), col].add(updates, mode="drop")

    if updates.size <= MAX_CHAIN:
        return add_in_sequence(out, updates)
    # Under vmap, a predicate for each item would run both branches.
    is_long = find_batch_maximum(jnp.zeros_like(numbers).at[first].add(1, mode="drop")) > MAX_CHAIN
    return lax.cond(is_long, lambda x, y: add_sorted(x, keys, y), add_in_sequence, out, updates)


def add_entries(out: Array, keys: Keys, updates: Array) -> Array:
    """`add_sorted`, by the faster way on each platform."""
    return by_platform(
        out,
        *keys,
        updates,
        cpu=lambda out, row, col, updates: [_add_unsorted(out, (row, col), updates)],
        default=lambda out, row, col, updates: [add_sorted(out, (row, col), updates)],
    )[0]
