"""The values of sparse products and sums at a given pattern: their types, and the epilogue."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base.arrays import Array, with_rank
from .._base.automatic_axes import with_automatic_axes
from .._base.dtypes import convert, is_complex, is_inexact, product_types, widened
from .._base.indices import LIMIT
from .._base.opaque import call_opaque
from .._base.runtime_checks import guard_integer_result
from .._base.segments import read_segments
from .._base.status import fill_if_invalid
from .._epilogue import TERMS, Epilogue, apply_epilogue
from .._plans.calls import SparseOperand
from .._plans.entries import EntryPlan, Walk
from .._plans.spgemm_call import Spgemm
from . import exact
from .spgemm import bind

type Factor = SparseOperand[EntryPlan]


def _sampled(pattern: Factor, a: Factor, b: Factor, sums: np.dtype) -> Array:
    # The kernels have no unsigned type, and wrap alike without one.
    own = np.dtype(np.int32) if sums == np.uint32 else sums
    values, statuses = (x.values.astype(own) for x in (a, b)), (a.status, b.status, pattern.status)
    call = Spgemm(*values, a.plan, b.plan, pattern.plan, statuses, "pattern")  # type: ignore[call-arg]
    rank = max(x.ndim for x in jax.tree.leaves(call))
    return bind(jax.tree.map(lambda x: with_rank(x, rank), call)).astype(sums)


def _placed(pattern: Factor, a: Factor, sums: np.dtype) -> Array:
    """The values of `a` at the pattern, as the product of an identity and `a`."""
    m = pattern.plan.shape[0]
    line = lax.iota(np.int32, m + 1)
    # Only the matrix that is looked up needs a schedule.
    walk = Walk(line, line[:m], None, rows=line[:m])
    identity = SparseOperand(jnp.ones(m, bool), EntryPlan(walk, walk, (m, m)), None)
    if not is_complex(sums):
        return _sampled(pattern, identity, a, sums)
    # A complex one times an infinity would give NaN.
    values = a.values.astype(sums)
    parts = [a._replace(values=x) for x in (values.real, values.imag)]
    return lax.complex(*(_sampled(pattern, identity, x, x.values.dtype) for x in parts))


def _guard_integers(dtype: np.dtype, *operands: Factor | None) -> list[Factor]:
    """The operands, which raise if they are invalid and `dtype` has no NaN."""
    guard = (lambda status: status) if is_inexact(dtype) else guard_integer_result
    return [x and x._replace(status=guard(x.status)) for x in operands]  # type: ignore[misc]


def _multiply_integers(
    pattern: Factor,
    a: Factor,
    b: Factor,
    c: Factor | None,
    scalars: dict[str, Array],
    dtype: np.dtype,
) -> Array:
    def multiply(left: Array, right: Array, sums: np.dtype) -> Array:
        return _sampled(pattern, a._replace(values=left), b._replace(values=right), sums)

    # No one sum has LIMIT terms: a single thread adds them.
    sums = exact.sum_exactly(multiply, a.values, b.values, min(a.plan.nse * b.plan.nse, LIMIT - 1))
    terms: dict[str, Array] = dict(scalars)
    if c is not None:

        def place(_: Array, values: Array, sums: np.dtype) -> Array:
            return _placed(pattern, c._replace(values=values), sums)

        terms["c"] = exact.sum_exactly(place, jnp.ones((), bool), c.values, c.plan.nse)
    with jax.numpy_rank_promotion("allow"):
        return exact.finish_exactly(sums, terms, None, (), dtype)


@functools.partial(jax.jit, static_argnames="dtype", inline=True)
@with_automatic_axes
def product_at(
    pattern: Factor,
    a: Factor,
    b: Factor,
    c: Factor | None = None,
    scalars: dict[str, Array] | None = None,
    dtype: np.dtype | None = None,
) -> Array:
    """`alpha * (a @ b) + beta * c` at the pattern, `[..., nse]`. `scalars` may name those two."""
    common = jnp.result_type(*(x.values.dtype for x in (a, b, c) if x is not None))
    types, terms = product_types(common, common, dtype), dict(scalars or {})
    for name, x in terms.items():
        if is_complex(x.dtype) and not is_complex(types.sums):
            raise TypeError(f"{name} is complex but the product is {types.result}; see astype")
    pattern, a, b, c = _guard_integers(types.result, pattern, a, b, c)
    if exact.needs_exact_sums(types, a.values.dtype, b.values.dtype, bool(c or terms)):
        compute = functools.partial(_multiply_integers, dtype=types.result)
        out = call_opaque(compute, pattern, a, b, c, terms, uses_x64=True)
    else:
        sums = _sampled(pattern, a, b, types.sums)
        if c is None and not terms:
            return convert(sums, types.result)
        if c is not None:
            terms["c"] = _placed(pattern, c, types.sums)
        rank = max(x.ndim for x in (sums, *terms.values()))
        sums, terms = jax.tree.map(lambda x: with_rank(x, rank), (sums, terms))
        epilogue = Epilogue(tuple(name for name in TERMS if name in terms), None, types.sums)
        out = apply_epilogue(sums, epilogue, terms, types.result)
    if not scalars:
        return out
    # A NaN in the padding's cotangent would reach the gradients to the scalars.
    stored = with_rank(read_segments(pattern.plan.first.indices) >= 0, out.ndim)
    # A zero scalar would hide the NaN of an invalid operand, whose cause the pattern has too.
    status = jax.tree.map(lambda x: with_rank(x, out.ndim), pattern.status)
    return fill_if_invalid(jnp.where(stored, out, out.dtype.type(0)), status)


@functools.partial(jax.jit, static_argnames="dtype", inline=True)
@with_automatic_axes
def sum_duplicates_at(pattern: Factor, a: Factor, dtype: np.dtype) -> Array:
    """The values of `a` at the pattern, `[..., nse]`, in the type that `dtype` is summed in."""
    pattern, a = _guard_integers(dtype, pattern, a)
    return _placed(pattern, a, widened(dtype))
