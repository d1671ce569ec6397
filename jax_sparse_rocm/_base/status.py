"""The status word, which says whether a matrix is valid. It is the first word of each plan leaf.

A valid matrix holds a *tag* there, which encodes the kind of plan, its version and the shape. A tag
is odd and below -2^30, so float32 cannot represent it, and arithmetic over the leaves changes it.
That includes `abs` and `maximum(x, 0)`, which would turn padding into entries. A
builder that finds a violation in traced input stores the word of a `Cause` instead.

A *cause array* has a pattern's batch shape and holds `Cause` values. None stands for all zeros.
"""

import dataclasses
import enum
import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import STATIC, Array, namespace, with_rank
from .dtypes import is_inexact
from .segments import Segment, read_segments

# It changes with the layout or the meaning of any plan.
PLAN_VERSION = 2


class PlanKind(enum.IntEnum):
    """Checkpoints hold these values. A major plan is in the stored order, a minor one across it."""

    COMPRESSED_MAJOR = 1
    COMPRESSED_MINOR = 2
    COO = 3
    BSR_MAJOR = 4
    BSR_MINOR = 5
    ELL_MAJOR = 6
    ELL_MINOR = 7
    SPARSE24_MAJOR = 8
    SPARSE24_MINOR = 9
    ROW_SHARDED = 10


class Cause(enum.IntEnum):
    """Checkpoints hold these values. Of two causes the larger is kept."""

    NONE = 0
    INDEX = 1
    INDPTR = 2
    NOT_24 = 3
    CAPACITY = 4
    FOREIGN_PLAN = 5
    ARITHMETIC = 6
    NARROW_SUM = 7  # It is raised at once, and never stored.


_INVALID = "the matrix is invalid: "
MESSAGES = {
    Cause.INDEX: f"{_INVALID}a traced index was out of range; 1-based arrays need index_base=1, "
    'and COO(..., mode="drop") turns such indices into padding',
    Cause.INDPTR: f"{_INVALID}a traced indptr decreased, or its first or last element was out of "
    "range; 1-based arrays need index_base=1",
    Cause.NOT_24: f"{_INVALID}a traced array was not 2:4, or traced marks did not ascend; "
    "see prune24",
    Cause.CAPACITY: f"{_INVALID}its capacity overflowed, because nse was too small",
    Cause.FOREIGN_PLAN: f"{_INVALID}its plan belongs to another format, shape or release; restore "
    "a checkpoint into the format that was saved, or with jsr.migrate_checkpoint",
    Cause.ARITHMETIC: f"{_INVALID}arithmetic over all its leaves, such as tree.map or an "
    "optimiser, changed the integer ones; update the values alone, and use A.with_data(values)",
    Cause.NARROW_SUM: "the sum of some duplicate entries does not fit the matrix's dtype; widen it "
    "first with A.astype(jnp.int32)",
}

# From the top, a tag has 4 fixed bits, 4 of kind, 4 of version, 12 of shape and 8 fixed ones.
_TAG_MASK, _TAG_BITS = -0x0FFFFF01, -0x4FFFFF5B
# The word of a cause has its value in bits 8 to 11.
_CAUSE_MASK, _CAUSE_BITS = ~0xF00, 0x4C3A7059


def make_tag(kind: PlanKind, shape: tuple[int, int]) -> int:
    digest = zlib.crc32(b"%d,%d" % shape) & 0xFFF
    return _TAG_BITS | kind << 24 | PLAN_VERSION << 20 | digest << 8


def is_status_word(words: Array) -> Array:
    """Whether a release wrote these words, as tags or as causes."""
    return (words & _TAG_MASK == _TAG_BITS) | (words & _CAUSE_MASK == _CAUSE_BITS)


def encode_status(tag: int, cause: Array, batch: tuple[int, ...]) -> Array:
    """The words `[*batch, 1]`. Items that share a pattern get the largest of their causes."""
    if cause is None:
        return np.full((*batch, 1), tag, np.int32)
    xp, extra = namespace(cause), max(cause.ndim - len(batch), 0)
    cause = with_rank(cause, len(batch) + extra)
    shared = tuple(i for i, size in enumerate((1,) * extra + batch) if size == 1)
    cause = cause.max(shared, keepdims=True, initial=0).astype(np.int32)
    cause = xp.broadcast_to(cause.reshape(cause.shape[extra:]), batch)
    return xp.where(cause == 0, np.int32(tag), cause << 8 | _CAUSE_BITS)[..., None]


def decode_status(words: Array, tag: int, ignore_version: bool = False) -> Array:
    """The cause array of `words`, which should equal `tag`."""
    where, mask = namespace(words).where, ~(0xF << 20) if ignore_version else -1
    is_tag = words & _TAG_MASK == _TAG_BITS
    other = where(is_tag, np.int32(Cause.FOREIGN_PLAN), np.int32(Cause.ARITHMETIC))
    stored = words >> 8 & 0xF
    is_cause = (
        (words & _CAUSE_MASK == _CAUSE_BITS) & (stored > 0) & (stored < Cause.NARROW_SUM.value)
    )
    return where(words & mask == tag & mask, np.int32(0), where(is_cause, stored, other))


def make_cause(condition: Array, cause: Cause) -> Array:
    return namespace(condition).where(condition, np.int32(cause), np.int32(0))


def merge_causes(*causes: Array) -> Array:
    """The largest, by NumPy's broadcasting."""
    given = [cause for cause in causes if cause is not None]
    rank = max((cause.ndim for cause in given), default=0)
    aligned = [with_rank(cause, rank) for cause in given]
    return functools.reduce(namespace(*given).maximum, aligned) if given else None


def raise_cause(cause: Array) -> None:
    """Raises `ValueError` unless a concrete cause array is all zeros."""
    if worst := int(np.max(cause, initial=0)):
        raise ValueError(MESSAGES[Cause(worst)])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Status:
    """What a product tests. A matrix that is known to be valid has None instead."""

    words: Segment | Array  # [..., 1]
    tag: int = dataclasses.field(metadata=STATIC)

    def get_cause(self) -> Array:
        return decode_status(read_segments(self.words)[..., 0], self.tag)


def fill_if_invalid(result: Array, *statuses: Status | None) -> Array:
    """`result`, with NaN in the batch items whose matrix is invalid, as the kernels write it.

    The statuses have the batch axes of `result`. An integer result has raised before.
    """
    cause = merge_causes(*(status.get_cause() for status in statuses if status is not None))
    if cause is None:
        return result
    is_invalid = (cause != 0).reshape(cause.shape + (1,) * (result.ndim - cause.ndim))
    return jnp.where(is_invalid, get_nan(result.dtype), result)


def get_nan(dtype: np.dtype) -> Array:
    """NaN in every component of `dtype`, or zero if it has none."""
    nan = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan if is_inexact(dtype) else 0
    return np.asarray(nan, dtype)
