"""Runs a case of the self-check on the default device, against NumPy in double precision."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._base.arrays import Array
from ._base.dtypes import is_complex, is_inexact, widened
from ._base.native import Kernels
from ._check_cases import Case, Pattern
from ._formats.matrix import SparseMatrix
from ._kernels.routes import forced_route
from ._products import sddmm, spmm

# What an algorithm's rounding of the factors may cost, relative to |A| @ |B|. With p bits that is
# 2^(1-p) in one pass, and 3 * 2^-2p in three.
_ROUNDING = {
    "BF16_BF16_F32": 2**-7,
    "BF16_BF16_F32_X3": 3 * 2**-16,
    "high": 3 * 2**-16,
    "TF32_TF32_F32": 2**-10,
    "TF32_TF32_F32_X3": 3 * 2**-22,
}
# And what summing may cost, in units of the sums' epsilon.
_SUMMING = 16


def _wide(x: Array) -> np.ndarray:
    return np.asarray(x).astype(np.complex128 if is_complex(x.dtype) else np.float64)


class _Operand:
    """Two random matrices of one pattern: `dense` for NumPy, and `data` as the format stores it."""

    def __init__(self, pattern: Pattern, dtype: np.dtype, rng: np.random.Generator) -> None:
        self.matrix = None
        if pattern.format:
            mask = pattern.mask.T if pattern.transposed else pattern.mask
            options = {"blocksize": pattern.blocksize} if pattern.blocksize else {}
            matrix = pattern.format.fromdense(mask.astype(np.float32), **options)
            self.matrix = matrix.T if pattern.transposed else matrix
            self.coords = jax.device_get(self.matrix.coords)
        real, imaginary = rng.uniform(-1, 1, (2, 2, *pattern.mask.shape)) * pattern.mask
        values = real + 1j * imaginary if is_complex(dtype) else real
        values = (values if is_inexact(dtype) else 127 * values).astype(dtype)
        self.dense, self.data = _wide(values), self.stored(values)

    def stored(self, dense: np.ndarray) -> np.ndarray:
        if self.matrix is None:
            return dense
        with_padding = np.pad(dense, [(0, 0)] * (dense.ndim - 2) + [(0, 1), (0, 1)])
        return with_padding[..., *self.coords]

    def holding(self, data: Array) -> Any:
        return data if self.matrix is None else self.matrix.with_data(data)


def _excess(actual: Array, expected: np.ndarray, scale: np.ndarray, case: Case) -> float:
    """The largest error as a multiple of its bound. Integers must be exact."""
    if actual.shape != expected.shape:
        raise ValueError(f"a result has shape {actual.shape}, not {expected.shape}")
    error = abs(_wide(actual) - expected)
    if not is_inexact(case.dtype):
        return np.inf if error.any() else 0
    own, sums = jnp.finfo(case.dtype), jnp.finfo(widened(case.dtype))
    relative = _ROUNDING.get(case.precision or "", 0) + _SUMMING * float(sums.eps)
    bound = relative * scale + float(own.eps) / 2 * abs(expected) + float(own.smallest_subnormal)
    return float(np.max(error / bound))


def _excesses(case: Case) -> dict[str, float]:
    rng = np.random.default_rng(0)
    left, right, out = (_Operand(p, case.dtype, rng) for p in (case.left, case.right, case.out))
    bias = out.data[0, :1]
    epilogue: dict[str, Any] = {"bias": bias, "activation": "tanh"} if case.fused else {}

    def product(x: Array, y: Array) -> Array:
        x, y = left.holding(x), right.holding(y)
        if out.matrix is None:
            return spmm(x, y, precision=case.precision, **epilogue)
        return (x @ y if isinstance(x, SparseMatrix) else sddmm(out.matrix, x, y)).data

    @jax.jit
    def program(x: Array, y: Array, z: Array, xs: Array, ys: Array) -> dict[str, Array]:
        results = {"forward": product(x, y), "vmap": jax.vmap(product)(xs, ys)}
        if is_inexact(case.dtype) and not case.fused:
            results["left grad"], results["right grad"] = jax.vjp(product, x, y)[1](z)
        return results

    x, y, z = left.dense[0], right.dense[0], out.dense[0]
    factors = {
        "forward": (x, y, out),
        "vmap": (left.dense, right.dense, out),
        "left grad": (z, y.T, left),
        "right grad": (x.T, z, right),
    }
    results, excesses = program(left.data[0], right.data[0], out.data[0], left.data, right.data), {}
    for name, actual in results.items():
        x, y, like = factors[name]
        expected, scale = like.stored(x @ y), like.stored(abs(x) @ abs(y))
        if case.fused:
            expected, scale = np.tanh(expected + _wide(bias)), scale + 1
        excesses[name] = _excess(actual, expected, scale, case)
    return excesses


def find_failure(case: Case, kernels: Kernels) -> str | None:
    """What is wrong with the product, its `vmap`, its gradients or the kernels that ran."""
    assert kernels.reset_launch_log
    kernels.reset_launch_log(True)
    try:
        with jax.enable_x64(case.dtype.name in ("float64", "complex128")), forced_route(case.route):
            excesses = _excesses(case)
    except Exception as error:  # The other cases may still tell what works.
        return f"{type(error).__name__}: {error}"
    finally:
        launched = kernels.reset_launch_log(False).splitlines()
    wrong = [f"{name} is off by {x:.3g} bounds" for name, x in excesses.items() if not x <= 1]
    expected = case.kernels.gpu if kernels.for_gpu else case.kernels.cpu
    wrong += [
        f"the kernel {x!r} did not run, only {launched}" for x in expected if x not in launched
    ]
    return ", ".join(wrong) or None
