"""The plan of the entry kernels: for each orientation, a walk over the entries row by row.

A plan holds no values and nothing about a device, and its shapes depend only on the matrix's shape
and `nse`. Every array has the pattern's batch axes and then one axis of its own.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import STATIC, Array, broadcast_batch, namespace, take
from .._base.segments import read_segments
from .grouping import Groups, expand_runs, group

# Class c holds the rows of at most 2^(31 - c) entries that no later class takes (kClasses in C++).
CLASSES = 30
_CHUNK_ROWS = 2**16


class Walk(NamedTuple):
    """Any field may be a `Segment` of a plan leaf; `read_segments` gives arrays."""

    indptr: Array
    indices: Array  # an index out of range marks padding, as does lying past indptr[-1]
    schedule: Array  # the CLASSES + 1 bounds of the length classes, then the rows class by class
    positions: Array = None  # where each entry's value lies; None if they lie in walk order
    rows: Array = None  # each entry's row, past the last for padding; not every walk has it


def _classify_rows(indptr: Array) -> Array:
    # The bit length of length - 1 is its float's exponent, once rounding up is ruled out.
    bits = namespace(indptr).maximum(indptr[..., 1:] - indptr[..., :-1], 3) - 1
    bits &= ~(bits >> 1)
    return 157 - (bits.astype(np.float32).view(np.int32) >> 23)


def schedule(indptr: Array, out: Array = None) -> Array:
    """Orders the rows by length class, which is what GPU kernels balance their work by.

    `out` is a host vector for the result, with which the only temporary is the classes.
    """
    if out is None:
        classes = group(_classify_rows(indptr), CLASSES)
        return namespace(indptr).concatenate([classes.offsets, classes.order], axis=-1)
    keys = np.empty(indptr.size - 1, np.int32)
    for start in range(0, keys.size, _CHUNK_ROWS):
        keys[start : start + _CHUNK_ROWS] = _classify_rows(indptr[start : start + _CHUNK_ROWS + 1])
    group(keys, CLASSES, out=Groups(out[: CLASSES + 1], out[CLASSES + 1 :], out[:0]))
    return out


def walk_by(keys: Array, count: int, labels: Array) -> Walk:
    """The walk whose `count` rows are given by `keys`, and its columns by `labels`."""
    indptr, positions, indices = group(keys, count, labels)
    return Walk(indptr, indices, schedule(indptr), positions)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EntryPlan:
    """What the primitives know of a CSR, CSC or COO matrix.

    At least one walk lists its rows, and is called the first. The other may be missing.
    """

    by_row: Walk | None
    by_col: Walk | None
    shape: tuple[int, int] = dataclasses.field(metadata=STATIC)

    @property
    def T(self) -> "EntryPlan":
        return EntryPlan(self.by_col, self.by_row, self.shape[::-1])

    @property
    def is_transposed(self) -> bool:
        """Whether the first walk is the one by columns."""
        return self.by_row is None or self.by_row.rows is None

    @property
    def first(self) -> Walk:
        walk = self.by_col if self.is_transposed else self.by_row
        assert walk is not None
        return walk

    @property
    def nse(self) -> int:
        return self.first.indices.shape[-1]

    def walk(self) -> Walk:
        """The walk by rows. If the matrix was built without it, the program derives it."""
        if self.by_row is not None:
            return self.by_row
        batch = np.broadcast_shapes(*(x.shape[:-1] for x in jax.tree.leaves(self)))
        first = jax.tree.map(lambda x: broadcast_batch(x, batch), read_segments(self.first))
        walk = walk_by(first.indices, self.shape[0], first.rows)
        if first.positions is None:
            return walk
        return walk._replace(positions=take(first.positions, walk.positions))

    def has_row_longer_than(self, log_length: int) -> Array:
        """Whether any row of the batch has more than 2^log_length entries, which is at least 4."""
        return (read_segments(self.walk().schedule)[..., 31 - log_length] > 0).any()

    def entries(self) -> tuple[Array, Array, Array]:
        """Rows, columns and value positions of an unbatched plan, by row. Padding has column K."""
        walk, (m, k) = read_segments(self.walk()), self.shape
        rows = expand_runs(walk.indptr, self.nse) if walk.rows is None else walk.rows
        cols = jnp.where((rows < m) & (walk.indices >= 0), jnp.minimum(walk.indices, k), k)
        in_order = jnp.arange(self.nse, dtype=np.int32)
        return rows, cols, in_order if walk.positions is None else walk.positions
