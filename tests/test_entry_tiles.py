"""The tile kernel on CSR, CSC and COO, whose rows each workgroup expands for itself."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import FORMATS, assert_equal, from_triples
from test_tiles import log, required, small, tiles_that_run  # noqa: F401

import jax_sparse_rocm as jsr
from jax_sparse_rocm._kernels import routes

pytestmark = pytest.mark.backends("wave64", "wave32", "gpu")


@pytest.fixture(autouse=True)
def in_tiles(monkeypatch):
    """Whatever the shape, and however long it takes."""
    monkeypatch.setattr(routes, "_in_tiles", lambda call, _: -1 if hasattr(call, "b") else np.inf)
    with routes.forced_route(routes.Route.TILES):
        yield


def test_every_tile(backend, log, monkeypatch, rng):  # noqa: F811
    tiles = required(backend, "entry_tiles.hip")
    shape, n = ((9000, 504), 1104) if backend == "gpu" else ((104, 136), 264)
    dense = small(rng.standard_normal(shape) * (rng.random(shape) < 0.3), "bfloat16")
    assert (
        tiles_that_run(log, monkeypatch, rng, tiles, dense, jsr.CSR.fromdense(dense), n, None)
        == tiles
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_products(backend, seed):
    """Several stretches deep, with uneven rows, duplicates in some tiles, Inf and a batch."""
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(1, 150), rng.choice([5, 300, 1100]), 8 * rng.integers(2, 6)
    dtype = jnp.dtype(["bfloat16", "float16"][seed % 2])
    row, col = np.nonzero(rng.random((m, k)) < rng.random((m, 1)) ** 4)
    row, col = np.r_[row, [0] * 9], np.r_[col, rng.integers(0, k, 3).repeat(3)]
    values = small(rng.standard_normal(row.size), dtype)
    b, bias = small(rng.standard_normal((2, k, n)), dtype), small(rng.random((m, 1)), dtype)
    b[1, rng.integers(k), rng.integers(n)] = np.inf
    expected = np.zeros((2, m, n)) + bias.astype("f8")
    with np.errstate(invalid="ignore"):
        np.add.at(
            expected, (slice(None), row), values.astype("f8")[:, None] * b.astype("f8")[:, col]
        )
    a = from_triples(FORMATS[seed % 3], values, row, col, (m, k))
    assert_equal(jsr.spmm(a, b, bias=bias), expected.astype(dtype))


@pytest.mark.backends("wave64", "wave32", "gfx90a", "gfx1100", "gpu")
@pytest.mark.parametrize(
    ("dtype", "first", "second"),
    [
        ("bfloat16", [2.0**20, 2.0**10, 1], [2.0**20, 2.0**10]),
        ("float16", [2048, 1, 2.0**-12], [2048, 1]),
        ("float16", [60000, 60000, 32], [60000, 60000]),
    ],
)
def test_duplicates_are_not_rounded_to_16_bits(backend, dtype, first, second):
    values, col = jnp.array(first + second, dtype), np.array([0, 0, 0, 1, 1])
    a = from_triples(jsr.COO, values, 0 * col, col, (1, 2))
    assert_equal(a @ jnp.array([[1] * 8, [-1] * 8], dtype), np.full((1, 8), first[-1]))
