"""Gives each device its entries and its plan. A process builds only those of its own devices."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from .._base.arrays import Array, resize
from .._base.indices import static_size
from .._plans.entries import EntryPlan, Walk, schedule, walk_by
from .._plans.exchange import Exchange
from .._plans.grouping import expand_runs, group
from .._plans.sharded import ShardedPlan, Side, part_length
from .entries import Entries

# Entries stay with their rows until a device has this many times its share. Every device is padded
# to the fullest, but moving entries costs a second exchange in each product.
_IMBALANCE = 1.25


def _part(index: Any, size: int) -> int:
    """The part that a shard's index names, if each has `size` elements of the last axis."""
    return (index[-1].start or 0) // size


class Devices(NamedTuple):
    """The positions along a mesh axis, called parts. All devices of a part hold the same."""

    mesh: Mesh
    axis: str

    @property
    def parts(self) -> int:
        return self.mesh.shape[self.axis]

    def holders(self) -> list[frozenset[int]]:
        """The processes that have each part."""
        devices = np.moveaxis(self.mesh.devices, self.mesh.axis_names.index(self.axis), 0)
        return [
            frozenset(d.process_index for d in part) for part in devices.reshape(self.parts, -1)
        ]

    def local(self) -> list[int]:
        return [p for p, holders in enumerate(self.holders()) if jax.process_index() in holders]

    def sharding(self, rank: int) -> NamedSharding:
        return NamedSharding(self.mesh, jax.P(*[None] * (rank - 1), self.axis))

    def joined(self, trees: Mapping[int, Any]) -> Any:
        """The local parts' trees as one, whose leaves are theirs end to end along the last axis."""

        def join(*leaves: np.ndarray) -> jax.Array:
            pieces, (*batch, size) = dict(zip(trees, leaves, strict=True)), leaves[0].shape
            shape, sharding = (*batch, size * self.parts), self.sharding(len(batch) + 1)
            return jax.make_array_from_callback(shape, sharding, lambda at: pieces[_part(at, size)])

        return jax.tree.map(join, *trees.values())

    def largest(self, vectors: Mapping[int, np.ndarray]) -> np.ndarray:
        """The elementwise maximum over all parts, those of other processes too."""
        if all(len(holders) == jax.process_count() for holders in self.holders()):
            return np.max(list(vectors.values()), axis=0)
        every = jax.jit(jnp.asarray, out_shardings=NamedSharding(self.mesh, jax.P()))
        return np.asarray(every(self.joined(vectors))).reshape(self.parts, -1).max(0)


def _balanced(row: np.ndarray, owned: int, groups: list[list[int]]) -> np.ndarray:
    """Each entry's part. Within a group of parts, the full ones pass entries to the others."""
    part = row // np.int32(owned)
    loads = np.bincount(part, minlength=sum(map(len, groups)))
    uneven = [
        each for each in groups if loads[each].max() > np.ceil(_IMBALANCE * loads[each].mean())
    ]
    if not uneven:
        return part
    # Longest rows first: they shed the most entries for each row of sums that must return.
    order, starts = np.lexsort((row, -np.bincount(row)[row], part)), np.cumsum(loads) - loads
    for members in uneven:
        share = -(-loads[members].sum() // len(members))
        excess = np.maximum(loads[members] - share, 0)
        moving = np.concatenate(
            [order[starts[p] :][:n] for p, n in zip(members, excess, strict=True)]
        )
        room = np.maximum(share - loads[members], 0)
        part[moving] = np.repeat(members, room)[: moving.size]
    return part


class _Touched(NamedTuple):
    """The rows or the columns of one part's entries."""

    indices: np.ndarray
    part: int
    owned: int
    foreign: np.ndarray  # those that other parts own, in order and once each

    @classmethod
    def of(cls, indices: np.ndarray, part: int, owned: int) -> "_Touched":
        return cls(indices, part, owned, np.unique(indices[indices // owned != part]))

    def by_shift(self, parts: int) -> np.ndarray:
        return np.roll(np.bincount(self.foreign // self.owned, minlength=parts), -self.part)

    def in_window(self, exchange: Exchange) -> tuple[np.ndarray, np.ndarray]:
        """The indices' places in the window, and the row that each slot asks of its owner."""
        requests = np.full(exchange.slots, -1, np.int32)
        if exchange.gathers:
            return self.indices, requests
        owner, row = np.divmod(self.foreign, self.owned)
        rank = np.arange(owner.size) - np.searchsorted(owner, owner)
        slots = exchange.slot(self.part, owner, rank)
        requests[slots] = row
        places = self.indices - np.int32(self.part * self.owned)
        away = (places < 0) | (places >= self.owned)
        places[away] = self.owned + slots[np.searchsorted(self.foreign, self.indices[away])]
        return places, requests


def _walk(indptr: np.ndarray, indices: np.ndarray) -> Walk:
    return Walk(indptr, indices, schedule(indptr), rows=expand_runs(indptr, indices.size))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _asked(requests: Array, exchange: Exchange, mesh: Mesh) -> Array:
    """Tells the owners which rows to send, by running the exchange backwards."""
    split = jax.P(exchange.axis)
    return jax.shard_map(
        lambda x: exchange.swap(x[:, None], back=True)[:, 0],
        mesh=mesh,
        in_specs=split,
        out_specs=split,
    )(requests)


def _side(devices: Devices, exchange: Exchange, requests: Mapping[int, np.ndarray]) -> Side:
    if exchange.slots == 0:
        return Side(None, None, exchange)
    sent, sums = _asked(devices.joined(requests), exchange, devices.mesh), {}
    for shard in sent.addressable_shards:
        indptr, slots, _ = group(np.asarray(shard.data), exchange.owned)
        plan = EntryPlan(_walk(indptr, slots), None, (exchange.owned, exchange.slots))
        sums[_part(shard.index, exchange.slots)] = plan
    return Side(sent, devices.joined(sums), exchange)


def split(
    entries: Entries, devices: Devices, is_whole: bool, transpose_plan: bool
) -> tuple[Array, Array, ShardedPlan]:
    """The values, each part's number of entries, and the plan.

    The entries are on the host and have no padding. They are those of the whole matrix, or else of
    the rows that this process's devices own.
    """
    (data, row, col, shape, *_), parts, local = entries, devices.parts, devices.local()
    owned = [part_length(length, parts) for length in shape]
    # Entries can move only between parts that the same processes supply.
    groups: dict[Any, list[int]] = {}
    for p, holders in enumerate(devices.holders()):
        groups.setdefault(None if is_whole else holders, []).append(p)
    starts, order, _ = group(_balanced(row, owned[0], list(groups.values())), parts)
    chosen = {p: order[starts[p] : starts[p + 1]] for p in local}
    touched = {
        p: [_Touched.of(x[at], p, size) for x, size in zip((row, col), owned, strict=True)]
        for p, at in chosen.items()
    }

    def sizes(p: int) -> np.ndarray:
        return np.hstack([chosen[p].size, *(each.by_shift(parts) for each in touched[p])])

    most = devices.largest({p: sizes(p).astype(np.int32) for p in local})
    capacity = max(int(most[0]), 1)
    exchanges = [
        Exchange.cheapest(devices.axis, size, needed)
        for size, needed in zip(owned, most[1:].reshape(2, parts), strict=True)
    ]
    height, width = (static_size(each.window, "a device's window") for each in exchanges)

    pieces, row_requests, col_requests = {}, {}, {}
    for p, at in chosen.items():
        rows, row_requests[p] = touched[p][0].in_window(exchanges[0])
        cols, col_requests[p] = touched[p][1].in_window(exchanges[1])
        indptr, by_row, indices = group(rows, height, cols)
        along = _walk(indptr, resize(indices, capacity, -1))
        across = walk_by(along.indices, width, along.rows) if transpose_plan else None
        count = np.array([at.size], np.int32)
        values = resize(data[..., at[by_row]], capacity, 0)
        pieces[p] = values, count, EntryPlan(along, across, (height, width))
    values, counts, plan = devices.joined(pieces)
    sides = _side(devices, exchanges[0], row_requests), _side(devices, exchanges[1], col_requests)
    return values, counts, ShardedPlan(plan, *sides, shape, devices.mesh)
