"""A matrix's two plan leaves, one for each orientation: a status word, and then a walk's arrays.

A leaf without a walk is its status word alone. The number of leaves never depends on the plan, so a
checkpoint's can be skipped without knowing their layout.
"""

import bisect
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import Array, broadcast_batch, copied, empty, is_traced
from .._base.segments import Segment
from .entries import CLASSES, EntryPlan, Walk, schedule
from .grouping import Groups, expand_runs, group

type PlanLeaves = tuple[Array, Array]

# The fields that a leaf holds, in order. CSR's own arrays are the rest of its major walk.
_MAJOR = ("schedule", "rows")
_MINOR = ("schedule", "indptr", "indices", "positions")
_COORDINATE = (*_MINOR, "rows")
# In words. The schedule follows the status word at once, so that its bounds share that cache line.
_ALIGNMENT = 16


class _Layout(NamedTuple):
    fields: tuple[str, ...]
    row_count: int
    nse: int

    def find_ranges(self) -> dict[str, slice]:
        lengths = {"schedule": CLASSES + 1 + self.row_count, "indptr": self.row_count + 1}
        ranges, end = {}, 1
        for field in self.fields:
            length = lengths.get(field, self.nse)
            start = end + -end % _ALIGNMENT if length and field != "schedule" else end
            ranges[field], end = slice(start, start + length), start + length
        return ranges

    @property
    def size(self) -> int:
        return self.find_ranges()[self.fields[-1]].stop

    def view(self, leaf: Array) -> Walk | None:
        if leaf.shape[-1:] == (1,):
            return None
        if leaf.shape[-1:] != (self.size,):
            raise ValueError(
                f"the matrix is invalid: a plan of shape {leaf.shape} belongs to another format, "
                "shape, nse or release; see jsr.migrate_checkpoint"
            )
        segments = {
            k: Segment(leaf, v.start, v.stop - v.start) for k, v in self.find_ranges().items()
        }
        return Walk(None, None, None)._replace(**segments)

    def allocate(self, batch: tuple[int, ...]) -> tuple[np.ndarray, Walk]:
        """A host leaf whose alignment gaps are zero, and views of its fields."""
        leaf, ranges, end = empty((*batch, self.size), np.int32), self.find_ranges(), 1
        for field in ranges.values():
            leaf[..., end : field.start], end = 0, field.stop
        return leaf, Walk(None, None, None)._replace(**{k: leaf[..., v] for k, v in ranges.items()})

    def pack(self, status: Array, walk: Walk) -> Array:
        batch, ranges = status.shape[:-1], self.find_ranges()
        if not is_traced(status, *walk):
            leaf, views = self.allocate(batch)
            leaf[..., :1] = status
            for field in ranges:
                getattr(views, field)[...] = getattr(walk, field)
            return leaf
        parts, end = [status], 1
        for field, where in ranges.items():
            gap = np.zeros((*batch, where.start - end), np.int32)
            parts, end = [*parts, gap, broadcast_batch(getattr(walk, field), batch)], where.stop
        return jnp.concatenate([x for x in parts if x.shape[-1]], axis=-1)

    def build(self, status: Array, indptr: Array, keys: Array, labels: Array) -> tuple[Array, Walk]:
        """The leaf and its arrays, from an `indptr`, or else from `keys` and `labels` to sort.

        One concrete pattern is built in place, so that it needs little memory beside the leaf.
        """
        is_in_place = status.ndim == 1 and not is_traced(status, indptr, keys, labels)
        leaf, out = self.allocate(()) if is_in_place else (None, Walk(None, None, None))
        positions = indices = rows = None
        if indptr is None:
            targets = Groups(out.indptr, out.positions, out.indices) if is_in_place else None
            indptr, positions, indices = group(keys, self.row_count, labels, targets)
        if "rows" in self.fields:
            rows = expand_runs(indptr, self.nse, out.rows)
        walk = Walk(indptr, indices, schedule(indptr, out.schedule), positions, rows)
        if leaf is None:
            return self.pack(status, walk), walk
        leaf[:1] = status
        return leaf, walk


def build_compressed_plan(
    indices: Array, indptr: Array, shape: tuple[int, int], statuses: PlanLeaves, has_minor: bool
) -> PlanLeaves:
    """The major and the minor leaf of a CSR of this shape."""
    nse = indices.shape[-1]
    major, walk = _Layout(_MAJOR, shape[0], nse).build(statuses[0], indptr, None, None)
    if not has_minor:
        return major, statuses[1]
    return major, _Layout(_MINOR, shape[1], nse).build(statuses[1], None, indices, walk.rows)[0]


def view_compressed_plan(
    indices: Array, indptr: Array, shape: tuple[int, int], leaves: PlanLeaves
) -> EntryPlan:
    major = _Layout(_MAJOR, shape[0], indices.shape[-1]).view(leaves[0])
    if major is None:
        raise ValueError("the matrix is invalid: its plan belongs to another format")
    minor = _Layout(_MINOR, shape[1], indices.shape[-1]).view(leaves[1])
    return EntryPlan(major._replace(indptr=indptr, indices=indices), minor, shape)


def build_coordinate_plan(
    row: Array, col: Array, shape: tuple[int, int], statuses: PlanLeaves, has_minor: bool
) -> PlanLeaves:
    """The leaves by rows and by columns of a COO. They are alike, so `T` only swaps them."""
    by_row = _Layout(_COORDINATE, shape[0], row.shape[-1]).build(statuses[0], None, row, col)[0]
    if not has_minor:
        return by_row, statuses[1]
    by_col = _Layout(_COORDINATE, shape[1], row.shape[-1]).build(statuses[1], None, col, row)[0]
    return by_row, by_col


def pack_coordinate_plan(sort: Groups, status: Array) -> Array:
    """One leaf of a concrete, unbatched COO whose sort is known. Its order may be None."""
    indptr, order, labels = sort
    indptr, nse = copied(indptr, np.int32), labels.size
    order = np.arange(nse, dtype=np.int32) if order is None else order
    walk = Walk(indptr, labels, schedule(indptr), order, expand_runs(indptr, nse))
    return _Layout(_COORDINATE, indptr.size - 1, nse).pack(status, walk)


def view_coordinate_plan(nse: int, shape: tuple[int, int], leaves: PlanLeaves) -> EntryPlan:
    by_row, by_col = (
        _Layout(_COORDINATE, n, nse).view(x) for n, x in zip(shape, leaves, strict=True)
    )
    if by_row is None and by_col is None:
        raise ValueError("the matrix is invalid: its plan belongs to another format")
    return EntryPlan(by_row, by_col, shape)


def make_empty_plan(row_count: int) -> Array:
    """The shape of a COO's leaf that has no entries."""
    return jax.ShapeDtypeStruct((_Layout(_COORDINATE, row_count, 0).size,), np.int32)


def count_rows_of_empty_plan(leaf: Array) -> int:
    """The number of rows of a COO's leaf that has no entries, from its length."""
    size = leaf.shape[-1]
    return bisect.bisect_left(range(size), size, key=lambda n: _Layout(_COORDINATE, n, 0).size)
