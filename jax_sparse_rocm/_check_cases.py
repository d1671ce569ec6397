"""The products of the self-check: small ones that between them reach every kernel family."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import arch
from ._base.dtypes import BF16, F16, F32, I8, I32, NATIVE
from ._formats.blocked import BSR, BlockedELL
from ._formats.pruned import Sparse24
from ._formats.unstructured import COO, CSC, CSR
from ._kernels.routes import Route
from ._plans.calls import ALGORITHMS


class Pattern(NamedTuple):
    """Where an operand or a result has values, and its format. A dense array has none."""

    mask: np.ndarray
    format: Any = None
    blocksize: int | None = None
    transposed: bool = False  # It is the `.T` of a matrix in that format.

    @property
    def T(self) -> "Pattern":
        return self._replace(mask=self.mask.T, transposed=not self.transposed)


class KernelNames(NamedTuple):
    """The kernels that a case must run, as LaunchLog in C++ names them."""

    gpu: tuple[str, ...]
    cpu: tuple[str, ...]


def _expect(*gpu: str, cpu: str | None = None) -> KernelNames:
    return KernelNames(gpu, (cpu or gpu[0],))


_CSR_SPMM, _BLOCK_SPMM, _PRUNED_SPMM = map(_expect, ("CSR SpMM", "block SpMM", "2:4 SpMM"))
_BLOCK_ROWS = _expect("block SpMM by rows", cpu="block SpMM")


class Case(NamedTuple):
    name: str
    kernels: KernelNames
    dtype: np.dtype
    left: Pattern
    right: Pattern
    out: Pattern
    precision: str | None = None
    fused: bool = False  # with a bias and an activation
    route: Route = Route.GATHER  # A GPU's own choice depends on its size.


def _dense(rows: int, cols: int) -> Pattern:
    return Pattern(np.ones((rows, cols), bool))


def _random(rows: int, cols: int, density: float | np.ndarray) -> np.ndarray:
    return np.random.default_rng([rows, cols]).random((rows, cols)) < density


def _skewed(rows: int, cols: int, format: Any = CSR) -> Pattern:
    """A full row, and then ever shorter ones."""
    return Pattern(_random(rows, cols, 1 / np.arange(1, rows + 1)[:, None]), format)


def _blocks(size: int, format: Any = BSR) -> Pattern:
    return Pattern(np.kron([[1, 0, 1], [0, 1, 0]], np.ones((size, size))) > 0, format, size)


def _two_of_four(rows: int, cols: int) -> Pattern:
    places = np.random.default_rng(0).random((rows, cols // 4, 4)).argsort()
    return Pattern(places.reshape(rows, cols) < 2, Sparse24)


def _spmm(
    name: str, kernels: KernelNames, dtype: np.dtype, a: Pattern, n: int, **options: Any
) -> Case:
    rows, cols = a.mask.shape
    return Case(f"{name}, N={n}", kernels, dtype, a, _dense(cols, n), _dense(rows, n), **options)


def _family(
    name: str, spmm: KernelNames, sddmm: KernelNames, dtype: np.dtype, a: Pattern, n: int
) -> Iterator[Case]:
    """Integers have no gradients, so the products that gradients run are cases of their own."""
    yield _spmm(f"{name}: A @ x", spmm, dtype, a, n)
    if dtype in (I8, I32):
        rows, cols = a.mask.shape
        yield _spmm(f"{name}: A.T @ x", spmm, dtype, a.T, n)
        yield Case(f"{name}: sddmm, N={n}", sddmm, dtype, _dense(rows, n), _dense(n, cols), a)


def _from_the_left(name: str, kernels: KernelNames, dtype: np.dtype, a: Pattern, m: int) -> Case:
    rows, cols = a.mask.shape
    return Case(f"{name}: x @ A, M={m}", kernels, dtype, _dense(m, rows), a, _dense(m, cols))


def _spgemm(name: str, dtype: np.dtype, a: Pattern, b: Pattern) -> Case:
    out = Pattern(a.mask @ b.mask, CSR)
    return Case(f"sparse-sparse: {name}", _expect("SpGEMM"), dtype, a, b, out)


def _generate_unstructured_cases() -> Iterator[Case]:
    entries, full = _skewed(21, 70), Pattern(_random(64, 128, 0.9), CSR)
    for dtype in NATIVE:
        yield from _family("CSR", _CSR_SPMM, _expect("CSR SDDMM"), dtype, entries, 40)
    for dtype, n in ((F32, 1), (F32, 3), (F32, 8), (BF16, 13)):
        yield _spmm("CSR: A @ x", _expect("CSR SpMM", "CSR SDDMM"), dtype, entries, n)
    for dtype, n in ((F32, 136), (BF16, 264)):
        yield _spmm("CSR: A @ x", _expect("CSR SpMM", "fused CSR gradients"), dtype, entries, n)
    yield _spmm("CSR: a row of 17,000", _CSR_SPMM, F32, _skewed(2, 17_000), 1)
    yield _spmm("CSR: a column of 3,000", _CSR_SPMM, F32, _skewed(2, 3000).T, 40)
    if arch.current().name == "cpu" or arch.current().supports("matrix_unit"):
        kernels = _expect("entry SpMM", cpu="CSR SpMM")
        yield _spmm("CSR: expanded in tiles", kernels, BF16, full, 32, route=Route.TILES)
    kernels = _expect("densify", "block SpMM", "CSR repair", "block SDDMM", cpu="CSR SpMM")
    yield _spmm("CSR: multiplied as dense", kernels, F32, full, 32, route=Route.DENSE)
    yield _spmm("CSR: bias and tanh", _CSR_SPMM, F32, entries, 40, fused=True)
    yield _spmm("COO: A @ x", _CSR_SPMM, F16, _skewed(21, 70, COO), 16)
    yield _from_the_left("CSC", _CSR_SPMM, F32, _skewed(21, 70, CSC), 12)


def _generate_block_cases() -> Iterator[Case]:
    tiled: list[np.dtype] = [F32, BF16, F16, I8]
    sddmm = _expect("block SDDMM")
    for size, dtype in itertools.product((16, 64), tiled):
        # float32 takes tiles only for more than 32 columns.
        n = 40 if dtype == F32 else 24
        yield from _family(f"BSR {size}", _BLOCK_SPMM, sddmm, dtype, _blocks(size), n)
    for size, dtype in ((3, F32), (8, BF16)):
        yield _spmm(f"BSR {size}: A @ x", _BLOCK_ROWS, dtype, _blocks(size), 24)
    yield _spmm("BSR 16: bias and tanh", _BLOCK_SPMM, BF16, _blocks(16), 24, fused=True)
    tall = Pattern(np.ones((140 * 16, 16), bool), BSR, 16)  # enough tiles for every die of an MI300
    yield _spmm("BSR 16: 140 rows of blocks", _BLOCK_SPMM, BF16, tall, 8)
    yield _from_the_left("Blocked-ELL 32", _BLOCK_SPMM, BF16, _blocks(32, BlockedELL), 24)
    for precision in ("high", *ALGORITHMS[1:]):
        dtype = F16 if precision == "F16_F16_F32" else F32
        yield _spmm(
            f"BSR 32: {precision}", _BLOCK_SPMM, dtype, _blocks(32), 40, precision=precision
        )


def _generate_pruned_cases() -> Iterator[Case]:
    pruned = _two_of_four(40, 96)
    # A GPU expands float32, and samples a dense product, which on the CPU is XLA's.
    expanded, sddmm = _expect("block SpMM", cpu="2:4 SpMM"), KernelNames(("block SDDMM",), ())
    for dtype in (F32, BF16, F16, I8):
        yield from _family(
            "2:4", expanded if dtype == F32 else _PRUNED_SPMM, sddmm, dtype, pruned, 24
        )
    yield _spmm("2:4: A @ x", _expect("2:4 SpMV", cpu="2:4 SpMM"), BF16, _two_of_four(24, 2100), 1)
    yield _from_the_left("2:4", _PRUNED_SPMM, BF16, pruned.T, 8)


def _generate_spgemm_cases() -> Iterator[Case]:
    short, few = Pattern(_random(30, 30, 0.07), CSR), _skewed(3, 4)
    yield _spgemm("short rows", F32, short, short)
    for dtype in (t for t in NATIVE if t.itemsize >= 4):
        yield _spgemm("dense rows", dtype, _skewed(9, 21), _skewed(21, 70))
    yield _spgemm("hashed rows", F32, few, Pattern(_random(4, 13_000, 0.01), CSR))
    yield _spgemm("long rows", F32, few, Pattern(_random(4, 13_000, 0.12), CSR))


def cases() -> Iterator[Case]:
    yield from _generate_unstructured_cases()
    yield from _generate_block_cases()
    yield from _generate_pruned_cases()
    yield from _generate_spgemm_cases()
