"""Tests and moves values by their bits, so that a subnormal survives.

XLA's arithmetic may take one for zero, and so may its CPU code when it rounds float32 to bfloat16,
which it does after every move of a bfloat16.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._base.arrays import Array, is_traced
from .._base.dtypes import BF16, F32, is_complex, is_inexact


def magnitudes(w: Array) -> Array:
    """Unsigned integers in the order of `abs(w)`, with NaN last. Only zero gives zero."""
    w = lax.stop_gradient(w)
    if is_complex(w.dtype):
        return jnp.maximum(magnitudes(abs(w)), jnp.maximum(magnitudes(w.real), magnitudes(w.imag)))
    unsigned = np.dtype(f"u{w.dtype.itemsize}")
    if jnp.issubdtype(w.dtype, jnp.signedinteger):
        return abs(w.astype(f"i{w.dtype.itemsize}")).astype(unsigned)
    if not is_inexact(w.dtype):
        return w.astype(unsigned)
    if jnp.finfo(w.dtype).bits < 16:
        return magnitudes(w.astype(np.float32))
    return lax.bitcast_convert_type(w, unsigned) << 1


def is_nonzero(x: Array) -> Array:
    """`x != 0`, for a traced or a NumPy array."""
    if not is_traced(x):
        return x != 0
    if is_complex(x.dtype):
        return is_nonzero(x.real) | is_nonzero(x.imag)
    sizes = magnitudes(x)
    # LLVM would turn a plain test of the bits back into a comparison of floats.
    return (sizes | sizes >> 1) != 0


def _upper_half(x: Array) -> Array:
    bits = lax.bitcast_convert_type(lax.reduce_precision(x, 8, 7), np.uint32)
    return lax.bitcast_convert_type((bits >> 16).astype(np.uint16), BF16)


# From float32 to bfloat16. It is a primitive because a cast of bits cannot be transposed.
_halve_p = Primitive("jsr_to_bfloat16")
_halve_p.def_impl(jax.jit(_upper_half))
_halve_p.def_abstract_eval(lambda x: x.update(dtype=BF16, weak_type=False))
ad.deflinear2(_halve_p, lambda cotangent, x: [cotangent.astype(F32)])
batching.defvectorized(_halve_p)
mlir.register_lowering(_halve_p, mlir.lower_fun(lambda x: x.astype(BF16), False))
mlir.register_lowering(_halve_p, mlir.lower_fun(_upper_half, False), platform="cpu")


def rounded(x: Array, dtype: np.dtype) -> Array:
    """`x.astype(dtype)`, for an `x` of the type in which `dtype` is summed."""
    return _halve_p.bind(x) if dtype == BF16 else x.astype(dtype)


def moved(function: Callable[..., Array], x: Array, *args: Any) -> Array:
    """`function(x, *args)`, each of whose elements is one of `x` or zero."""
    plain = function(x, *args)
    if x.dtype != BF16 or plain is x or isinstance(plain, np.ndarray):
        return plain
    return rounded(function(x.astype(F32), *args), BF16)


def masked(x: Array, kept: Array) -> Array:
    """`x` where `kept` holds, and zero elsewhere."""
    return moved(lambda x: jnp.where(kept, x, jnp.zeros((), x.dtype)), x)
