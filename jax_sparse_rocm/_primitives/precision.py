"""Turns `precision=` into the algorithm that kernels get, going by the capability table."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .. import arch
from .._base.arrays import Array
from .._base.dtypes import is_inexact
from .._plans.calls import ALGORITHMS, FULL, Algorithm

Preset = lax.DotAlgorithmPreset


class UnsupportedError(NotImplementedError):
    """A call named an algorithm that this architecture does not have."""


def _parsed(precision: Any) -> lax.Precision | Preset:
    if isinstance(precision, lax.Precision | Preset):
        return precision
    if isinstance(precision, str) and precision in Preset.__members__:
        return Preset.__members__[precision]
    if isinstance(precision, tuple | list) and len(precision) == 2:
        # One for each operand. Both get the finer.
        pair = set(map(_parsed, precision))
        if len(pair) == 1:
            return pair.pop()
        if all(isinstance(each, lax.Precision) for each in pair):
            return lax.Precision.HIGHEST
    try:
        return lax.Precision(precision)
    except (ValueError, TypeError):
        raise ValueError(
            "precision must be a lax.Precision, a lax.DotAlgorithmPreset or the name of one, "
            f"not {precision!r}"
        ) from None


def _if_available(precision: lax.Precision | Preset) -> Algorithm:
    preset = Preset.BF16_BF16_F32_X3 if precision is lax.Precision.HIGH else precision
    # F16_F16_F32 may flush subnormals, which only a call that names it agrees to.
    if not isinstance(preset, Preset) or preset is Preset.F16_F16_F32:
        return FULL
    usable = preset.name in ALGORITHMS and arch.current().supports(preset)
    return Algorithm(preset.name, named=False) if usable else FULL


def algorithm_for(precision: Any, *operands: Array) -> Algorithm:
    """The algorithm of a call. Only one that the call itself names can be refused."""
    if precision is None:
        ambient = jax.default_matmul_precision.value
        return FULL if ambient is None else _if_available(_parsed(ambient))
    asked = _parsed(precision)
    if not isinstance(asked, Preset):
        return _if_available(asked)
    if reason := arch.current().why_not(asked):
        raise UnsupportedError(
            f"{reason}. Use precision=lax.Precision.HIGH, which computes in float32 there."
        )
    if asked is Preset.F64_F64_F64:
        dtype = jnp.result_type(*operands)
        if not is_inexact(dtype) or jnp.finfo(dtype).bits < 64:
            raise ValueError(f"precision F64_F64_F64 needs 64-bit operands, but they are {dtype}")
    return Algorithm(asked.name, named=True) if asked.name in ALGORITHMS else FULL
