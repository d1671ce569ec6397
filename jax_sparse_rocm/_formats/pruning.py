"""Prunes dense arrays to 2:4, and finds the groups that are not."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from .._base.arrays import Array, as_values, resize_matrix
from .._base.automatic_axes import with_automatic_axes
from .._base.indices import static_shape
from .._plans.calls import flipped
from .._plans.pruned import in_groups
from .bits import magnitudes, masked

# The 90 ways to keep two in each row and each column of a 4 x 4 tile.
_PAIRS = [[i in pair for i in range(4)] for pair in itertools.combinations(range(4), 2)]
_TILES = np.array([t for t in itertools.product(_PAIRS, repeat=4) if (np.sum(t, 0) == 2).all()])
# Tiles are scored so many at a time.
_TILE_BATCH = 2**16


def dense_matrix(w: Any, axis: Any) -> tuple[Array, bool]:
    """The checked array, and whether `axis` runs down its columns."""
    if hasattr(w, "todense"):
        raise TypeError("w is already sparse; see todense and asformat")
    w = w if isinstance(w, jax.Array) else as_values(w)
    if w.ndim < 2:
        raise ValueError(f"a matrix has at least two axes, but w has shape {w.shape}")
    static_shape(w.shape)
    meanings = {w.ndim - 2: True, w.ndim - 1: False, -2: True, -1: False}
    if w.ndim == 3:
        del meanings[1]  # It would mean the rows to NumPy, and the columns for one matrix.
    if not isinstance(axis, int | np.integer) or axis not in meanings:
        raise ValueError(
            f"axis must be -1 for W @ x, or -2 for x @ W, not {axis!r} for shape {w.shape}"
        )
    return w, meanings[int(axis)]


def largest_two(sizes: list[Array]) -> list[Array]:
    """For each of the four, whether it is among the two largest. The first wins a tie."""

    def beaten(i: int) -> Array:
        wins = [x >= sizes[i] if j < i else x > sizes[i] for j, x in enumerate(sizes) if j != i]
        return sum(x.astype(np.uint8) for x in wins)

    return [beaten(i) < 2 for i in range(4)]


def overfull(w: Array, axis: int) -> Array:
    """For each group along axis -1 or -2, whether it has more than two nonzero elements."""
    return sum((x != 0).astype(np.uint8) for x in in_groups(magnitudes(w), axis)) > 2


def _strip_mask(w: Array) -> Array:
    mask = jnp.stack(largest_two(in_groups(magnitudes(w))), axis=-1)
    return mask.reshape(*w.shape[:-1], 4 * mask.shape[-2])[..., : w.shape[-1]]


def _tile_mask(w: Array) -> Array:
    (*batch, m, k), w = w.shape, lax.stop_gradient(w)
    sizes = abs(w.astype(jnp.promote_types(w.dtype, np.float32) if w.dtype.itemsize > 1 else "f4"))
    # No sum may overflow, and NaN counts as the largest number.
    sizes = jnp.nan_to_num(sizes, nan=jnp.finfo(sizes.dtype).max) / 16
    down, across = -(-m // 4), -(-k // 4)
    sizes = resize_matrix(sizes, 4 * down, 4 * across)
    tiles = sizes.reshape(*batch, down, 4, across, 4).swapaxes(-2, -3)
    patterns = _TILES.reshape(-1, 16).astype(sizes.dtype)

    def best(tile: Array) -> Array:
        # A large element hides small ones in a sum. It drops out of a comparison with the best so
        # far, if both keep it.
        dot, masks = functools.partial(jnp.dot, precision="highest"), jnp.asarray(patterns > 0)
        kept = masks[dot(patterns, tile).argmax()]
        for _ in range(2):
            won, lost = jnp.where(kept, 0, tile), jnp.where(kept, tile, 0)
            kept = masks[(dot(patterns, won) - dot(1 - patterns, lost)).argmax()]
        return kept

    chosen = lax.map(best, tiles.reshape(-1, 16), batch_size=_TILE_BATCH)
    mask = chosen.reshape(tiles.shape).swapaxes(-2, -3)
    return mask.reshape(sizes.shape)[..., :m, :k]


_MASKS = {"strip": _strip_mask, "tile": _tile_mask}


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
@with_automatic_axes
def _prune(w: Array, by_columns: bool, method: str) -> Array:
    mask = flipped(_MASKS[method](flipped(w, by_columns)), by_columns) if w.size else True
    return masked(w, mask)


def prune24(w: ArrayLike, axis: int = -1, method: str = "strip") -> jax.Array:
    """`w[..., M, K]` with all but two of each four along `axis` set to zero, as a dense array.

    `axis` is the contracted one of the last two: -1 for `W @ x`, -2 for `x @ W`. "strip" keeps
    the two largest magnitudes, the first on a tie. "tile" keeps the largest total in each 4 x 4
    tile that has two in every row and column, so the result is 2:4 along both axes.
    """
    if not isinstance(method, str) or method not in _MASKS:
        raise ValueError(f"method must be 'strip' or 'tile', not {method!r}")
    return _prune(*dense_matrix(w, axis), method)


@functools.partial(jax.jit, static_argnums=1, inline=True)
@with_automatic_axes
def _is_24(w: Array, by_columns: bool) -> Array:
    return ~overfull(w, -1 - by_columns).any()


def is_24(w: ArrayLike, axis: int = -1) -> jax.Array:
    """Whether `w[..., M, K]` has at most two nonzeros in each four along `axis`, as one bool."""
    return _is_24(*dense_matrix(w, axis))
