"""The arguments of the sparse-sparse primitive, as its rules and lowerings see them."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import STATIC, Array
from .._base.segments import read_segments
from .._base.status import Status
from .entries import EntryPlan, Walk

Role = Literal["left", "right", "pattern"]


class Traversal(NamedTuple):
    """A call as kernels take it; see ffi/common/spgemm.h. `inner_values` are in walk order."""

    outer: Walk
    inner: Walk
    table: Walk
    source: Array
    inner_values: Array
    cols: int
    pulls: bool


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Spgemm:
    """`left @ right` at each entry of `pattern`, and zero at padding, in the type of the values.

    Kernels follow the paths through two of the three matrices, and look each up in the third,
    `looked_up`. That is the pattern of a user's product, and stays the same matrix in derivatives
    of any order, which therefore cost what the product does.

    Every array has the same number of leading batch axes, each in full or of length 1.
    """

    left_values: Array
    right_values: Array
    left: EntryPlan
    right: EntryPlan
    pattern: EntryPlan
    statuses: tuple[Status | None, ...]  # of the three matrices, in any order
    looked_up: Role = dataclasses.field(metadata=STATIC)

    @property
    def dtype(self) -> np.dtype:
        return self.left_values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        batch = np.broadcast_shapes(*(x.shape[:-1] for x in jax.tree.leaves(self)))
        return (*batch, self.pattern.nse)

    @property
    def T(self) -> "Spgemm":
        """The same values, from the transposed product."""
        plans = (self.right.T, self.left.T, self.pattern.T)
        return Spgemm(
            self.right_values,
            self.left_values,
            *plans,
            self.statuses,
            self._swapping("left", "right"),
        )

    def _swapping(self, one: Role, other: Role) -> Role:
        return {one: other, other: one}.get(self.looked_up, self.looked_up)

    def left_cotangent(self, cotangent: Array) -> "Spgemm":
        plans = (self.pattern, self.right.T, self.left)
        return Spgemm(
            cotangent, self.right_values, *plans, self.statuses, self._swapping("left", "pattern")
        )

    def traversal(self) -> Traversal:
        if self.looked_up == "right" or (
            self.looked_up == "pattern" and self.pattern.is_transposed
        ):
            return self.T.traversal()
        pulls = self.looked_up == "left"
        plans = (self.pattern, self.right.T, self.left)
        plans = plans if pulls else (self.left, self.right, self.pattern)
        outer, inner, table = (plan.walk() for plan in plans)
        # These are read many times each, so they are put in order once.
        values = self.right_values
        if inner.positions is not None:
            values = jnp.take_along_axis(values, read_segments(inner.positions), -1, mode="clip")
        return Traversal(outer, inner, table, self.left_values, values, plans[2].shape[1], pulls)
