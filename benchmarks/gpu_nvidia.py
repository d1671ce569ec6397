"""An NVIDIA GPU as a benchmark platform: device time from torch's profiler, against cuSPARSE."""

import time
import warnings
from typing import NamedTuple

import cusparse
import jax
import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

NAME = f"{jax.devices()[0].device_kind}, device time"
WIDTHS = (32, 128, 512)
BLOCKS = (8192, "bfloat16")  # the order and dtype of the block matrices
DEVICE = "cuda"

warnings.filterwarnings("ignore", "Sparse (CSR tensor|invariant)|.*Profiler clears events")


def device_time(call):
    """Microseconds of everything that one call launches, copies and fills included."""
    jax.block_until_ready(call())
    torch.cuda.synchronize()
    start = time.perf_counter()
    jax.block_until_ready(call())
    torch.cuda.synchronize()
    repeats = int(np.clip(0.004 / (time.perf_counter() - start), 3, 15))
    for _ in range(3):
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            for _ in range(repeats):
                result = call()
            jax.block_until_ready(result)
            torch.cuda.synchronize()
        events = trace.profiler.kineto_results.events()
        spans = sorted(
            (e.start_ns(), e.duration_ns()) for e in events if e.device_type().name == "CUDA"
        )
        # The profiler now and then loses an event.
        if spans and len(spans) % repeats == 0:
            return float(np.median(np.array(spans)[:, 1].reshape(repeats, -1).sum(1))) / 1e3
    raise RuntimeError(f"the profiler saw {len(spans)} events in {repeats} calls")


def wide(x):
    x = torch.from_dlpack(x)
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def random(shape, dtype):
    dtype = getattr(torch, dtype)
    if dtype.is_floating_point or dtype.is_complex:
        x = torch.randn(shape, dtype=dtype, device=DEVICE)
    else:
        x = torch.randint(-9, 10, shape, dtype=dtype, device=DEVICE)
    torch.cuda.synchronize()
    return jax.dlpack.from_dlpack(x)


class Pattern(NamedTuple):
    indptr: torch.Tensor
    row: torch.Tensor
    col: torch.Tensor
    shape: tuple[int, int]

    @classmethod
    def of(cls, m):
        arrays = (m.indptr, m.tocoo().row, m.indices)
        return cls(*(torch.from_numpy(x.astype(np.int32)).to(DEVICE) for x in arrays), m.shape)

    def product(self, values, b):
        """A @ b and |A| @ |b|, in double precision."""
        values, b = wide(values), wide(b)
        pairs = ((values, b), (values.abs(), b.abs()))
        return [torch.sparse_csr_tensor(self.indptr, self.col, v, self.shape) @ x for v, x in pairs]

    def sampled(self, x, y):
        """x @ y.T and |x| @ |y.T| at the entries, in double precision."""
        x, y, parts = wide(x), wide(y), []
        for row, col in zip(self.row.split(2**19), self.col.split(2**19), strict=True):
            terms = x[row] * y[col]
            parts.append(torch.stack([terms.sum(1), terms.abs().sum(1)]))
        return torch.cat(parts, dim=1)


def error(actual, expected, scale, floor=1e-30):
    """The largest error, relative to `scale`."""
    return float(((wide(actual) - expected).abs() / (scale + floor)).max())


def spmm_peers(pattern, values, b, by_columns=False):
    """(name, call, result) for each vendor algorithm. `b[K, N]` may be stored by columns."""
    values, b = torch.from_dlpack(values), torch.from_dlpack(b)
    dtype = torch.int32 if b.dtype == torch.int8 else b.dtype
    shape = (pattern.shape[0], b.shape[0] if by_columns else b.shape[1])
    out = torch.zeros(shape[::-1] if by_columns else shape, dtype=dtype, device=DEVICE)
    b, out = (b.T, out.T) if by_columns else (b, out)
    if values.dtype != torch.int32:
        for name, call in cusparse.spmm(pattern, values, b, out):
            yield name, call, lambda: out


def block_peers(a, b):
    for call, out in cusparse.blocked_ell(*map(torch.from_dlpack, (*a.arrays, b))):
        yield "cuSPARSE Blocked-ELL", call, lambda out=out: out


def sddmm_peers(pattern, x, y):
    x, y = torch.from_dlpack(x), torch.from_dlpack(y)
    out = torch.zeros(len(pattern.col), dtype=x.dtype, device=DEVICE)
    if x.dtype == torch.float32:
        for name, call in cusparse.sddmm(pattern, x, y, out):
            yield name, call, lambda: out


measure = device_time
