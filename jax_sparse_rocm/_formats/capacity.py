"""Makes sure that no entry is lost to an `nse` or a dtype that is too small."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.arrays import Array, is_traced, with_rank
from .._base.dtypes import is_complex, is_inexact
from .._base.runtime_checks import raise_if_invalid, raise_if_safe
from .._base.status import Cause, make_cause, raise_cause
from .bits import moved


def _require_capacity(count: Array, capacity: int, nse: int, note: str) -> None:
    if int(count) > capacity:
        raise ValueError(f"nse={nse} is too small: the matrix has {int(count)} entries{note}")


def find_overflow(
    counts: Array, capacity: int, check: bool, nse: int | None = None, note: str = ""
) -> Array:
    """The cause array for matrices with these numbers of entries. Concrete `counts` raise instead.

    With `check`, traced ones raise too where that is safe. The message quotes `nse` where a format
    has rounded that down to `capacity`.
    """
    require = functools.partial(
        _require_capacity, capacity=capacity, nse=nse or capacity, note=note
    )
    if not is_traced(counts):
        return require(np.max(counts, initial=0))
    cause = make_cause(counts > capacity, Cause.CAPACITY)
    return raise_if_safe(cause, require, counts.max(initial=0)) if check else cause


def poison_values(values: Array, cause: Array, value_rank: int = 1) -> Array:
    """`values` with NaN, or zero if the dtype has none, in the batch items that have a cause."""
    if cause is None:
        return values
    is_invalid = (cause != 0).reshape(cause.shape + (1,) * value_rank)
    rank = max(values.ndim, is_invalid.ndim)
    values, is_invalid = with_rank(values, rank), with_rank(is_invalid, rank)
    if not is_inexact(values.dtype):
        return jnp.where(is_invalid, values.dtype.type(0), values)
    return moved(_multiply_by_nan, values, is_invalid)


def _multiply_by_nan(values: Array, is_invalid: Array) -> Array:
    # As a factor, the NaN reaches gradients too.
    factor = jnp.where(is_invalid, np.nan, 1.0).astype(values.real.dtype)
    if is_complex(values.dtype):
        scaled = lax.complex(values.real * factor, values.imag * factor)
    else:
        scaled = values * factor
    return jnp.where(is_invalid, scaled, values)


def narrow_sums(sums: Array, dtype: np.dtype) -> Array:
    """Wide integer sums of duplicates as `dtype`. It raises if one does not fit."""
    narrow = sums.astype(dtype)
    if sums.dtype == dtype:
        return narrow
    cause = make_cause((narrow.astype(sums.dtype) != sums).any(), Cause.NARROW_SUM)
    if is_traced(cause):
        return poison_values(narrow, raise_if_invalid(cause), 0)
    raise_cause(cause)
    return narrow
