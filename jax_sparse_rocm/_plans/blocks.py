"""The plan of the block kernels: an entry plan over the grid of blocks, and how the values lie."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.arrays import STATIC, Array, map_batch
from .._base.segments import read_segments
from .entries import EntryPlan, Walk, schedule
from .grouping import expand_runs
from .pruned import PrunedPlan


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BlockPlan:
    """What the primitives know of a BSR or Blocked-ELL matrix, whose values they see flattened.

    The values are `width` blocks side by side, and as many such bands as it takes. Element (i, j)
    of block p lies at
    `(p // width) * width * area + (p % width) * step + i * strides[0] + j * strides[1]`.
    """

    grid: EntryPlan
    shape: tuple[int, int] = dataclasses.field(metadata=STATIC)
    blocksize: tuple[int, int] = dataclasses.field(metadata=STATIC)
    width: int = dataclasses.field(metadata=STATIC)
    transposed: bool = dataclasses.field(metadata=STATIC)  # the blocks are stored by columns

    @property
    def T(self) -> "BlockPlan":
        shape, blocksize = self.shape[::-1], self.blocksize[::-1]
        return BlockPlan(self.grid.T, shape, blocksize, self.width, not self.transposed)

    @property
    def area(self) -> int:
        return self.blocksize[0] * self.blocksize[1]

    @property
    def nse(self) -> int:
        return self.grid.nse * self.area

    @property
    def step(self) -> int:
        return self.blocksize[0 if self.transposed else 1]

    @property
    def strides(self) -> tuple[int, int]:
        pitch = self.width * self.step
        return (1, pitch) if self.transposed else (pitch, 1)

    def expanded(self) -> EntryPlan:
        """The same matrix element by element, computed in the program, for the entry kernels."""
        rank = self.grid.first.indices.ndim - 1
        return EntryPlan(map_batch(lambda plan: plan._element_walk(), rank, self), None, self.shape)

    def _element_walk(self) -> Walk:
        walk, (bm, bk), (m, k) = read_segments(self.grid.walk()), self.blocksize, self.shape
        # The padding is one more row of blocks, which lies below the matrix.
        bounds = jnp.append(walk.indptr, np.int32(self.grid.nse))
        first, counts = bounds[:-1], jnp.diff(bounds)
        band, inner = divmod(lax.iota(np.int32, m + 1), bm)
        indptr = (first[band] * bm + inner * counts[band]) * bk

        # Each run of bk entries is one row of one block.
        runs = lax.iota(np.int32, self.grid.nse * bm)
        band = expand_runs(walk.indptr, self.grid.nse)[runs // bm]
        i, rank = divmod(runs - first[band] * bm, jnp.maximum(counts[band], 1))
        block = first[band] + rank
        place = block if walk.positions is None else walk.positions[block]
        start = place // self.width * (self.width * self.area) + place % self.width * self.step
        j, block_col = lax.iota(np.int32, bk)[None], walk.indices[block][:, None]
        cols = jnp.where((block_col >= 0) & (j < k - block_col * bk), block_col * bk + j, -1)
        positions = (start + i * self.strides[0])[:, None] + j * self.strides[1]
        rows = jnp.where(band < self.grid.shape[0], band * bm + jnp.minimum(i, m - band * bm), m)
        return Walk(indptr, cols.ravel(), schedule(indptr), positions.ravel(), jnp.repeat(rows, bk))

    def entries(self) -> tuple[Array, Array, Array]:
        return self.expanded().entries()


Plan = EntryPlan | BlockPlan | PrunedPlan
