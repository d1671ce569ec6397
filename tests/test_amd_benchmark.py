"""The benchmark's AMD platform, as far as it goes without the GPU."""

import importlib
import os
import signal

import numpy as np
import pytest
import scipy.sparse as sp
from native import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def platform(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu_amd")


@pytest.mark.parametrize(
    ("dtype", "n", "by_columns"), [("float32", 1, False), ("bfloat16", 5, True)]
)
def test_the_peers_are_right(platform, rng, dtype, n, by_columns):
    m = sp.random_array((20, 30), density=0.2, format="csr", rng=rng)
    pattern = platform.Pattern.of(m)
    values, b = platform.random((m.nnz,), dtype), platform.random((30, n), dtype)
    peers = list(platform.spmm_peers(pattern, values, b.T if by_columns else b, by_columns))
    assert len(peers) == 2
    for *_, result in peers:
        assert platform.error(result(), *pattern.product(values, b)) < 1e-6


def return_wrong_result(format, shape, by_columns, arrays, b):
    return 1.0, np.zeros((shape[0], b.shape[1]))


def crash_process(*args):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("peer", "message"), [(return_wrong_result, "wrong result"), (crash_process, "failed")]
)
def test_a_faulty_peer_is_reported_and_left_out(platform, monkeypatch, rng, peer, message):
    m = sp.random_array((20, 30), density=0.2, format="csr", rng=rng)
    values, b = platform.random((m.nnz,), "float32"), platform.random((30, 2), "float32")
    monkeypatch.setattr(platform, "time_hipsparse", peer)
    with pytest.warns(UserWarning, match=message):
        assert not list(platform.spmm_peers(platform.Pattern.of(m), values, b))
