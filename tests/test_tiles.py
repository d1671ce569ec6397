"""Every tile that a GPU launch can choose gives the right result, and JSR_LOG names it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from block_support import blocky, check_matrix_units, poisoned, two_of_four
from native import FFI
from support import assert_equal

import jax_sparse_rocm as jsr

tiled = pytest.mark.backends("wave64", "wave32", "gpu")


def required(backend, source):
    """The tiles that a source lists for this back end's pipeline."""
    row = jsr.arch.current()
    on_hopper = backend == "gpu" and row.name == "sm_90"
    pattern = r"tile<(\d+), (\d+), (\d+), (\d+), (\d+), (\d+)"
    found = np.array(re.findall(pattern, (FFI / "gpu" / source).read_text()), int)
    # RDNA has registers for 64 sums in a lane.
    is_rdna = backend == "wave32" or (backend == "gpu" and row.name.startswith("gfx1"))
    return {
        f"{rows}x{cols}x{depth}"
        for rows, cols, depth, waves, engine, plain in found
        if (engine if on_hopper else plain) and not (is_rdna and rows * cols > 64 * 32 * waves)
    }


def small(x, dtype):
    """Whole numbers, whose sums are exact in any order."""
    return np.clip(np.round(x * 2), -4, 4).astype(jnp.dtype(dtype))


@pytest.fixture
def log(monkeypatch, capfd):
    monkeypatch.setenv("JSR_LOG", "1")
    # A recorded GPU graph would not ask the launcher again.
    options = {"xla_gpu_enable_command_buffer": ""} if jax.default_backend() == "gpu" else {}

    def compiled(function):
        jitted = jax.jit(function, compiler_options=options)
        return lambda *args: (jax.device_get(jitted(*args)), capfd.readouterr().err)

    return compiled


def tiles_that_run(log, monkeypatch, rng, tiles, dense, a, n, result="f4"):
    """Asks for each tile with the matrix and its transpose, on either side."""
    used = set()
    for left, matrix in ((dense, a), (dense.T, a.T)):
        b = small(rng.standard_normal((left.shape[1], n)), a.dtype)
        expected = left.astype("f4") @ b.astype("f4")
        before = log(lambda a, b: jsr.spmm(a, b, preferred_element_type=result))
        after = log(lambda a, x: jsr.spmm(x, a.T, alpha=2))
        for tile in sorted(tiles):
            monkeypatch.setenv("JSR_TILE", tile)
            (y, text), (z, other) = before(matrix, b), after(matrix, b.T.copy())
            assert_equal(y, expected.astype(y.dtype))
            assert_equal(z, (2 * expected.T).astype(z.dtype))
            used |= set(re.findall(r"tile (\w+),", text + other))
    return used


@tiled
def test_block_spmm(backend, log, monkeypatch, rng):
    tiles, used = required(backend, "block_spmm.hip"), set()
    shape, n = ((700, 500), 1100) if backend == "gpu" else ((100, 130), 72)
    for dtype in ("bfloat16", "float32", "int8"):
        dense = small(blocky(rng, shape, 128, density=0.8), dtype)
        a = poisoned(jsr.BlockedELL.fromdense(dense, blocksize=128))
        own = tiles if dtype == "bfloat16" else {t for t in tiles if "x128x" in t}
        used |= tiles_that_run(log, monkeypatch, rng, own, dense, a, n)
    assert used >= tiles


@tiled
def test_pruned_spmm(backend, log, monkeypatch, rng):
    tiles, used = required(backend, "pruned_spmm.hip"), set()
    shape, n = ((700, 1000), 1100) if backend == "gpu" else ((72, 290), 24)
    for dtype in ("float16", "int8"):
        dense = small(two_of_four(rng, shape), dtype)
        a = poisoned(jsr.Sparse24.fromdense(dense))
        used |= tiles_that_run(log, monkeypatch, rng, tiles, dense, a, n)
    assert used >= tiles


@tiled
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8"])
@pytest.mark.parametrize("size", [16, (32, 96), 64, 128], ids=str)
@pytest.mark.sampled
def test_block_sddmm(backend, rng, dtype, size):
    check_matrix_units(rng, dtype, jsr.BSR, size, (130, 100), 300 if backend == "gpu" else 40)


@tiled
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_long_sums_are_cut_into_parts(backend, log, rng, dtype):
    dense = small(two_of_four(rng, (2, 16, 9000)), dtype)
    b, bias = small(rng.standard_normal((9000, 16)), dtype), np.arange(16, dtype="i4")
    expected = dense.astype("f4") @ b.astype("f4") + bias[None, None]
    for a in (jsr.Sparse24.fromdense(dense), jsr.BSR.fromdense(dense, blocksize=16)):
        y, text = log(lambda a, b: jsr.spmm(a, b, bias=bias))(a, b)
        assert_equal(y, expected.astype(y.dtype))
        assert int(re.search(r"(\d+) parts", text)[1]) > 1
