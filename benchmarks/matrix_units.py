"""Block and 2:4 products on a GPU, beyond the Blocked-ELL table of experiments.py."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from experiments import Result, matmul, race

import jax_sparse_rocm as jsr

# (M, N, K)
WIDE_WEIGHTS = [(8192, n, 8192) for n in (16, 64, 256)]
CUBES = [(n, n, n) for n in (512, 1024, 2048, 4096)]
LAYERS = [
    *((12544, 1024, 256), (3136, 2048, 1024), (3136, 64, 576), (50176, 512, 256)),
    *((784, 128, 1152), (1152, 128, 784), (2048, 384, 1536), (64, 320, 2880)),
    *((784, 4800, 32), (576, 64, 28000), (1600, 8, 12544), (34320, 8, 480)),
]


def _reference(platform, left, right):
    left, right = platform.wide(left), platform.wide(right)
    return left @ right, abs(left) @ abs(right)


def _cusparselt(dense, b):
    """(name, call, result) after its search, with `b` stored by rows and by columns."""
    import torch

    if not torch.backends.cusparselt.is_available():
        return
    packed, b = torch._cslt_compress(torch.from_dlpack(dense)), torch.from_dlpack(b)
    for x in (b, b.T.contiguous().T):
        found = torch._C._cusparselt.mm_search(packed, x, None, None, None, False)
        options = dict(zip(("alg_id", "split_k", "split_k_mode"), found, strict=False))
        call = functools.partial(torch._cslt_sparse_mm, packed, x, **options)
        yield "cuSPARSELt", call, call


def _dense_time(platform, left, right):
    """Of the vendor's BLAS, which unlike XLA needs no compilation for each shape."""
    if platform.IS_AMD:
        return platform.measure(functools.partial(matmul, left, right))
    import torch

    return platform.measure(functools.partial(torch.matmul, *map(torch.from_dlpack, (left, right))))


def _pruned(platform, shape):
    """A random 2:4 matrix, and the same as a dense array."""
    dense = jsr.prune24(platform.random(shape, "bfloat16"), axis=1)
    return jsr.Sparse24.fromdense(dense), dense


def pruned(platform):
    """2:4 in bfloat16 against cuSPARSELt. Its transposes, which are not 2:4, against dense."""
    for m, n, k in WIDE_WEIGHTS + CUBES + LAYERS:
        (a, dense), b = _pruned(platform, (m, k)), platform.random((k, n), "bfloat16")
        call, reference = functools.partial(matmul, a, b), _reference(platform, dense, b)
        label = "8192 x 8192, N up to 64" if (m, n, k) in WIDE_WEIGHTS[:2] else "other shapes"
        peers = () if platform.IS_AMD else _cusparselt(dense, b)
        row = race(platform, f"2:4, {label}", f"{m}x{k}", n, call, call(), reference, peers)
        row.dense = _dense_time(platform, dense, b)
        yield row
        if m == k:
            x = b.T
            call = functools.partial(matmul, x, a.T)
            flipped = race(platform, "2:4, x @ W", row.matrix, n, call, call().T, reference, ())
            flipped.peer, flipped.peer_name, flipped.dense = row.peer, row.peer_name, row.dense
            yield flipped
            call, reference = functools.partial(matmul, a.T, b), _reference(platform, dense.T, b)
            across = race(platform, "2:4, transposed", row.matrix, n, call, call(), reference, ())
            across.peer, across.peer_name = row.dense, "dense"
            yield across


def _blocked_ell(platform, size, dtype, density=0.125, order=8192):
    rows = order // size
    cols = np.sort(
        np.random.default_rng(0).random((rows, rows)).argsort()[:, : round(density * rows)]
    )
    return jsr.BlockedELL(
        (platform.random((order, cols.shape[1] * size), dtype), cols), shape=(order, order)
    )


@functools.partial(jax.jit, static_argnums=2)
def _product(a, b, precision):
    return jsr.spmm(a, b, precision=precision)


@jax.jit
def _distance(actual, expected):
    return jnp.linalg.norm(actual.astype("f4") - expected) / jnp.linalg.norm(expected.astype("f4"))


def _require_close(actual, expected, tolerance):
    if not (distance := _distance(actual, expected)) <= tolerance:
        raise AssertionError(f"results differ by {distance}")


def passes(platform):
    """Split float32 on Blocked-ELL with an eighth of the blocks. The peer is our own float32."""
    tolerances = {"BF16_BF16_F32_X3": 2e-5, "BF16_BF16_F32_X6": 2e-6, "TF32_TF32_F32": 1e-3}
    for size, n in itertools.product((16, 32, 64, 128), (128, 1024)):
        a, b = _blocked_ell(platform, size, "float32"), platform.random((8192, n), "float32")
        exact = functools.partial(_product, a, b, None)
        time = platform.measure(exact)
        for name in filter(jsr.arch.current().supports, tolerances):
            call = functools.partial(_product, a, b, name)
            _require_close(call(), exact(), tolerances[name])
            ours = platform.measure(call)
            yield Result(f"Blocked-ELL, {name}", f"blocks of {size}", n, ours, time, "our float32")


_sampled = jax.jit(lambda a, x, y: jsr.sddmm(a, x, y.T).data)


@jax.jit
def _gathered(cols, x, y):
    """What a user would write: a batch of dense products on gathered blocks of rows."""
    size = len(x) // len(cols)
    x, y = x.reshape(-1, size, x.shape[1]), y.reshape(-1, size, y.shape[1])
    return jnp.einsum("rin,rwjn->riwj", x, y[cols]).reshape(len(cols) * size, -1)


def block_gradients(platform):
    """Block SDDMM in bfloat16, on the same matrices."""
    for size, n in itertools.product((16, 32, 64, 128), (128, 1024)):
        a = _blocked_ell(platform, size, "bfloat16")
        x, y = (platform.random((8192, n), "bfloat16") for _ in range(2))
        calls = (
            functools.partial(_sampled, a, x, y),
            functools.partial(_gathered, a.block_cols, x, y),
        )
        _require_close(calls[0](), calls[1](), 1e-2)
        times = map(platform.measure, calls)
        yield Result("block SDDMM, bfloat16", f"blocks of {size}", n, *times, "XLA gather and dot")


EXPERIMENTS = {f.__name__: f for f in (pruned, passes, block_gradients)}
