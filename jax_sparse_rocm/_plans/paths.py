"""The paths i -> k -> j through two sparse matrices, in plain JAX and a block at a time.

There may be far more of them than either matrix or the product has entries, and more than 2^31.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.arrays import Array
from .entries import Walk
from .grouping import expand_runs


class Paths(NamedTuple):
    """A block of paths, in the order of the outer walk. An unused place has row M and column N."""

    row: Array
    col: Array
    outer: Array  # the entry (i, k), by its place in the walk
    inner: Array  # the entry (k, j)


def coordinates(walk: Walk, cols: int) -> tuple[Array, Array]:
    """The row and column of each entry of an unbatched walk. Padding is at `(M, cols)`."""
    rows, col = walk.indptr.size - 1, walk.indices
    row = expand_runs(jnp.asarray(walk.indptr), col.size)
    stored = (row < rows) & (col >= 0) & (col < cols)
    return jnp.where(stored, row, rows), jnp.where(stored, col, cols)


def fold_paths[Tree](
    step: Callable[[Tree, Paths], Tree],
    start: Tree,
    outer: Walk,
    inner: Walk,
    cols: int,
    size: int,
    goes_on: Callable[[Tree], Array] = lambda _: True,
) -> Tree:
    """Folds `step` over blocks of `size` paths, at least once. Each walk has room for an entry."""
    rows, depth, nse = outer.indptr.size - 1, inner.indptr.size - 1, outer.indices.size
    row, k = coordinates(outer, depth)
    begin = inner.indptr[k]
    length = jnp.maximum(inner.indptr[jnp.minimum(k + 1, depth)] - begin, 0)
    place = lax.iota(np.int32, size)

    def block(state: tuple[Tree, Array, Array]) -> tuple[Tree, Array, Array]:
        carry, first, done = state  # So many paths of the entry `first` are done.
        window = first + jnp.minimum(place, nse - first)
        left = length.at[window].get(mode="fill", fill_value=0).at[0].add(-done)
        # The sum reaches `size` before it can wrap, and the running maximum holds it there.
        ends = lax.cummax(jnp.minimum(left.astype(np.uint32).cumsum(dtype=np.uint32), size))
        bounds = jnp.append(-done, ends.astype(np.int32))
        which = expand_runs(bounds, size)
        taken, within = jnp.minimum(which, nse - first), place - bounds[which]
        entry = first + taken
        second = begin[entry] + within
        col = inner.indices[second]
        used = (which < size) & (col >= 0) & (col < cols)
        paths = Paths(jnp.where(used, row[entry], rows), jnp.where(used, col, cols), entry, second)
        return step(carry, paths), entry[-1], jnp.where(which[-1] < size, within[-1] + 1, 0)

    zero = jnp.zeros_like(begin[0])
    return lax.while_loop(lambda s: (s[1] < nse) & goes_on(s[0]), block, (start, zero, zero))[0]
