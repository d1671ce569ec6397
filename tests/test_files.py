"""jsr.load, on files as people save them."""

import bz2
import gzip
import io
import lzma
import re
import tarfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from support import A, assert_equal

import jax_sparse_rocm as jsr
from jax_sparse_rocm._entry_lines import count_plain_lines
from jax_sparse_rocm._matrix_market import read_matrix_market

BANNER = "%%MatrixMarket matrix "
FILES = {
    "coordinate real general\n% é\n2 3 3\n1 1 1.5\n2 3 -2e0\n1 1 1\n": [[2.5, 0, 0], [0, 0, -2]],
    "coordinate real general\n1 2 2\n1 1 +1.5D+03\n% note\n1 2 -.5\n": [[1500, -0.5]],
    "coordinate real general\n1 2 0\n": [[0, 0]],
    "coordinate pattern symmetric\n2 2 2\n2 1\n2 2\n": [[0, 1], [1, 1]],
    "coordinate real symmetric\n2 2 2\n2 1 1\n2 1 2\n": [[0, 3], [3, 0]],
    "coordinate integer skew-symmetric\n2 2 1\n2 1 30000001\n": [[0, -30000001], [30000001, 0]],
    "coordinate complex hermitian\n2 2 2\n1 1 1 0\n2 1 2 3\n": [[1, 2 - 3j], [2 + 3j, 0]],
    "array real general\n2 2\n1\n2\n0\n4\n": [[1, 0], [2, 4]],
    "array real general\n0 3\n": np.zeros((0, 3)),
    "array real symmetric\n2 2\n1\n2\n3\n": [[1, 2], [2, 3]],
    "array integer skew-symmetric\n2 2\n5\n": [[0, -5], [5, 0]],
}
HABITS = {
    "clean": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "tabs": lambda text: text.replace(" ", "\t").replace("\n", " \n "),
    "pasted banner": lambda text: text.replace(" ", "\xa0", 2),
    "upper case": str.upper,
    "no last line end": str.rstrip,
}


@pytest.mark.parametrize("habit", HABITS)
def test_every_field_and_symmetry(tmp_path, habit):
    for text, expected in FILES.items():
        content = HABITS[habit](BANNER + text).encode()
        for name, stored in (("a.MTX", content), ("a.mtx.GZ", gzip.compress(content))):
            (tmp_path / name).write_bytes(stored)
            a = jsr.load(tmp_path / name)
            assert isinstance(a, jsr.CSR)
            assert_equal(a.todense(), expected)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
def test_what_scipy_saves(tmp_path, format):
    m = sp.coo_array(A).asformat(format)
    sp.save_npz(tmp_path / "a.npz", m)
    scipy.io.mmwrite(tmp_path / "a.mtx", m)
    assert_equal(jsr.load(str((tmp_path / "a.npz").rename(tmp_path / "b.NPZ"))).todense(), A)
    assert_equal(jsr.load(tmp_path / "a.mtx").todense(), A)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coordinate real general\n2 2 3\n1 1 1\n", "truncated: it has 1 entries.* says 3"),
        ("coordinate real general\n2 2 2000000000\n1 1 1\n", "truncated"),
        ("coordinate real general\n2 2 2\n1 1 1\n2 2", "line 4, '2 2', is cut short"),
        ("array real symmetric\n2 2\n1\n2\n", "truncated"),
        ("coordinate real general\n2 2 1\n1 1 1\n2 2 2\n", "too long"),
        ("coordinate real general\n1000000000000 2 1\n1 1 1\n", r"below 2\^31, not 1000000000000"),
        ("array real general\n2000000000 2000000000\n1\n", r"number of entries .* below 2\^31"),
        ("coordinate real general\n2 2 1\n1 1 1,5\n", "line 3, '1 1 1,5'"),
        ("coordinate real general\n2 2 1\n1 1 1 2\n", "not an entry of a coordinate real"),
        ("coordinate integer general\n2 2 1\n1 1 1.5\n", "not an entry of a coordinate integer"),
        ("coordinate integer general\n2 2 1\n1 1 5000000000\n", "do not fit int32"),
        ("coordinate real general\n2 2 1\n0 1 1\n", "index out of bounds"),
        ("coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "both triangles"),
        ("coordinate real symmetric\n2 3 0\n", "must be square"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "bad.mtx").write_text(BANNER + text)
    with pytest.raises(ValueError, match=f"bad.mtx: .*{message}"):
        jsr.load(tmp_path / "bad.mtx")


def test_other_damage(tmp_path):
    sp.save_npz(tmp_path / "whole.npz", sp.csr_array(A))
    np.savez(tmp_path / "dense.npz", A)
    np.savez(
        tmp_path / "wild.npz", format="csc", shape=(2, 1), data=[1], indices=[10**9], indptr=[0, 1]
    )
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:200])
    (tmp_path / "cut.mtx.gz").write_bytes(gzip.compress((BANNER + next(iter(FILES))).encode())[:40])
    (tmp_path / "empty.mtx").touch()
    causes = {
        "dense.npz": "not contain a sparse",
        "wild.npz": "out of range",
        "cut.npz": "truncated",
        "cut.mtx.gz": "ended before",
        "empty.mtx": "MatrixMarket line",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            jsr.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        jsr.load(tmp_path / "absent.mtx")


TEXT = (BANNER + "coordinate real general\n2 3 2\n1 1 1.5\n2 3 -2\n").encode()
EXPECTED = [[1.5, 0, 0], [0, 0, -2]]


@pytest.mark.parametrize(
    ("name", "compress"),
    [("a.mtx.bz2", bz2.compress), ("a.mtx.xz", lzma.compress), ("a.mm", bytes)],
)
def test_other_names_and_compressions(tmp_path, name, compress):
    (tmp_path / name).write_bytes(compress(TEXT))
    assert_equal(jsr.load(tmp_path / name).todense(), EXPECTED)


def test_binary_file_objects_are_read_and_left_open():
    archive = io.BytesIO()
    sp.save_npz(archive, sp.csr_array(EXPECTED))
    compressed = gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(TEXT)))
    for file in (io.BytesIO(TEXT), io.BytesIO(archive.getvalue()), compressed):
        assert_equal(jsr.load(file).todense(), EXPECTED)
        assert not file.closed
    with pytest.raises(TypeError, match="mode 'rb'"):
        jsr.load(io.StringIO(TEXT.decode()))


def write_archive(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def test_a_suitesparse_archive(tmp_path):
    members = {"lap/lap_b.mtx": TEXT.replace(b"1.5", b"7"), "lap/lap.mtx": TEXT, "lap/README": b""}
    assert_equal(jsr.load(write_archive(tmp_path / "x.tar.gz", members)).todense(), EXPECTED)
    with pytest.raises(ValueError, match=r"one \.mtx file.*a\.mtx.*b\.mtx"):
        jsr.load(write_archive(tmp_path / "y.tgz", {"a.mtx": TEXT, "b.mtx": TEXT}))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT.replace(b"1 1 1.5", b"0 0 1.5"), "0-based"),
        (TEXT.replace(b"2 3 2\n", b"% 2 3 2\n"), "size line seems to be commented out on line 2"),
        (TEXT.replace(b"2 3 2\n1 1 1.5", b"%2 3 2\n1 1 5"), "commented out"),
        (TEXT.decode().encode("utf-16"), "UTF-16"),
        (TEXT.decode().encode("utf-16-be"), "UTF-16"),
        (gzip.compress(TEXT, mtime=0), "gzip"),
        (bz2.compress(TEXT), "bzip2"),
        (TEXT.replace(b"1.5", b"1e-50"), "jax_enable_x64"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_mistaken_file_is_named_with_the_cause(tmp_path, data, cause):
    (tmp_path / "a.mtx").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        jsr.load(tmp_path / "a.mtx")


@pytest.mark.parametrize("field", ["real", "integer", "complex", "pattern"])
def test_a_random_line_is_read_as_python_reads_it_or_refused(rng, field):
    """The line lies between others, where only the fast check of a whole chunk may see it."""
    tokens = ["1", "2", "2", "1", "-", "+", ".", "e", "E", " ", " ", " ", "\t", "e-1"]
    types = [int, int, *{"real": [float], "integer": [int], "complex": [float] * 2}.get(field, [])]
    for _ in range(400):
        line = "".join(rng.choice(tokens, rng.integers(0, 7)))
        line = rng.choice(["", "1 ", "1 2", "1 2 ", "1 2 1 "]) + line
        text = f"{BANNER}coordinate {field} general\n30 30 2\n{line}\n{'30 ' * len(types)}".strip()
        try:
            row, col, *parts = (t(x) for t, x in zip(types, line.split(), strict=True))
            is_valid = 0 < row <= 30 and 0 < col <= 30
        except ValueError:
            is_valid = False
        if not is_valid:
            with pytest.raises(ValueError):
                read_matrix_market(io.BytesIO(f"{text}\n".encode()))
        else:
            m = read_matrix_market(io.BytesIO(f"{text}\n".encode()))
            assert m.toarray()[row - 1, col - 1] == complex(*parts or [1]), line


def test_a_large_file_is_checked_in_every_chunk(tmp_path, rng):
    m = sp.random_array((900, 900), density=0.05, rng=rng)
    scipy.io.mmwrite(tmp_path / "a.mtx", m)
    assert_equal(jsr.load(tmp_path / "a.mtx").todense(), m.toarray().astype("f4"))
    lines = (tmp_path / "a.mtx").read_text().splitlines()
    lines[30_000] = "1 1 2,5"
    (tmp_path / "a.mtx").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="line 30001, '1 1 2,5'"):
        jsr.load(tmp_path / "a.mtx")


@pytest.mark.parametrize("fields", [("index", "index", "real"), ("integer",), ("real", "real")])
def test_the_fast_check_of_entry_lines_agrees_with_a_regular_expression(rng, fields):
    real = r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
    patterns = {"index": r"\d+", "integer": r"-?\d+", "real": real}
    line = r"[ \t]*" + r"[ \t]+".join(patterns[x] for x in fields) + r"[ \t]*\n"
    samples = {"index": ["7", "120345"], "integer": ["-3", "41"]}
    samples["real"] = ["1.", "-.25", "3.14159265358979e-07", "2E+5", "6"]
    outcomes = set()
    for _ in range(600):
        rows = [
            " ".join(rng.choice(samples[x]) for x in fields) for _ in range(rng.integers(1, 20))
        ]
        text = "\n".join(rows)
        index = rng.integers(len(text) + 1)
        inserted = rng.choice([*"0.-+e, \t\n", "", " 1", "9" * 30])
        text = f"{text[:index]}{inserted}{text[index + rng.integers(2) :]}\n"
        expected = text.count("\n") if re.fullmatch(f"({line})+", text) else None
        assert count_plain_lines(text.encode(), fields) == expected, text
        outcomes.add(expected is None)
    assert outcomes == {False, True}
