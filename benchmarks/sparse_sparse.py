"""A @ A.T in float32, where it has under 100 million entries. The peers get a transposed copy."""

import functools
import math
import timeit

import experiments
import jax
import mkl_sparse
import numpy as np

import jax_sparse_rocm as jsr

_values = jax.jit(lambda pattern, a: jsr.sddmm(pattern, a, a.T).data)
_MOST_ENTRIES, _CHECKED_ROWS = 10**8, 512


def _operands(s):
    """Our matrix and SciPy's, with positive values so that no entry cancels. None if too large."""
    rng, m = np.random.default_rng(0), s.scipy.astype(np.float32)
    m.data = rng.uniform(0.5, 1.5, m.nnz).astype(np.float32)
    rows, transposed = rng.permutation(m.shape[0])[:_CHECKED_ROWS], m.T.tocsr()
    expected = m[rows].astype(np.float64) @ transposed
    if expected.nnz * m.shape[0] >= _MOST_ENTRIES * rows.size:
        return None
    return s.ours.with_data(m.data), m, transposed, (rows, expected.sorted_indices())


def _check(s, product, values, sample):
    """Compares some rows with SciPy's in double precision."""
    (rows, expected), indptr = sample, np.asarray(product.indptr)
    places = np.concatenate([np.arange(indptr[i], indptr[i + 1]) for i in rows])
    same = np.array_equal(np.asarray(product.indices)[places], expected.indices)
    if not (same and np.allclose(np.asarray(values)[places], expected.data, 64 * 2.0**-23, 0)):
        raise AssertionError(f"wrong result: A @ A.T, {s.name}")


def _cpu_peers(s, m, transposed):
    def calls():
        yield "SciPy", lambda: m @ transposed, lambda: (m @ transposed).data
        for call in mkl_sparse.spgemm(m, transposed):
            yield "MKL", call, lambda call=call: call(np.copy)

    yield "whole product", calls()


def _gpu_peers(s, m, transposed):
    if s.platform.IS_AMD:  # JAX does not reach hipSPARSE's sparse-sparse product.
        yield "whole product", ()
        return
    import cusparse_spgemm as cusparse
    import torch

    operands = [
        (s.platform.Pattern.of(x), torch.from_numpy(x.data).cuda()) for x in (m, transposed)
    ]
    for label, calls in (("whole product", cusparse.whole), ("reused pattern", cusparse.reusing)):
        if torch.version.cuda:
            yield label, ((name, call, call) for name, call in calls(*operands))


def spgemm(s):
    """The values at a known pattern, against the peers' whole product and their own reuse."""
    if not (operands := _operands(s)):
        return
    a, m, transposed, sample = operands
    product = a @ a.T
    call = functools.partial(_values, product, a)
    _check(s, product, call(), sample)
    ours, wall = s.platform.measure(call), experiments.wall_time(call, 0.002)
    total = (m.sum(0, dtype=np.float64) ** 2).sum()
    peers = _gpu_peers if jax.default_backend() == "gpu" else _cpu_peers
    for label, calls in peers(s, m, transposed):
        row = experiments.Result(f"A @ A.T values, against a {label}", s.name, 0, ours, wall=wall)
        for name, peer, outcome in calls:
            values = outcome()
            right = len(values) == product.nse and math.isclose(values.sum(), total, rel_tol=1e-3)
            if right and not (taken := s.platform.measure(peer)) >= row.peer:
                row.peer, row.peer_name = taken, name
        yield row


def spgemm_first_call(s):
    """Wall time of A @ A.T with its pattern and plans, against SciPy's product and sort."""
    if not (operands := _operands(s)):
        return
    a, m, transposed, sample = operands

    def least(call):
        first = timeit.timeit(call, number=1)
        return 1e6 * min([first, *timeit.repeat(call, number=1, repeat=min(int(0.2 / first), 9))])

    product = a @ a.T  # This one compiles.
    _check(s, product, product.data, sample)
    del product
    ours = least(lambda: jax.block_until_ready(a @ a.T))
    peer = least(lambda: (m @ transposed).sort_indices())
    yield experiments.Result("A @ A.T with its pattern (wall)", s.name, 0, ours, peer, "SciPy")


PER_MATRIX = {f.__name__: f for f in (spgemm, spgemm_first_call)}
