"""Exact arithmetic on sums of float64 arrays. It needs 64-bit types to be enabled.

An *expansion* is a list of terms whose exact sum is its value. Products are only taken where they
are exact, so a compiler that fuses them with additions changes nothing.
"""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from .arrays import Array
from .dtypes import is_inexact

SIGNIFICAND_BITS = 53
# The code that sums an expansion without a loop grows with the square of its length.
_MAX_UNROLLED_TERMS = 12


class Term(NamedTuple):
    value: Array  # float64
    bit_count: int = SIGNIFICAND_BITS  # a bound on its significant bits


type Expansion = list[Term]


def count_bits(dtype: np.dtype) -> int:
    """The width of an integer type, or 1 for bool."""
    return 1 if dtype.kind == "b" else jnp.iinfo(dtype).bits


def make_expansion(x: Array) -> Expansion:
    """The exact value of a real array."""
    if is_inexact(x.dtype):
        return [Term(x.astype(np.float64), jnp.finfo(x.dtype).nmant + 1)]
    if x.dtype.itemsize < 8:
        return [Term(x.astype(np.float64), count_bits(x.dtype))]
    low = x & x.dtype.type(2**32 - 1)
    return [Term((x - low).astype(np.float64), 32), Term(low.astype(np.float64), 32)]


def _split(term: Term) -> tuple[Term, Term]:
    kept = term.bit_count // 2
    bits = lax.bitcast_convert_type(term.value, np.int64) & np.int64(-1 << SIGNIFICAND_BITS - kept)
    high = lax.bitcast_convert_type(bits, np.float64)
    return Term(high, kept), Term(term.value - high, term.bit_count - kept)


def multiply_exactly(left: Expansion, right: Expansion) -> Expansion:
    products = []
    for pair in itertools.product(left, right):
        narrow, wide = sorted(pair, key=lambda term: term.bit_count)
        if narrow.bit_count + wide.bit_count <= SIGNIFICAND_BITS:
            products.append(Term(narrow.value * wide.value, narrow.bit_count + wide.bit_count))
        else:
            products += multiply_exactly([narrow], list(_split(wide)))
    return products


def scale_exactly(terms: Expansion, factor: Array) -> Expansion:
    """The product with a factor that is zero or a signed power of two."""
    return [Term(term.value * factor, term.bit_count) for term in terms]


def select_expansion(condition: Array, if_true: Expansion, if_false: Expansion) -> Expansion:
    pairs = itertools.zip_longest(if_true, if_false, fillvalue=Term(0.0, 0))
    return [
        Term(jnp.where(condition, x.value, y.value), max(x.bit_count, y.bit_count))
        for x, y in pairs
    ]


def _add_with_error(x: Array, y: Array) -> tuple[Array, Array]:
    """Knuth's TWO-SUM."""
    total = x + y
    virtual = total - x
    return total, (x - (total - virtual)) + (y - virtual)


def _add_component(components: list[Array], x: Array) -> list[Array]:
    """Shewchuk's GROW-EXPANSION: the components stay in order of magnitude, and do not overlap."""
    errors = []
    for component in components:
        x, error = _add_with_error(x, component)
        errors.append(error)
    return [*errors, x]


def _distill(values: Array) -> list[Array]:
    """The four largest components of a sum along axis 0, by a loop of constant code size.

    Passes of TWO-SUM end when each component is at most half a last place of the next. Those after
    the fourth cannot then change how a value below 2^64 rounds to an integer.
    """

    def run_pass(x: Array) -> tuple[Array, Array]:
        total, errors = lax.scan(_add_with_error, x[0], x[1:])
        new = jnp.concatenate([errors, total[None]])
        return new, ((new != x).any(0) & jnp.isfinite(total)).any()

    return list(lax.while_loop(lambda s: s[1], lambda s: run_pass(s[0]), run_pass(values))[0][-4:])


def _find_components(terms: Expansion) -> list[Array]:
    if len(terms) > _MAX_UNROLLED_TERMS:
        return _distill(jnp.stack(jnp.broadcast_arrays(*(term.value for term in terms))))
    # XLA reassociates a sum of constants, which would lose the errors.
    values = lax.optimization_barrier([term.value for term in terms if not term.value.size > 1])
    values += [term.value for term in terms if term.value.size > 1]
    return functools.reduce(_add_component, values, [])


def _get_sign(components: list[Array]) -> Array:
    return jnp.sign(functools.reduce(lambda low, high: jnp.where(high != 0, high, low), components))


def approximate(terms: Expansion) -> Array:
    """The value to about one last place of float64, whatever cancels. It has the exact sign."""
    return functools.reduce(jnp.add, _find_components(terms))


def _round_small(components: list[Array]) -> Array:
    """The nearest integer, ties to even, as float64. A value beyond 2^33 is only kept beyond it."""
    floor = jnp.floor(jnp.clip(functools.reduce(jnp.add, components), -(2.0**34), 2.0**34))
    side = _get_sign(_add_component(components, -(floor + 0.5)))
    is_odd = floor != 2 * jnp.floor(floor / 2)
    return jnp.where((side > 0) | ((side == 0) & is_odd), floor + 1, floor)


def round_exactly(terms: Expansion, dtype: np.dtype) -> Array:
    """The nearest value of an integer type, ties to even, for finite terms. It saturates."""
    components, low, end = _find_components(terms), jnp.iinfo(dtype).min, jnp.iinfo(dtype).max + 1
    if dtype.itemsize < 8:
        return jnp.clip(_round_small(components), low, end - 1).astype(dtype)
    # float64 holds an even part near the value, and the rest is small.
    step = 2.0**12
    coarse = jnp.floor(functools.reduce(jnp.add, components) / step) * step
    coarse = jnp.clip(coarse, float(low), end - step)
    rest = _round_small(_add_component(components, -coarse))
    rest = jnp.clip(rest, float(low) - coarse, lax.optimization_barrier(float(end) - coarse) - 1)
    return coarse.astype(dtype) + rest.astype(np.int64).astype(dtype)
