"""The sparse-sparse product in plain JAX, for platforms and dtypes that have no kernel."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.arrays import Array, map_batch
from .._base.scatter import add_at
from .._base.segments import read_segments
from .._plans.entries import Walk
from .._plans.paths import Paths, coordinates, fold_paths
from .._plans.spgemm_call import Traversal

# A block has as many paths as the three matrices have entries, within these bounds.
_LEAST_BLOCK, _LARGEST_BLOCK = 2**12, 2**20


def spgemm(t: Traversal, items: int) -> Array:
    """The values of a call whose batch has so many items."""
    entries = sum(walk.indices.shape[-1] for walk in t[:3])
    size = min(max(entries, _LEAST_BLOCK // items), _LARGEST_BLOCK)
    one = functools.partial(_one, cols=t.cols, pulls=t.pulls, size=size)
    return map_batch(one, t.source.ndim - 1, *read_segments(t[:5]))


def _one(
    outer: Walk,
    inner: Walk,
    table: Walk,
    source: Array,
    values: Array,
    *,
    cols: int,
    pulls: bool,
    size: int,
) -> Array:
    nse = table.indices.size
    entries = coordinates(table, cols)
    row, col, order = lax.sort((*entries, lax.iota(np.int32, nse)), num_keys=3)

    def slots(i: Array, j: Array) -> Array:
        """The first of the sorted entries at each (i, j), or nse if there is none."""

        def halve(step: Array, below: Array) -> Array:
            further = below + jnp.minimum(1 << (nse.bit_length() - 1 - step), nse - below)
            r, c = row[further - 1], col[further - 1]
            return jnp.where((r < i) | ((r == i) & (c < j)), further, below)

        at = lax.fori_loop(np.int32(0), np.int32(nse.bit_length()), halve, jnp.zeros_like(i))
        return jnp.where((row[at] == i) & (col[at] == j) & (j < cols), at, nse)

    own, (given, result) = slots(*entries), (table, outer) if pulls else (outer, table)
    source = source if given.positions is None else source[given.positions]
    if pulls:
        source = add_at(jnp.zeros_like(source), (own[order],), source[order])

    def pull(sums: Array, paths: Paths) -> Array:
        at = slots(paths.row, paths.col)
        terms = jnp.where(at < nse, source[at] * values[paths.inner], 0)
        return add_at(sums, (paths.outer,), terms)

    def push(sums: Array, paths: Paths) -> Array:
        terms = source[paths.outer] * values[paths.inner]
        at, terms = lax.sort_key_val(slots(paths.row, paths.col), terms, is_stable=True)
        return add_at(sums, (at,), terms)

    zeros = jnp.zeros(result.indices.size, source.dtype)
    sums = fold_paths(pull if pulls else push, zeros, outer, inner, cols, size)
    sums = sums if pulls else sums.at[own].get(mode="fill", fill_value=0)
    return sums if result.positions is None else zeros.at[result.positions].set(sums, mode="drop")
