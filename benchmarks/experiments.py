"""What the benchmark measures. Every timed result is first checked in double precision."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from clock import wall_time
from jax.experimental import sparse
from results import Result

import jax_sparse_rocm as jsr

matmul = jax.jit(lambda a, b: a @ b)


def is_right(platform, actual, reference, dtype):
    if not jnp.issubdtype(dtype, jnp.inexact):
        return platform.error(actual, *reference) == 0
    # Long sums lose a few digits, and a 16-bit result is rounded once.
    info = jnp.finfo(dtype)
    bound = float(info.eps) * (1 if info.bits == 16 else 64)
    return platform.error(actual, *reference, float(info.tiny)) <= bound


def race(platform, label, matrix, n, call, result, reference, peers):
    """Times our call and the best peer whose result is right."""
    dtype = result.dtype
    if not is_right(platform, result, reference, dtype):
        raise AssertionError(f"wrong result: {label}, {matrix}, N={n}")
    row = Result(label, matrix, n, platform.measure(call))
    row.wall = row.ours if platform.measure is wall_time else wall_time(call, 0.002)
    for name, peer, outcome in peers:
        time = platform.measure(peer)
        # A peer may sum in 16 bits; it only has to be roughly right.
        if not time >= row.peer and platform.error(outcome(), *reference, 1e-3) < 0.25:
            row.peer, row.peer_name = time, name
    return row


class Subject:
    """One pattern on one platform."""

    def __init__(self, platform, name, m):
        self.platform, self.name, self.scipy = platform, name, m
        self.ours, self.theirs = jsr.CSR.from_scipy_sparse(m), platform.Pattern.of(m)

    @functools.cached_property
    def transposed(self):
        """The peers' own copy of the transpose, and where its values lie among ours."""
        order = self.scipy.copy()
        order.data = np.arange(order.nnz)
        order = order.T.tocsr()
        return self.platform.Pattern.of(order), order.data

    def matrix(self, dtype):
        return self.ours.with_data(self.platform.random((self.ours.nse,), dtype))

    def race(self, label, *args):
        return race(self.platform, label, self.name, *args)

    def forward(self, label, dtype, n):
        with jax.enable_x64(dtype in ("float64", "complex128")):
            a, b = self.matrix(dtype), self.platform.random((self.scipy.shape[1], n), dtype)
            call = functools.partial(matmul, a, b)
            peers = self.platform.spmm_peers(self.theirs, a.data, b)
            return self.race(label, n, call, call(), self.theirs.product(a.data, b), peers)


def spmm(s):
    """A @ x, beside a dense matmul where that fits."""
    for dtype in ("float32", "bfloat16"):
        for n in s.platform.WIDTHS:
            row = s.forward(f"A @ x, {dtype}", dtype, n)
            if math.prod(s.scipy.shape) <= 2**23:
                dense = (
                    s.platform.random(x, dtype) for x in (s.scipy.shape, (s.scipy.shape[1], n))
                )
                row.dense = s.platform.measure(functools.partial(_dense_matmul, *dense))
            yield row


_dense_matmul = jax.jit(functools.partial(jnp.matmul, precision="highest"))
_sddmm = jax.jit(lambda a, x, y: jsr.sddmm(a, x, y.T).data)
_fusion = jax.jit(lambda row, col, x, y: (x[row] * y[col]).sum(1))


def sddmm(s):
    """Against the vendor's kernel and XLA's fusion of a gather."""
    coords = s.ours.coords
    for n in s.platform.WIDTHS:
        x, y = (s.platform.random((size, n), "float32") for size in s.scipy.shape)
        call, fusion = (
            functools.partial(_sddmm, s.ours, x, y),
            functools.partial(_fusion, *coords, x, y),
        )
        peers = [*s.platform.sddmm_peers(s.theirs, x, y), ("XLA fusion", fusion, fusion)]
        yield s.race("SDDMM, float32", n, call, call(), s.theirs.sampled(x, y), peers)


def transposed(s):
    """x @ A and A.T @ x. The peers get a transposed copy of the matrix, made beforehand."""
    a, (pattern, order) = s.matrix("float32"), s.transposed
    values = jnp.asarray(np.asarray(a.data)[order])
    for n in s.platform.WIDTHS:
        b = s.platform.random((a.shape[0], n), "float32")
        x, reference = b.T, pattern.product(values, b)
        call, peers = functools.partial(matmul, a.T, b), s.platform.spmm_peers(pattern, values, b)
        yield s.race("A.T @ x, float32", n, call, call(), reference, peers)
        call, peers = (
            functools.partial(matmul, x, a),
            s.platform.spmm_peers(pattern, values, x, True),
        )
        yield s.race("x @ A, float32", n, call, call().T, reference, peers)


def dtypes(s):
    # The CPU's peers and checks are slow in the wide types, so it gets one width between the two.
    widths = (64,) if s.platform.measure is wall_time else (32, 128)
    for dtype in ("float16", "float64", "complex64", "complex128", "int8", "int32"):
        for n in widths:
            yield s.forward(f"A @ x, {dtype}", dtype, n)


def widths(s):
    for n in (1, 3, 7, 100):
        yield s.forward(f"A @ x, float32, N={n}", "float32", n)


_layer = jax.jit(lambda a, b, bias: jsr.spmm(a, b, bias=bias, activation="gelu"))
_activate = jax.jit(lambda y, bias: jax.nn.gelu(y.astype("float32") + bias))


def epilogue(s):
    """With bias and gelu. The peer is our own plain product."""
    for dtype in ("float32", "bfloat16"):
        for n in s.platform.WIDTHS:
            a, bias = s.matrix(dtype), s.platform.random((n,), dtype)
            b = s.platform.random((a.shape[1], n), dtype)
            calls = functools.partial(_layer, a, b, bias), functools.partial(matmul, a, b)
            expected = _activate(calls[1](), bias)
            require_close(calls[0](), expected, 1e-5 if dtype == "float32" else 2e-2)
            ours, plain = map(s.platform.measure, calls)
            yield Result(f"bias and gelu, {dtype}", s.name, n, ours, plain, "plain product")


@jax.jit
def _distance(actual, expected):
    actual, expected = actual.astype("float32"), expected.astype("float32")
    return abs(actual - expected).max() / abs(expected).max()


def require_close(actual, expected, tolerance=1e-4):
    for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        if not _distance(*pair) <= tolerance:
            raise AssertionError(f"results differ by {_distance(*pair)}")


def _against_jax(platform, label, name, n, function, a, *args):
    """Times function(build, values, *args), where build(values) makes the matrix from a pattern."""
    bcoo = a.to_bcoo()
    bcsr = sparse.BCSR(a.arrays, shape=a.shape)
    builds = {
        "ours": (a, lambda a, v: a.with_data(v)),
        "JAX BCOO": (
            bcoo.indices,
            lambda i, v: sparse.BCOO((v, i), shape=a.shape, indices_sorted=True),
        ),
        "JAX BCSR": (bcsr, lambda m, v: sparse.BCSR((v, m.indices, m.indptr), shape=a.shape)),
    }
    times, results = {}, {}
    for key, (pattern, build) in builds.items():
        run = jax.jit(lambda p, *rest, build=build: function(functools.partial(build, p), *rest))
        call = functools.partial(run, pattern, a.data, *args)
        results[key], times[key] = call(), platform.measure(call)
        require_close(results["ours"], results[key])
    ours = times.pop("ours")
    return Result(label, name, n, ours, min(times.values()), min(times, key=times.get))


def transforms(s):
    """grad and vmap against jax.experimental.sparse, whose temporaries limit the size."""
    if s.scipy.nnz > 2**22:
        return
    a, (m, k) = s.matrix("float32"), s.scipy.shape

    def gradients(build, values, b, cotangent):
        y, back = jax.vjp(lambda v, b: build(v) @ b, values, b)
        return y, back(cotangent)

    operands = (s.platform.random((size, 128), "float32") for size in (k, m))
    yield _against_jax(s.platform, "forward and gradients", s.name, 128, gradients, a, *operands)

    def mapped(build, values, xs):
        return jax.vmap(lambda x: build(values) @ x)(xs)

    xs = s.platform.random((32, k), "float32")
    yield _against_jax(s.platform, "vmap over 32 vectors", s.name, 32, mapped, a, xs)


def construction(s):
    """Wall time of from_scipy_sparse, against three times SciPy's tocsc() plus the transfer."""
    m = s.scipy.astype(np.float32)
    leaves = [np.array(x) for x in jax.tree.leaves(s.ours)]
    allowed = 3 * wall_time(m.tocsc, 0.03) + wall_time(lambda: jax.device_put(leaves), 0.03)
    ours = wall_time(lambda: jsr.CSR.from_scipy_sparse(m), 0.03)
    yield Result("construction (wall)", s.name, 0, ours, allowed, "3 x tocsc + transfer")


def small(platform):
    """70,000 products of 16x16 matrices, a quarter full."""
    count, rng = 70_000, np.random.default_rng(0)
    stored = rng.permuted(np.tile(np.arange(256) < 64, (count, 1)), axis=1).reshape(-1, 16, 16)
    a = jsr.CSR.fromdense(stored * rng.uniform(1, 2, stored.shape).astype(np.float32))
    one, b = jax.tree.map(lambda x: x[0], a), platform.random((count, 16, 16), "float32")

    def each(build, values, b):
        return jax.vmap(lambda a, b: a @ b)(build(values), b)

    def shared(build, values, b):
        return jax.vmap(lambda b: build(values) @ b)(b)

    yield _against_jax(platform, "70,000 16x16, a pattern each", "random", 16, each, a, b)
    yield _against_jax(platform, "70,000 16x16, one matrix", "random", 16, shared, one, b)


@functools.partial(jax.jit, static_argnums=2)
def _densified(data, cols, size):
    rows, width = cols.shape
    tiles = data.reshape(rows, size, width, size).swapaxes(1, 2)
    grid = (
        jnp.zeros((rows, rows, size, size), data.dtype)
        .at[np.arange(rows)[:, None], cols]
        .set(tiles)
    )
    return grid.swapaxes(1, 2).reshape(rows * size, rows * size)


def blocks(platform):
    """Blocked-ELL with random blocks, the same number in each row."""
    (order, dtype), rng = platform.BLOCKS, np.random.default_rng(0)
    for size, density in itertools.product((16, 32, 64, 128), (0.05, 0.125, 0.25, 0.5)):
        rows = order // size
        width = max(round(density * rows), 1)
        cols = np.sort(rng.random((rows, rows)).argsort()[:, :width])
        a = jsr.BlockedELL(
            (platform.random((order, width * size), dtype), cols), shape=(order, order)
        )
        dense = _densified(*a.arrays, size)
        for n in (128, 1024):
            b = platform.random((order, n), dtype)
            left, right = platform.wide(dense), platform.wide(b)
            call, reference = (
                functools.partial(matmul, a, b),
                (left @ right, abs(left) @ abs(right)),
            )
            label = f"Blocked-ELL, {dtype}, blocks of {size}"
            row = race(
                platform,
                label,
                f"{density:.1%}",
                n,
                call,
                call(),
                reference,
                platform.block_peers(a, b),
            )
            row.dense = platform.measure(functools.partial(_dense_matmul, dense, b))
            yield row


STANDALONE = {"small": small, "blocks": blocks}
PER_MATRIX = {
    f.__name__: f
    for f in (spmm, sddmm, transposed, dtypes, widths, epilogue, transforms, construction)
}
