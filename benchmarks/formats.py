"""Every format through every transformation, against the same function of a dense array."""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from experiments import Result, require_close

import jax_sparse_rocm as jsr

ORDER, BLOCK = 2048, 16
FORMATS = (jsr.CSR, jsr.CSC, jsr.COO, jsr.BSR, jsr.BlockedELL, jsr.Sparse24)


def options_of(format):
    return {"blocksize": BLOCK} if format in (jsr.BSR, jsr.BlockedELL) else {}


@functools.cache
def weights(is_24, order=ORDER):
    """A float32 host array: 2:4, or else with a sixteenth of the blocks in each row."""
    rng = np.random.default_rng(0)
    w = rng.standard_normal((order, order), np.float32)
    if is_24:
        return np.asarray(jsr.prune24(w))
    rows = order // BLOCK
    chosen = rng.random((rows, rows)).argsort() < max(rows // 16, 1)
    return w * chosen.repeat(BLOCK, 0).repeat(BLOCK, 1)


def _operands(format, dtype):
    w = weights(format is jsr.Sparse24).astype(jnp.dtype(dtype))
    return format.fromdense(w, **options_of(format)), jnp.asarray(w)


def _gradients(a, x):
    is_sparse = isinstance(a, jsr.SparseMatrix)
    build, values = (a.with_data, a.data) if is_sparse else (lambda v: v, a)
    y, back = jax.vjp(lambda v, x: build(v) @ x, values, x)
    return y, *back(x)


# The function, and the shape of x for a width.
WAYS = {
    "A @ x": (lambda a, x: a @ x, lambda n: (ORDER, n)),
    "A.T @ x": (lambda a, x: a.T @ x, lambda n: (ORDER, n)),
    "x @ A": (lambda a, x: x @ a, lambda n: (n, ORDER)),
    "vmap": (lambda a, x: jax.vmap(lambda v: a @ v)(x), lambda n: (n, ORDER)),
    "gradients": (_gradients, lambda n: (ORDER, n)),
}
_JITTED = {way: jax.jit(function) for way, (function, _) in WAYS.items()}


def _against_dense(platform, way, label, name, a, dense, n):
    x = platform.random(WAYS[way][1](n), dense.dtype.name)
    calls = [functools.partial(_JITTED[way], matrix, x) for matrix in (a, dense)]
    ours, theirs = (call() for call in calls)
    if way == "gradients":
        stored = a.with_data(jnp.ones_like(a.data)).todense()
        ours = (ours[0], a.with_data(ours[1]).todense(), ours[2])
        theirs = (theirs[0], theirs[1] * stored, theirs[2])
    require_close(ours, theirs, 1e-4 if dense.dtype == "float32" else 2e-2)
    return Result(label, name, n, *map(platform.measure, calls), "dense")


def formats(platform):
    """Each way of calling each format, what its gradients hold, and what a new shape costs."""
    for format in FORMATS:
        (a, dense), name = _operands(format, platform.BLOCKS[1]), format.__name__
        for way in WAYS:
            yield _against_dense(platform, way, f"{way}, over dense", name, a, dense, 128)

        x = platform.random((ORDER, 128), dense.dtype.name)
        memory = _JITTED["gradients"].lower(a, x).compile().memory_analysis()
        allowed = sum(leaf.nbytes for leaf in jax.tree.leaves((a, x))) + memory.output_size_in_bytes
        ours = max(memory.temp_size_in_bytes, 1)
        yield Result("temporaries (bytes)", name, 128, ours, allowed, "operands and results")

        x, start = platform.random((ORDER, 40), dense.dtype.name), time.perf_counter()
        _JITTED["A @ x"](a, x).block_until_ready()
        yield Result("first call (wall)", name, 40, 1e6 * (time.perf_counter() - start))


def narrow_and_wide_24(platform):
    """2:4 from a vector to a wide operand. The transposed matrix is not 2:4."""
    a, dense = _operands(jsr.Sparse24, platform.BLOCKS[1])
    for n in (1, 16, 128, 1024):
        plain, transposed = (
            _against_dense(platform, way, f"2:4 {way}, over dense", f"N={n}", a, dense, n)
            for way in ("A @ x", "A.T @ x")
        )
        transposed.peer = min(transposed.peer, plain.peer)  # XLA may copy a transposed array first.
        yield from (plain, transposed)


EXPERIMENTS = {f.__name__: f for f in (formats, narrow_and_wide_24)}
