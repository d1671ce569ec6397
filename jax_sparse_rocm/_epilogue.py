"""The epilogue in `jnp`: what the kernels fuse, and what derivatives and the reference use."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ._base.arrays import Array, as_values, is_traced
from ._base.dtypes import convert

# The array arguments of the epilogue, in the order that the handlers take them.
TERMS = ("alpha", "beta", "c", "bias", "gate_residual")


class _Kind(NamedTuple):
    function: Callable[..., Array]
    defaults: tuple[float, ...] = ()


def _clipped_relu(x: Array, p: Array, q: Array) -> Array:
    x = jnp.where(x <= p, 0, x)
    return jnp.where(x > q, q, x)


# In the order of Activation in C++, whose code 0 is none.
ACTIVATIONS = {
    "relu": _Kind(jax.nn.relu),
    "abs": _Kind(jnp.abs),
    "sigmoid": _Kind(jax.nn.sigmoid),
    "leaky_relu": _Kind(lambda x, p: jnp.where(x > 0, x, p * x), (0.01,)),
    "gelu": _Kind(lambda x, p: p * jax.nn.gelu(x, approximate=True), (1.0,)),
    "tanh": _Kind(lambda x, p, q: q * jnp.tanh(p * x), (1.0, 1.0)),
    "clipped_relu": _Kind(_clipped_relu, (0.0, math.inf)),
}


@dataclasses.dataclass(frozen=True, init=False)
class Activation:
    """An activation for `spmm`, with its arguments: `Activation("leaky_relu", 0.2)`.

    The names are `relu`, `abs`, `sigmoid`, `leaky_relu(p=0.01)`, `gelu(p=1)`, `tanh(p=1, q=1)` and
    `clipped_relu(p=0, q=inf)`. Arguments are scalars; traced ones can be learned, unfused.
    """

    name: str
    args: tuple[Any, ...]

    def __init__(self, name: str, *args: Any) -> None:
        if not isinstance(name, str) or name not in ACTIVATIONS:
            raise ValueError(f"unknown activation {name!r}; the names are {', '.join(ACTIVATIONS)}")
        defaults = ACTIVATIONS[name].defaults
        if len(args) > len(defaults):
            raise ValueError(f"{name} takes at most {len(defaults)} arguments, not {len(args)}")
        for arg in args:
            if np.ndim(arg) or np.iscomplexobj(arg) or not isinstance(arg, _SCALARS):
                raise TypeError(f"the arguments of {name} are real scalars, not {arg!r}")
        given = tuple(arg if is_traced(arg) else float(arg) for arg in args)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "args", given + defaults[len(given) :])

    def __call__(self, x: Array) -> Array:
        args = (jnp.asarray(arg).astype(x.dtype) for arg in self.args)
        return ACTIVATIONS[self.name].function(x, *args).astype(x.dtype)


_SCALARS = (numbers.Real, np.generic, np.ndarray, jax.Array)


def as_exact_scalar(x: Any) -> Any:
    """A Python number in a type that holds it, for the epilogue of an integer product.

    A fraction becomes JAX's default float, as it does when it is an argument of `jit`.
    """
    if not isinstance(x, int | float):
        return x
    if isinstance(x, int) or x.is_integer():
        for dtype in map(jax.dtypes.canonicalize_dtype, ("i4", "u4", "i8", "u8")):
            if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
                return dtype.type(x)
    if isinstance(x, float):
        return as_values(x)
    if abs(x) >= 2**1023 or int(rounded := as_values(float(x))) != x:
        hint = "" if jax.enable_x64.value else "; enable jax_enable_x64"
        raise ValueError(f"no dtype holds the integer {x}, so the result cannot be exact{hint}")
    return rounded


@dataclasses.dataclass(frozen=True)
class Epilogue:
    """The static part of an epilogue."""

    terms: tuple[str, ...]  # which of TERMS follow the other operands
    activation: Activation | None
    dtype: np.dtype  # what it is computed in

    @property
    def only_masks(self) -> bool:
        """Whether its derivative to the sums is 0, 1 or -1, and so rounds no cotangent."""
        name = self.activation.name if self.activation else "relu"
        return name in ("relu", "abs", "clipped_relu") and not {"alpha", "gate_residual"} & {
            *self.terms
        }


@jax.custom_jvp
def _scaled(factor: Array, x: Array) -> Array:
    """`factor * x`, where a zero factor hides NaN. It is linear in `x`, so it can be transposed."""
    product = factor * x
    return jnp.where(factor == 0, jnp.zeros((), product.dtype), product)


@functools.partial(_scaled.defjvp, symbolic_zeros=True)
def _differentiate_scaled(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (factor, x), parts = primals, []
    # Hiding only what is not finite keeps the true gradient to a factor of zero.
    is_hidden, zero = (factor == 0) & ~jnp.isfinite(x), jnp.zeros((), x.dtype)
    if not isinstance(tangents[0], SymbolicZero):
        parts.append(tangents[0] * jnp.where(is_hidden, zero, x))
    if not isinstance(tangents[1], SymbolicZero):
        parts.append(factor * jnp.where(is_hidden, zero, tangents[1]))
    return _scaled(factor, x), functools.reduce(jnp.add, parts)


def apply_epilogue(
    sums: Array, epilogue: Epilogue, terms: Mapping[str, Array], dtype: np.dtype
) -> Array:
    """The result, of type `dtype`. The terms have the rank of `sums`."""
    y = sums.astype(epilogue.dtype)
    t = {name: term.astype(epilogue.dtype) for name, term in terms.items()}
    if "alpha" in t:
        y = _scaled(t["alpha"], y)
    if "c" in t:
        y = y + (_scaled(t["beta"], t["c"]) if "beta" in t else t["c"])
    if "bias" in t:
        y = y + t["bias"]
    if epilogue.activation is not None:
        y = epilogue.activation(y)
    if "gate_residual" in t:
        y = t["gate_residual"] * y + t["gate_residual"]
    return convert(y, dtype)
