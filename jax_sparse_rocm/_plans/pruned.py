"""The plan of the 2:4 kernels: where in its group of four each kept value lies."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import STATIC, Array, namespace, resize, with_rank

# The marks of a group that keeps its first two, and of four such groups.
FIRST_TWO, ALL_FIRST_TWO = 0x4, 0x4444


def groups_in(width: int) -> int:
    return -(-width // 4)


def words_in(width: int) -> int:
    return -(-width // 16)


def in_groups(x: Array, axis: int = -1) -> list[Array]:
    """The first, second, third and fourth element of each group along axis -1 or -2."""
    groups, after = groups_in(x.shape[axis]), x.shape[x.ndim + axis + 1 :]
    x = resize(x, 4 * groups, 0, axis).reshape(*x.shape[:axis], groups, 4, *after)
    return [x[..., i, :] if after else x[..., i] for i in range(4)]


def _merged(x: Array, axis: int) -> Array:
    """Joins axis -1 or -2 to the one before it."""
    before, after = x.shape[: axis - 1], x.shape[x.ndim + axis + 1 :]
    return x.reshape(*before, x.shape[axis - 1] * x.shape[axis], *after)


def kept_pairs(dense: Array, words: Array, axis: int = -1) -> Array:
    """The two elements of each group that the words mark, which makes `axis` half as long."""
    a, b, c, d = in_groups(dense, axis)
    first, second = unpack(words, dense.shape[axis], axis)
    pair = (
        jnp.where(first == 0, a, jnp.where(first == 1, b, c)),
        jnp.where(second == 3, d, jnp.where(second == 2, c, b)),
    )
    return _merged(jnp.stack(pair, axis), axis)


def pack(marks: Array, axis: int = -1) -> Array:
    """Each group's marks as words `[..., words, rows]`. The groups run along `axis`."""
    marks = resize(marks.astype(np.uint16), 4 * groups_in(marks.shape[axis]), FIRST_TWO, axis)
    first, second, third, fourth = in_groups(marks, axis)
    return (first | second << 4 | third << 8 | fourth << 12).swapaxes(axis, -2)


def unpack(words: Array, width: int, axis: int = -1) -> tuple[Array, Array]:
    """The places of each group's two values, both `[..., rows, groups]`, or transposed for -2."""
    words = namespace(words).expand_dims(words.swapaxes(axis, -2), axis)
    shifts = np.arange(0, 16, 4, dtype=np.uint16).reshape(4, *[1] * (-1 - axis))
    marks = resize(_merged(words >> with_rank(shifts, words.ndim), axis), groups_in(width), 0, axis)
    return marks & 3, marks >> 2 & 3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PrunedPlan:
    """What the primitives know of a 2:4 matrix, whose values they see flattened.

    The *stored* matrix is pruned along its rows, and is this one or its transpose. Its values are
    `[rows, 2 * groups]`. `marks` is `[words, rows]`, flattened: two bits a value, the lowest first.
    """

    marks: Array
    shape: tuple[int, int] = dataclasses.field(metadata=STATIC)
    transposed: bool = dataclasses.field(metadata=STATIC)

    @property
    def T(self) -> "PrunedPlan":
        return PrunedPlan(self.marks, self.shape[::-1], not self.transposed)

    @property
    def stored_shape(self) -> tuple[int, int]:
        return self.shape[::-1] if self.transposed else self.shape

    @property
    def nse(self) -> int:
        rows, width = self.stored_shape
        return rows * 2 * groups_in(width)

    @property
    def words(self) -> Array:
        rows, width = self.stored_shape
        return self.marks.reshape(*self.marks.shape[:-1], words_in(width), rows)

    def columns(self) -> Array:
        """Each value's column in the stored matrix, `[..., nse]`. Padding lies past the last."""
        places = namespace(self.marks).stack(unpack(self.words, self.stored_shape[1]), axis=-1)
        starts = 4 * np.arange(places.shape[-2], dtype=np.uint32)[:, None]
        columns = places.astype(np.uint32) + with_rank(starts, places.ndim)
        return columns.astype(np.int32).reshape(*self.marks.shape[:-1], self.nse)

    def expand(self, values: Array) -> Array:
        """The stored matrix as a dense array. `values` has the rank of `marks`."""
        rows, width = self.stored_shape
        first, second = (x[..., None] for x in unpack(self.words, width))
        pairs = values.reshape(*values.shape[:-1], rows, groups_in(width), 2)
        place = with_rank(np.arange(4, dtype=np.uint16), pairs.ndim)
        rest = jnp.where(place == second, pairs[..., 1:], jnp.zeros((), values.dtype))
        dense = jnp.where(place == first, pairs[..., :1], rest)
        return dense.reshape(*dense.shape[:-2], 4 * groups_in(width))[..., :width]

    def keep(self, dense: Array) -> Array:
        """The values `[..., nse]` of a dense stored matrix, which are zero for padding."""
        return _merged(kept_pairs(dense, self.words), -1)
