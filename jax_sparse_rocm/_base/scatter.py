"""Sums at keys in plain JAX, in an order that is the same on every run."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from .arrays import Array
from .dtypes import is_inexact

type Keys = tuple[Array, ...]

# A sequential float32 sum of so many terms is off by at most about 4e-5; kMaxChain in C++.
MAX_CHAIN = 2**12


def sum_neighbours(keys: Keys, updates: Array, row_count: int) -> tuple[Keys, Array]:
    """Sums the updates of equal, neighbouring keys pairwise, with a segmented scan.

    The last of each keeps its key and gets the total. The others get the row `row_count`. An update
    without an equal neighbour is not changed, so a subnormal one survives.
    """
    index = jnp.arange(updates.shape[0], dtype=np.int32)

    def is_same(distance: Array, exists: Array) -> Array:
        for key in keys:
            exists &= key == jnp.roll(key, distance)
        return exists

    def double(step: Array, x: Array) -> Array:
        joins = is_same(1 << step, index >= 1 << step).reshape(-1, *[1] * (x.ndim - 1))
        return jnp.where(joins, x + jnp.roll(x, 1 << step, axis=0), x)

    totals = lax.fori_loop(0, (index.size - 1).bit_length(), double, updates)
    return (jnp.where(is_same(-1, index < index.size - 1), row_count, keys[0]), *keys[1:]), totals


def add_in_order(out: Array, keys: Keys, updates: Array) -> Array:
    """`out.at[keys].add(updates)` where equal keys are neighbours. A GPU's scatter has no order."""
    keys, totals = sum_neighbours(keys, updates, out.shape[0])
    return out.at[keys].add(totals, mode="drop")


def add_at(out: Array, keys: Keys, updates: Array) -> Array:
    """`add_in_order`, or a plain scatter for integers, whose sums are exact in any order."""
    if is_inexact(out.dtype):
        return add_in_order(out, keys, updates)
    return out.at[keys].add(updates, mode="drop")
