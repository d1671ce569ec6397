"""Moves rows of a dense array between the devices along a mesh axis, inside `shard_map`.

Each device owns an equal run of the rows. Its *window* is those rows, followed by the rows of other
devices that its entries touch. Device d is sent rows by device d + s, for each *shift* s.
"""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.arrays import Array

# Permutations run one after another, each on one link. An all-to-all uses every link at once, but
# pads each message to the longest. Four serve the neighbours in a two-dimensional decomposition.
_MAX_PERMUTATIONS = 4


@dataclasses.dataclass(frozen=True)
class Exchange:
    """The sizes of the messages, which are the same on every device."""

    axis: str
    parts: int
    owned: int  # rows on each device
    common: int = 0  # rows for each device in an all-to-all
    extra: tuple[tuple[int, int], ...] = ()  # a shift and its further rows, for each permutation
    gathers: bool = False  # There are no messages: the window is the whole array.

    @classmethod
    def cheapest(cls, axis: str, owned: int, needed: np.ndarray) -> Self:
        """For `needed[s]`, the most rows that any device needs from shift s."""
        parts, ranked = len(needed), np.sort(needed)[::-1]
        common = 0
        if np.count_nonzero(needed) > _MAX_PERMUTATIONS:
            # A message gets a permutation only if it is far longer than the rest.
            common = int(needed[needed <= 2 * ranked[_MAX_PERMUTATIONS]].max())
        extra = tuple((s, int(size) - common) for s, size in enumerate(needed) if size > common)
        moved = common * (parts - 1) + sum(size for _, size in extra)
        if 0 < owned * (parts - 1) <= moved:
            return cls(axis, parts, owned, gathers=True)
        return cls(axis, parts, owned, common, extra)

    @property
    def slots(self) -> int:
        """The rows in all of one device's messages."""
        return self.common * self.parts + sum(size for _, size in self.extra)

    @property
    def window(self) -> int:
        return self.owned * self.parts if self.gathers else self.owned + self.slots

    def slot(self, device: int, owner: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Where in its messages `device` finds the `rank`th row that it needs from `owner`."""
        starts, start = np.zeros(self.parts, np.int64), self.common * self.parts
        for shift, size in self.extra:
            starts[(device + shift) % self.parts], start = start, start + size
        later = rank - self.common
        return np.where(later < 0, owner * self.common + rank, starts[owner] + later)

    def swap(self, messages: Array, back: bool) -> Array:
        """Takes `[..., slots, N]` from the owners to those who need the rows, or back."""
        dim, sizes = messages.ndim - 2, [size for _, size in self.extra]
        first, *rest = lax.split(messages, [self.common * self.parts, *sizes], dim)
        pieces = [lax.all_to_all(first, self.axis, dim, dim, tiled=True)] if self.common else []
        for (shift, _), piece in zip(self.extra, rest, strict=True):
            pairs = [((d + shift) % self.parts, d) for d in range(self.parts)]
            pieces.append(lax.ppermute(piece, self.axis, [p[::-1] if back else p for p in pairs]))
        return jnp.concatenate(pieces, dim)
