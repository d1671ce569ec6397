"""Calls from many threads, and handlers that themselves run on the pool."""

import faulthandler
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from conftest import running_on
from support import assert_equal, draw, with_rows

import jax_sparse_rocm as jsr


@pytest.fixture(autouse=True)
def deadline():
    faulthandler.dump_traceback_later(300, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.slow
def test_eight_threads_agree(backend, rng):
    rows = 60 if backend.startswith("wave") else 3000
    a = with_rows(rng, rng.integers(0, 40, rows), 500)
    bs = [draw(rng, (500, 32)) for _ in range(4)]
    # Independent products in one program run on the pool's own threads.
    products = jax.jit(lambda a, bs: [a.T @ (a @ b) for b in bs])
    expected = np.asarray(products(a, bs))

    def work(_):
        with running_on(backend):
            return [np.asarray(products(jsr.CSR(a.arrays, shape=a.shape), bs)) for _ in range(5)]

    with ThreadPoolExecutor(8) as pool:
        for results in pool.map(work, range(8)):
            for result in results:
                assert_equal(result, expected)


def test_every_thread_treats_subnormals_alike(backend):
    a = jsr.CSR.fromdense(np.full((20_000, 1), 1e-30, np.float32))
    b = np.full((1, 64), 1e-10, np.float32)
    assert len(np.unique([np.unique(a @ b) for _ in range(2)])) == 1
