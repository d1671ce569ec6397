"""The plan of a matrix whose entries are spread over a mesh axis, and its products on one device.

A device holds a small matrix from a window of the columns to a window of the rows. A product
fetches the window of its dense operand, multiplies, and returns to their owners the sums for rows
that are not its own. The transpose swaps the two sides, so it is an ordinary product too.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._base.arrays import STATIC, Array, map_batch, with_rank
from .._epilogue import Epilogue
from .calls import FULL, Call, Sddmm, Spmm, flipped
from .entries import EntryPlan
from .exchange import Exchange

Compute = Callable[[Call], Array]


def part_length(length: int, parts: int) -> int:
    """How many of an axis's rows each device owns. The last devices' may lie past its end."""
    return -(-length // parts)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Side:
    """How the dense rows along one axis of the matrix travel. Without messages it has no leaves."""

    sent: Array  # the device's own row for each slot of its messages
    sums: EntryPlan | None  # [owned, slots], with an entry for each slot in use
    exchange: Exchange = dataclasses.field(metadata=STATIC)

    def fetch(self, x: Array) -> Array:
        """The window `[..., window, N]`, from each device's `[..., owned, N]`."""
        if self.exchange.gathers:
            return lax.all_gather(x, self.exchange.axis, axis=x.ndim - 2, tiled=True)
        if self.sent is None:
            return x
        packed = map_batch(lambda x, rows: x.at[rows].get(mode="clip"), x.ndim - 2, x, self.sent)
        return jnp.concatenate([x, self.exchange.swap(packed, back=False)], -2)

    def deliver(self, window: Array, compute: Compute) -> Array:
        """The transpose of `fetch`: each device's own rows, summed over all windows."""
        exchange, dim = self.exchange, window.ndim - 2
        if exchange.gathers:
            return lax.psum_scatter(window, exchange.axis, scatter_dimension=dim, tiled=True)
        assert self.sums is not None
        own, others = lax.split(window, [exchange.owned, exchange.slots], dim)
        # As a product, because a GPU's scatter adds in no fixed order.
        ones = with_rank(jnp.ones(exchange.slots, own.dtype), dim + 1)
        received, add = exchange.swap(others, back=True), Epilogue(("c",), None, own.dtype)
        return compute(
            Spmm(ones, received, self.sums, None, (own,), add, False, False, own.dtype, FULL)
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ShardedPlan:
    """Each leaf is the devices' leaves end to end, split again along its last axis."""

    local: EntryPlan
    rows: Side
    cols: Side
    shape: tuple[int, int] = dataclasses.field(metadata=STATIC)
    mesh: jax.sharding.Mesh = dataclasses.field(metadata=STATIC)

    @property
    def T(self) -> "ShardedPlan":
        return ShardedPlan(self.local.T, self.cols, self.rows, self.shape[::-1], self.mesh)

    @property
    def nse(self) -> int:
        return self.local.nse

    @property
    def axis(self) -> str:
        return self.rows.exchange.axis

    @property
    def parts(self) -> int:
        return self.rows.exchange.parts


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FlatPlan:
    """A `ShardedPlan` whose leaves have numbers for keys, so checkpoints hold no field names."""

    arrays: tuple[Array, ...]
    structure: Any = dataclasses.field(metadata=STATIC)

    @classmethod
    def flatten(cls, plan: ShardedPlan) -> "FlatPlan":
        leaves, structure = jax.tree.flatten(plan)
        return cls(tuple(leaves), structure)

    def unflatten(self) -> ShardedPlan:
        return jax.tree.unflatten(self.structure, self.arrays)


def compute_with_exchange(call: Call, product: Compute, compute: Compute) -> Array:
    """One device's part of a call. `product` takes the local call, and `compute` any other."""
    plan: Any = call.plan

    def window(side: Side, x: Array, transposed: bool) -> Array:
        return side.fetch(flipped(x, transposed))

    if isinstance(call, Sddmm):
        x = window(plan.rows, call.x, call.x_transposed)
        y = window(plan.cols, call.y, call.y_transposed)
        return product(
            Sddmm(x, y, plan.local, call.status, False, False, call.dtype, call.algorithm)
        )
    b = window(plan.cols, call.b, call.b_transposed)
    local = dataclasses.replace(call, b=b, b_transposed=False, plan=plan.local)
    if plan.rows.exchange.window == plan.rows.exchange.owned:
        return product(local)
    partial = product(dataclasses.replace(local.plain(), out_transposed=False))
    return call.finish(flipped(plan.rows.deliver(partial, compute), call.out_transposed))
