"""Matches all lines of a chunk against Matrix Market's entry grammar at once.

A regular expression takes several times as long as SciPy's parser. Here a *mask* has one bit for
each byte, in uint64 words. A cursor in each line moves through a run of one class of characters by
a carry, when the two masks are added. A line that does not match loses its cursor.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

type Field = Literal["index", "integer", "real"]


def _advance(cursors: np.ndarray) -> np.ndarray:
    moved = cursors << 1
    moved[1:] |= cursors[:-1] >> 63
    return moved


def _skip_run(cursors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Moves each cursor past any bytes of `mask`. A run that covers a whole word may lose it."""
    total = cursors + mask
    total[1:] += total[:-1] < mask[:-1]
    return total & ~mask


def _require_run(cursors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return _skip_run(cursors & mask, mask)


def _skip_one(cursors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    matched = cursors & mask
    return _advance(matched) | cursors ^ matched


def count_plain_lines(chunk: bytes, fields: Sequence[Field]) -> int | None:
    """The number of lines if each has exactly these fields, in a form that SciPy reads in full."""
    if not chunk.endswith(b"\n"):
        return None
    codes = np.frombuffer(chunk.ljust(len(chunk) + -len(chunk) % 64, b"\0"), np.uint8)

    def pack(flags: np.ndarray) -> np.ndarray:
        return np.packbits(flags, bitorder="little").view("<u8")

    def find(characters: bytes) -> np.ndarray:
        masks = (pack(codes == code) for code in characters if code in chunk)
        return sum(masks, np.zeros(codes.size // 64, np.uint64))

    digit = pack(codes - np.uint8(ord("0")) < 10)
    space, end, point, minus, plus, exponent = map(find, (b" \t", b"\n", b".", b"-", b"+", b"eE"))
    cursors = _advance(end)
    cursors[0] |= 1
    for position, field in enumerate(fields):
        cursors = (_require_run if position else _skip_run)(cursors, space)
        start = cursors if field == "index" else _skip_one(cursors, minus)
        cursors = _require_run(start, digit)
        if field == "real":
            fraction = _skip_one(cursors, point) | _advance(start & point) & digit
            cursors = _skip_run(fraction, digit)
            power = _require_run(_skip_one(_advance(cursors & exponent), minus | plus), digit)
            cursors = cursors & ~exponent | power
    is_plain = np.array_equal(_skip_run(cursors, space) & end, end)
    return int(np.bitwise_count(end).sum()) if is_plain else None
