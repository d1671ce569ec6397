"""A range of a buffer's last axis that kernels read in place. XLA would copy a slice."""

import dataclasses
from typing import Any

import jax

from .arrays import STATIC, Array, on_host


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Segment:
    """Stands for `buffer[..., start : start + length]`."""

    buffer: Array
    start: int = dataclasses.field(metadata=STATIC)
    length: int = dataclasses.field(metadata=STATIC)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.buffer.shape[:-1], self.length)

    @property
    def ndim(self) -> int:
        return self.buffer.ndim


def read_segments(tree: Any) -> Any:
    """`tree` with an array for each `Segment`: a NumPy view, unless the buffer is traced."""

    def read(x: Any) -> Any:
        return on_host(x.buffer)[..., x.start : x.start + x.length] if type(x) is Segment else x

    return jax.tree.map(read, tree, is_leaf=lambda x: type(x) is Segment)
