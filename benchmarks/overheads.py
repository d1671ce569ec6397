"""What surrounds a product, and inputs at the extremes."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from clock import wall_time
from experiments import Result, Subject, matmul, require_close
from formats import BLOCK, FORMATS, ORDER, options_of, weights
from jax.experimental import sparse

import jax_sparse_rocm as jsr

_brief = functools.partial(wall_time, seconds=0.02)


def eager(platform):
    """Calls on a 16 x 16 matrix outside `jit`, against `jnp.matmul`."""
    x = platform.random((BLOCK, BLOCK), platform.BLOCKS[1])
    peer = _brief(lambda: jnp.matmul(x, x))
    for format in FORMATS:
        w = weights(True, BLOCK).astype(x.dtype)
        a = format.fromdense(w, **options_of(format))
        require_close(a @ x, jnp.matmul(w, x), 2e-2)
        calls = {
            "A @ x": lambda a=a: a @ x,
            "A.T @ x": lambda a=a: a.T @ x,
            "sddmm": lambda a=a: jsr.sddmm(a, x, x).data,
            "with_data": lambda a=a: a.with_data(a.data) @ x,
        }
        for way, call in calls.items():
            yield Result(f"eager {way} (wall)", format.__name__, BLOCK, _brief(call), peer, "dense")


def conversions(platform):
    """Against SciPy's nearest conversion, which builds no plans and moves nothing to a device."""
    for format in FORMATS[:-1]:
        w, options = weights(False), options_of(format)
        m, name = sp.csr_array(w), format.__name__
        csr, a = jsr.CSR.from_scipy_sparse(m), format.fromdense(w, **options)
        require_close(a.todense(), w, 0)
        require_close(csr.asformat(format, **options).todense(), w, 0)
        convert = functools.partial(m.tobsr, (BLOCK, BLOCK)) if options else m.tocsc
        pairs = {
            "fromdense": (
                functools.partial(format.fromdense, w, **options),
                functools.partial(sp.csr_array, w),
            ),
            "from a CSR": (functools.partial(csr.asformat, format, **options), convert),
            "todense": (a.todense, m.toarray),
            "to SciPy": (a.to_scipy_sparse, convert),
        }
        if format is jsr.CSR:
            del pairs["from a CSR"]
        for way, calls in pairs.items():
            yield Result(f"{way} (wall)", name, 0, *map(_brief, calls), "SciPy")


def new_patterns(platform):
    """A product whose indices are traced, so that each call plans, against a BCOO's."""
    w, x = weights(False), platform.random((ORDER, 128), "float32")
    bcoo = sparse.BCOO.from_scipy_sparse(sp.coo_array(w))
    peer = platform.measure(functools.partial(matmul, bcoo, x))
    for format in FORMATS[:-1]:
        a = format.fromdense(w, **options_of(format))
        step = jax.jit(lambda arrays, x, format=format: format(arrays, shape=w.shape) @ x)
        call = functools.partial(step, a.arrays, x)
        require_close(call(), matmul(bcoo, x))
        ours = platform.measure(call)
        yield Result("a new pattern each call", format.__name__, 128, ours, peer, "JAX BCOO")


def startup(platform):
    """The import, against that of JAX before it."""
    code = "import time; t = time.time; a = t(); import jax; b = t(); import jax_sparse_rocm"
    times = subprocess.check_output([sys.executable, "-c", f"{code}; print(t() - b, b - a)"])
    ours, peer = (1e6 * float(x) for x in times.split())
    yield Result("import (wall)", "the package", 0, ours, peer, "import jax")


def _with_rows(lengths, cols):
    indptr = np.append(0, np.cumsum(lengths)).astype(np.int32)
    rng, count = np.random.default_rng(0), indptr[-1]
    arrays = rng.random(count, np.float32), rng.integers(0, cols, count, np.int32), indptr
    return sp.csr_array(arrays, shape=(len(lengths), cols))


def extremes(platform):
    """A million entries that are spread as unevenly as can be."""
    size = 50_000
    every = np.arange(size)
    for name, lengths in {
        "half in one row": np.where(every == size // 3, 10 * size, 10),
        "90% empty rows": np.where(np.random.default_rng(0).permutation(size) % 10, 0, 200),
    }.items():
        m = _with_rows(lengths, 20 * size if lengths.max() > size else size)
        m.sum_duplicates()
        subject = Subject(platform, name, m)
        for n in (1, 33):
            yield subject.forward(f"uneven rows, N={n}", "float32", n)


def scaling(platform):
    """Up to 100 million entries. Each size is against ten times the cost of the one before."""
    x, before = platform.random((8192, 32), "float32"), {}
    for entries in (10**6, 10**7, 10**8):
        m = _with_rows(np.full(entries // 50, 50), len(x))
        a = jsr.CSR.from_scipy_sparse(m)
        call = functools.partial(matmul, a, x)
        require_close(call()[-99:], m[-99:] @ np.asarray(x))
        costs = {
            "product": platform.measure(call),
            "matrix (bytes)": sum(leaf.nbytes for leaf in jax.tree.leaves(a)),
        }
        for what, cost in before.items():
            name = f"{entries:,} entries"
            yield Result(f"scaling, {what}", name, 32, costs[what], 10 * cost, "10 x a tenth")
        before = costs


EXPERIMENTS = {
    f.__name__: f for f in (eager, conversions, new_patterns, startup, extremes, scaling)
}
