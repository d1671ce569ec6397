"""The epilogue of an integer product: the exact value, rounded once and saturated.

The sums come from plain products that cannot wrap, and the rest is exact arithmetic on float64
expansions. All of it runs inside `call_opaque(uses_x64=True)`.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import Array
from .._base.dtypes import I32, ProductTypes, convert, is_inexact, widened
from .._base.expansions import (
    SIGNIFICAND_BITS,
    Expansion,
    Term,
    approximate,
    count_bits,
    make_expansion,
    multiply_exactly,
    round_exactly,
    scale_exactly,
    select_expansion,
)
from .._epilogue import Activation, Epilogue, apply_epilogue

F64 = np.dtype(np.float64)

# A plain product of two arrays of one dtype, summed in the given dtype.
type Product = Callable[[Array, Array, np.dtype], Array]


def needs_exact_sums(
    types: ProductTypes, left: np.dtype, right: np.dtype, has_epilogue: bool
) -> bool:
    """False for a floating-point product, and for a plain integer one, which wraps."""
    if is_inexact(types.sums):
        return False
    holds_operands = types.result.itemsize >= 4 and all(
        np.can_cast(x, types.result) for x in (left, right)
    )
    is_default = types.result == widened(np.dtype(jnp.result_type(left, right)))
    return has_epilogue or not (holds_operands or is_default)


def _count_product_bits(left: np.dtype, right: np.dtype) -> int:
    """No product of two elements exceeds 2 to this power."""
    return sum(count_bits(x) - bool(jnp.issubdtype(x, jnp.signedinteger)) for x in (left, right))


def get_log_max_terms(left: np.dtype, right: np.dtype) -> int:
    """The base-2 logarithm of a number of terms whose sum always fits int32. It may be negative."""
    return 30 - _count_product_bits(left, right)


def fits_int32(left: np.dtype, right: np.dtype, term_count: int) -> bool:
    return max(term_count, 1) << _count_product_bits(left, right) < 2**31


def as_int32_factors(left: Array, right: Array) -> tuple[Array, Array]:
    """Narrow integers in the one dtype that a kernel sums in int32."""
    dtype = np.int8 if all(np.can_cast(x.dtype, np.int8) for x in (left, right)) else np.int32
    return left.astype(dtype), right.astype(dtype)


def sum_in_int32(product: Product, left: Array, right: Array) -> Expansion:
    """For sums that are known to fit."""
    return [Term(product(*as_int32_factors(left, right), I32).astype(F64), 31)]


def _split_limbs(x: Array, count: int) -> list[tuple[Array, int]]:
    """Float64 arrays of few bits each, with their shifts. Only the last has a sign."""
    if count == 1:
        return [(x.astype(F64), 0)]
    width = -(-count_bits(x.dtype) // count)
    *shifts, last = range(0, count_bits(x.dtype), width)
    limbs = [(x >> shift & x.dtype.type(2**width - 1), shift) for shift in shifts]
    return [(limb.astype(F64), shift) for limb, shift in (*limbs, (x >> last, last))]


def sum_exactly(product: Product, left: Array, right: Array, term_count: int) -> Expansion:
    """The sums of a product of integers, none of which has more than `term_count` terms."""
    if fits_int32(left.dtype, right.dtype, term_count):
        return sum_in_int32(product, left, right)
    widths, sum_bits = [count_bits(x.dtype) for x in (left, right)], term_count.bit_length()

    def count_sum_bits(counts: Sequence[int]) -> int:
        return sum_bits + sum(-(-width // n) for width, n in zip(widths, counts, strict=True))

    choices = itertools.product(range(1, 9), repeat=2)
    counts = min((x for x in choices if count_sum_bits(x) <= SIGNIFICAND_BITS), key=math.prod)
    pairs = itertools.product(_split_limbs(left, counts[0]), _split_limbs(right, counts[1]))
    return [
        Term(product(x, y, F64) * 2.0 ** (x_shift + y_shift), count_sum_bits(counts))
        for (x, x_shift), (y, y_shift) in pairs
    ]


def _expand_tanh(x: Array) -> Expansion:
    """Its limit and the distance from that, which decides a tie even where it underflows."""
    distance = jnp.maximum(2 * jax.nn.sigmoid(-2 * abs(x)), 2.0**-600)
    is_large = abs(x) > 1
    rest = jnp.where(is_large, -jnp.sign(x) * distance, jnp.tanh(x))
    return [Term(jnp.where(is_large, jnp.sign(x), 0.0), 0), Term(rest)]


def _expand_sigmoid(x: Array) -> Expansion:
    limit, rest = _expand_tanh(x / 2)
    return [Term((1 + limit.value) / 2, 0), Term(rest.value / 2)]


def _activate(y: Expansion, name: str, args: Sequence[Array]) -> Expansion:
    """Exact for the piecewise linear activations. The others are as accurate as float64."""
    x, factors = approximate(y), [make_expansion(arg) for arg in args]

    def exceeds(y: Expansion, bound: Expansion) -> Array:
        difference, limit = approximate(y + scale_exactly(bound, -1.0)), bound[0].value
        return jnp.where(jnp.isfinite(limit), difference > 0, limit < 0)

    match name:
        case "relu":
            return select_expansion(x < 0, [], y)
        case "abs":
            return scale_exactly(y, jnp.sign(x))
        case "leaky_relu":
            return select_expansion(x > 0, y, multiply_exactly(factors[0], y))
        case "clipped_relu":
            y = select_expansion(exceeds(y, factors[0]) | jnp.isnan(x), y, [])
            return select_expansion(exceeds(y, factors[1]), factors[1], y)
        case "sigmoid":
            return _expand_sigmoid(x)
        case "tanh":
            return multiply_exactly(factors[1], _expand_tanh(args[0].astype(F64) * x))
    limit, rest = _expand_sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return multiply_exactly(factors[0], [*scale_exactly(y, limit.value), Term(x * rest.value)])


def finish_exactly(
    sums: Expansion,
    terms: Mapping[str, Array | Expansion],
    activation: str | None,
    args: Sequence[Array],
    dtype: np.dtype,
) -> Array:
    """The result in the integer type `dtype`. `terms` have the rank of `sums`, or are scalars."""
    given = {name: x if isinstance(x, list) else make_expansion(x) for name, x in terms.items()}
    y = multiply_exactly(given["alpha"], sums) if "alpha" in given else sums
    c = given.get("c", [])
    if "beta" in given:
        c = multiply_exactly(
            given["beta"], select_expansion(approximate(given["beta"]) == 0, [], c)
        )
    y = y + c + given.get("bias", [])
    if activation:
        y = _activate(y, activation, args)
    if gate := given.get("gate_residual"):
        y = multiply_exactly(gate, y) + gate
    exact = round_exactly(y, dtype)
    arrays = [x for x in (*terms.values(), *args) if not isinstance(x, list)]
    if not any(is_inexact(x.dtype) for x in arrays):
        return exact
    # With an infinity or a NaN there is nothing to round, and IEEE arithmetic decides.
    function = Activation(activation, *args) if activation else None
    rough = {name: approximate(x) for name, x in given.items()}
    plain = apply_epilogue(approximate(sums), Epilogue((), function, F64), rough, F64)
    return jnp.where(jnp.isfinite(approximate(y)), exact, convert(plain, dtype))
