"""Opens matrix files, which SciPy then reads."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ._formats.unstructured import CSR
from ._matrix_market import read_matrix_market

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (
    *(ValueError, TypeError, KeyError, OverflowError, EOFError, NotImplementedError, OSError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, tarfile.TarError),
)


def load(path: str | os.PathLike[str] | IO[bytes]) -> CSR:
    """Reads a Matrix Market file or a SciPy `.npz` as a `CSR` of `[M, K]`.

    A name may end in `.gz`, `.bz2` or `.xz`, or be that of a SuiteSparse `.tar.gz`. A binary file
    object holds an uncompressed Matrix Market file or an `.npz`, and is left open.

    Symmetric storage is expanded, and a pattern file's values are ones. A file that cannot be read
    raises a `ValueError` that names it and the cause.
    """
    if isinstance(path, io.TextIOBase):
        raise TypeError("load takes a path or a binary file object; open the file with mode 'rb'")
    name = getattr(path, "name", "the file object") if hasattr(path, "read") else path
    try:
        with _open_stream(path) as (stream, is_npz):
            return CSR.from_scipy_sparse(
                _read_npz(stream) if is_npz else read_matrix_market(stream)
            )
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # The file system's own errors keep their types.
            raise
        raise ValueError(f"cannot read {name}: {error}") from error


@contextlib.contextmanager
def _open_stream(source: Any) -> Iterator[tuple[IO[bytes], bool]]:
    """The uncompressed contents, and whether they are an `.npz`."""
    if hasattr(source, "read"):
        is_npz = False
        if source.seekable():
            start, is_npz = source.tell(), source.read(2) == b"PK"
            source.seek(start)
        yield source, is_npz
        return
    path = Path(source)
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        with tarfile.open(path) as archive:
            yield archive.extractfile(_find_main_member(archive)), False  # type: ignore[misc]
    else:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            yield stream, path.suffix.lower() == ".npz"


def _find_main_member(archive: tarfile.TarFile) -> tarfile.TarInfo:
    """SuiteSparse's `name/name.mtx`, beside which lie right-hand sides and coordinates."""
    found = []
    for member in archive:
        name = PurePosixPath(member.name)
        # macOS adds a hidden file of metadata for each file.
        if member.isfile() and name.suffix.lower() == ".mtx" and not name.name.startswith("._"):
            if name.stem == name.parent.name:
                return member
            found.append(member)
    if len(found) != 1:
        names = [member.name for member in found]
        raise ValueError(
            f"the archive must hold name/name.mtx or one .mtx file, but it has {names}"
        )
    return found[0]


def _read_npz(stream: IO[bytes]) -> Any:
    import scipy.sparse

    start = stream.tell()
    if not zipfile.is_zipfile(stream):
        raise ValueError("it is not a zip archive, or it is truncated")
    stream.seek(start)
    return scipy.sparse.load_npz(stream)
