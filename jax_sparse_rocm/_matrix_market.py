"""Checks a Matrix Market file as it streams into SciPy's parser.

That parser would read `1,5` as 1, ignore a line's extra fields and take a short triangle for zeros.
"""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

from ._base.indices import static_shape, static_size
from ._entry_lines import Field, count_plain_lines

_CHUNK_CHARACTERS = 2**18  # A chunk and its masks stay in the L2 cache.
_MAX_LINE_LENGTH = 2**20

_INTEGER = r"[-+]?+[0-9]++"
_REAL = (
    r"[-+]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eEdD][-+]?+[0-9]++)?+|(?i:inf(?:inity)?|nan))"
)
_PATTERNS = {"index": _INTEGER, "integer": _INTEGER, "real": _REAL}
_VALUES: dict[str, list[Field]] = {
    "pattern": [],
    "complex": ["real", "real"],
    "integer": ["integer"],
    "unsigned-integer": ["integer"],
}
# SciPy's parser takes neither Fortran's exponent letter nor a plus sign.
_RESPELL = str.maketrans("dD", "ee", "+")
# How other kinds of file start, once they are decoded as UTF-8.
_WRONG_STARTS = {
    r"\x1f\ufffd": "it is compressed with gzip; end its name in .gz",
    r"BZh[1-9]": "it is compressed with bzip2; end its name in .bz2",
    r"\ufffd7zXZ": "it is compressed with xz; end its name in .xz",
    r"PK\x03\x04": "it is a zip archive; end the name of a SciPy file in .npz",
    r"[^\0]{1,100}\0{8}": "it is a binary file; end the name of a tar archive in .tar.gz",
    r"\ufffd{0,2}\0{0,3}%\0": "it is encoded as UTF-16 or UTF-32; save it as UTF-8",
    r"\s*\x1b\[": "it starts with a terminal's colour code; save it as plain text",
}


def read_matrix_market(stream: IO[bytes]) -> Any:
    """A SciPy COO array. `stream` stays open."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")  # type: ignore[type-var]
    try:
        return _Reader(text).read()
    finally:
        text.detach()


class _ChunkStream(io.RawIOBase):
    """A file object over chunks of bytes. It keeps an error, which must not pass through SciPy."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()
        self.error: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            while not (size := self._current.readinto(buffer)):
                self._current = io.BytesIO(next(self._chunks))
        except StopIteration:
            return 0
        except BaseException as error:
            self.error = error
            return 0
        return size


class _Reader:
    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text, self._line_count, self._hint = text, 0, ""

    def _read_line(self) -> str:
        line = self._text.readline(_MAX_LINE_LENGTH)
        if len(line) == _MAX_LINE_LENGTH:
            raise ValueError(f"it has a line of {_MAX_LINE_LENGTH:,} characters or more")
        return line

    def _read_header(self) -> bytes:
        """The banner and the size line, without the comments between them."""
        lines = (line for self._line_count, line in enumerate(iter(self._read_line, ""), 1))
        first = next((line for line in lines if line.strip()), "")
        if not (banner := re.match(r"\s*%%?matrixmarket(.*)", first, re.IGNORECASE)):
            causes = (cause for start, cause in _WRONG_STARTS.items() if re.match(start, first))
            raise ValueError(next(causes, "it does not start with a %%MatrixMarket line"))
        sizes = r"[0-9]+\s+[0-9]+" + r"\s+[0-9]+" * ("array" not in banner[1].lower())
        for line in map(str.strip, lines):
            if re.fullmatch(rf"%+\s*{sizes}", line):
                self._hint = f"; the size line seems to be commented out on line {self._line_count}"
            elif re.fullmatch(sizes, line):
                words = " ".join(banner[1].lower().split())
                return f"%%MatrixMarket {words}\n{' '.join(line.split())}\n".encode()
            elif line and not line.startswith("%"):
                raise ValueError(
                    f"line {self._line_count}, {line[:60]!r}, is not the size line{self._hint}"
                )
        raise ValueError(f"the file is truncated: it has no size line{self._hint}")

    def read(self) -> Any:
        import scipy.io
        import scipy.sparse

        header = self._read_header()
        rows, cols, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(header))
        static_shape((rows, cols))
        if symmetry != "general" and rows != cols:
            raise ValueError(f"a {symmetry} matrix must be square, not {rows} x {cols}{self._hint}")
        if symmetry != "general" and layout == "array":
            entries = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        static_size(entries, "the number of entries")

        chunks = self._generate_chunks(header, layout, field, entries)
        if entries == 0:
            for _ in chunks:
                pass
            if rows * cols == 0:
                return scipy.sparse.coo_array((rows, cols))  # SciPy's reader would divide by zero.
            chunks = iter([header])
        stream = _ChunkStream(chunks)
        try:
            # SciPy reads a kilobyte at a time.
            buffered = io.BufferedReader(stream, _CHUNK_CHARACTERS)
            m = scipy.sparse.coo_array(scipy.io.mmread(buffered, spmatrix=False))
        except (ValueError, MemoryError) as error:
            while stream.read(_CHUNK_CHARACTERS):  # The rest of the file may show the cause.
                pass
            if stream.error is None and "index out of bounds" in str(error).lower():
                raise ValueError(
                    f"it has an index out of bounds for a {rows} x {cols} matrix"
                    + (
                        self._hint
                        or "; indices start at 1, so a 0-based file needs 1 added to each"
                    )
                ) from error
            raise stream.error or error from None
        if stream.error:
            raise stream.error
        if symmetry != "general" and layout == "coordinate":
            # SciPy puts the mirrored entries after the file's own.
            row, col = m.row[:entries], m.col[:entries]
            if (row > col).any() and (row < col).any() and m.tocsr().nnz < m.nnz:
                raise ValueError(
                    f"it is marked {symmetry} but lists both triangles; mark it general"
                )
        return m

    def _generate_chunks(
        self, header: bytes, layout: str, field: str, entries: int
    ) -> Iterator[bytes]:
        """The header, and then checked lines of entries."""
        yield header
        indices: list[Field] = ["index", "index"] if layout == "coordinate" else []
        fields, count = indices + _VALUES.get(field, ["real"]), 0
        while text := self._text.read(_CHUNK_CHARACTERS) + self._read_line():
            chunk = text.encode()
            line_count = count_plain_lines(chunk, fields)
            if line_count is None:
                chunk = self._normalize(text, [_PATTERNS[x] for x in fields], f"{layout} {field}")
                self._line_count += text.count("\n")
                count += chunk.count(b"\n")
            else:
                self._line_count, count = self._line_count + line_count, count + line_count
            if count <= entries:
                yield chunk
        if count != entries:
            raise ValueError(
                f"the file is {'truncated' if count < entries else 'too long'}: it has {count} "
                f"entries, but its header says {entries}{self._hint}"
            )

    def _normalize(self, text: str, fields: list[str], kind: str) -> bytes:
        """Any valid lines, without comments and blank ones, as SciPy reads them."""
        entry = r"[ \t]++".join(fields)
        end = re.match(rf"(?:\s*+(?:{entry}|%.*+)[ \t]*+(?:\n|\Z))*+\s*+", text).end()  # type: ignore[union-attr]
        if end < len(text):
            line = text[end : end + 60].partition("\n")[0]
            number = self._line_count + text.count("\n", 0, end) + 1
            cause = "is cut short or " if text.find("\n", end) < 0 else ""
            raise ValueError(f"line {number}, {line!r}, {cause}is not an entry of a {kind} matrix")
        body = re.sub(r"\n\s*\n", "\n", re.sub(r"%.*", "", text)).strip()
        return body.translate(_RESPELL).encode() + b"\n" if body else b""
