"""The types that a product is computed in."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .arrays import Array

F32, I32, I8 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int8)
BF16, F16 = np.dtype(jnp.bfloat16), np.dtype(np.float16)

# The types that the kernels have, in the order of Dtype in C++.
NATIVE = (F32, BF16, F16, np.dtype("f8"), np.dtype("c8"), np.dtype("c16"), I8, I32)


class ProductTypes(NamedTuple):
    operands: np.dtype
    sums: np.dtype
    stored: np.dtype  # what the primitive writes: the result's type where a kernel can
    result: np.dtype


def is_inexact(dtype: DTypeLike) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def is_complex(dtype: DTypeLike) -> bool:
    return jnp.issubdtype(dtype, jnp.complexfloating)


def is_narrow_integer(dtype: np.dtype) -> bool:
    """Whether it is bool or an integer type that is summed in int32."""
    return not is_inexact(dtype) and dtype.itemsize < 4


def can_store(sums: np.dtype, dtype: np.dtype) -> bool:
    """Whether a kernel that computes in `sums` reads and writes `dtype` as it is."""
    return dtype == sums or (sums, dtype) in ((F32, BF16), (F32, F16), (I32, I8))


def widened(dtype: np.dtype) -> np.dtype:
    """The type in which values of `dtype` are summed."""
    return dtype if dtype.itemsize >= 4 else F32 if is_inexact(dtype) else I32


def sum_type(operands: np.dtype, result: np.dtype) -> np.dtype:
    """Holds both types. Integers are summed as floats if the result is one."""
    kinds = [widened(t) for t in (result, operands)]
    kinds = [t for t in kinds if is_inexact(t)] or kinds
    return np.result_type(*kinds) if is_inexact(kinds[0]) else max(kinds, key=lambda t: t.itemsize)


def product_types(a: Array, b: Array, preferred: DTypeLike | None) -> ProductTypes:
    common = np.dtype(jnp.result_type(a, b))
    if preferred is None:
        result = common if is_inexact(common) else widened(common)
    else:
        result = np.dtype(jax.dtypes.canonicalize_dtype(preferred))
        if not jnp.issubdtype(result, jnp.number) or (is_complex(common) > is_complex(result)):
            raise TypeError(f"preferred_element_type={result} cannot hold a product of {common}")
    sums = sum_type(common, result)
    common = I8 if common == np.dtype(bool) else common
    operands = common if can_store(sums, common) or (sums, common) == (F32, I8) else sums
    return ProductTypes(operands, sums, result if can_store(sums, result) else sums, result)


def convert(x: Array, dtype: np.dtype) -> Array:
    """Like `astype`, but to an integer type it rounds to even and saturates."""
    if x.dtype == dtype or is_inexact(dtype):
        return x.astype(dtype)
    if is_inexact(x.dtype):
        return jnp.round(x).astype(dtype)  # XLA's conversion saturates, and makes NaN zero.
    old, new = jnp.iinfo(x.dtype), jnp.iinfo(dtype)
    low, high = (x.dtype.type(v) for v in (max(old.min, new.min), min(old.max, new.max)))
    return jnp.clip(x, low, high).astype(dtype)
