"""The meaning of the products: shapes as in `jnp.matmul`, types, and the epilogue's arguments."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from .._base.arrays import Array, is_traced, with_rank
from .._base.dtypes import (
    I8,
    I32,
    ProductTypes,
    can_store,
    convert,
    is_complex,
    is_inexact,
    product_types,
)
from .._base.opaque import call_opaque
from .._base.runtime_checks import guard_integer_result
from .._epilogue import TERMS, Activation, Epilogue, as_exact_scalar
from .._plans.blocks import BlockPlan, Plan
from .._plans.calls import Algorithm, Call, Sddmm, SparseOperand, Spmm
from .._plans.entries import EntryPlan
from .._plans.pruned import PrunedPlan
from . import exact
from .layouts import placed
from .products import bind, unfused


def _pattern_batch(plan: Plan) -> tuple[int, ...]:
    return np.broadcast_shapes(*(x.shape[:-1] for x in jax.tree.leaves(plan)))


def _broadcast(problem: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(problem) from None


def _check_width(n: int) -> None:
    if n >= 2**31:
        raise ValueError(f"a dense operand's axes must stay below 2^31, but one has length {n}")


def _epilogue(
    types: ProductTypes, terms: Mapping[str, Array], activation: Activation | None
) -> Epilogue:
    for name, term in terms.items():
        if is_complex(term.dtype) and not is_complex(types.sums):
            raise TypeError(
                f"{name} is complex but the product is {types.result}; "
                "pass a complex preferred_element_type"
            )
    name = activation.name if activation else ""
    if is_complex(types.sums) and name.endswith("relu"):
        raise TypeError(f"{name} needs an order, which a {types.sums} product does not have")
    return Epilogue(tuple(name for name in TERMS if name in terms), activation, types.sums)


def _bind_factors(call: Call, left: Array, right: Array, dtype: np.dtype) -> Array:
    """`call` with other factors and another result type."""
    (_, _, *rest), tree = jax.tree.flatten(dataclasses.replace(call, dtype=dtype))
    return bind(jax.tree.unflatten(tree, [left, right, *rest]))


def _count_max_terms(plan: Any) -> int:
    """A bound on the terms of one sum of an SpMM. Duplicates can make them more than K."""
    if isinstance(plan, PrunedPlan):
        return plan.shape[1]
    return plan.nse // plan.blocksize[0] if isinstance(plan, BlockPlan) else plan.nse


def _has_long_row(plan: Plan, log_term_count: int) -> Array:
    """Whether a row may have more than 2^log_term_count terms, or None if that is unknown."""
    if isinstance(plan, BlockPlan):
        return _has_long_row(plan.grid, log_term_count - (plan.blocksize[1] - 1).bit_length())
    is_known = isinstance(plan, EntryPlan) and log_term_count >= 2
    return plan.has_row_longer_than(log_term_count) if is_known else None  # type: ignore[union-attr]


def _multiply_integers(
    call: Spmm, terms: Mapping[str, Array], args: Sequence[Array], name: str | None
) -> Array:
    """An integer product with an epilogue, which `call` lacks. Its factors keep their dtypes."""
    product, term_count = functools.partial(_bind_factors, call), _count_max_terms(call.plan)
    factors, dtypes = (call.values, call.b), (call.values.dtype, call.b.dtype)

    def finish_narrow() -> Array:
        if terms or name not in (None, "relu", "abs"):
            sums = exact.sum_in_int32(product, *factors)
            return exact.finish_exactly(sums, terms, name, args, call.dtype)
        # These cannot wrap or round, so the kernel applies them.
        epilogue = Epilogue((), Activation(name), I32) if name else None
        fused = dataclasses.replace(call, epilogue=epilogue)
        stored = I8 if call.dtype == I8 else I32
        return convert(_bind_factors(fused, *exact.as_int32_factors(*factors), stored), call.dtype)

    def finish_wide() -> Array:
        sums = exact.sum_exactly(product, *factors, term_count)
        return exact.finish_exactly(sums, terms, name, args, call.dtype)

    if exact.fits_int32(*dtypes, term_count):
        return finish_narrow()
    is_long = _has_long_row(call.plan, exact.get_log_max_terms(*dtypes))
    return finish_wide() if is_long is None else lax.cond(is_long, finish_wide, finish_narrow)


def multiply(
    a: SparseOperand,
    dense: Array,
    sparse_first: bool,
    algorithm: Algorithm,
    terms: Mapping[str, Array],
    activation: Activation | None = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The epilogue of `A @ dense`, or of `dense @ A`."""
    values, plan, status = a
    if values.shape[-1:] != (plan.nse,):
        raise ValueError(f"the matrix has {values.shape[-1]} values for a pattern of {plan.nse}")
    sparse_batch = np.broadcast_shapes(values.shape[:-1], _pattern_batch(plan))
    shapes = (sparse_batch + plan.shape, dense.shape)[:: 1 if sparse_first else -1]
    problem = "cannot multiply shapes {} and {}".format(*shapes)
    plan = plan if sparse_first else plan.T
    is_vector = dense.ndim == 1
    transposed = not (sparse_first or is_vector)
    b = dense[:, None] if is_vector else dense
    if dense.ndim == 0 or b.shape[-1 if transposed else -2] != plan.shape[1]:
        raise ValueError(f"{problem}: the contracted lengths differ")
    batch = _broadcast(f"{problem}: the batch axes differ", sparse_batch, b.shape[:-2])
    m, n = plan.shape[0], b.shape[-2 if transposed else -1]
    _check_width(n)

    core = (m,) if is_vector else (n, m) if transposed else (m, n)
    shape = batch + core
    for name, term in terms.items():
        problem = f"{name} has shape {term.shape}, which does not broadcast to the result's {shape}"
        shape = _broadcast(problem, shape, term.shape)
        if shape[-len(core) :] != core:
            raise ValueError(problem)
    rank = len(shape) - len(core)

    types = product_types(values.dtype, dense, preferred_element_type)
    epilogue = _epilogue(types, terms, activation)
    status = status if is_inexact(types.result) else guard_integer_result(status)
    values, plan, status = jax.tree.map(lambda x: with_rank(x, rank + 1), (values, plan, status))
    terms = {k: with_rank(x[..., None] if is_vector else x, rank + 2) for k, x in terms.items()}
    call = Spmm(
        values=values,
        b=with_rank(b, rank + 2),
        plan=plan,
        status=status,
        terms=tuple(terms[name] for name in epilogue.terms),
        epilogue=epilogue if terms or activation else None,
        b_transposed=transposed,
        out_transposed=transposed,
        dtype=types.stored,
        algorithm=algorithm,
    )
    if exact.needs_exact_sums(types, values.dtype, b.dtype, call.epilogue is not None):
        call = placed(call)
        plain = dataclasses.replace(call, terms=(), epilogue=None, dtype=types.result)
        args = [jnp.asarray(as_exact_scalar(x)) for x in activation.args] if activation else []
        compute = functools.partial(
            _multiply_integers, name=activation.name if activation else None
        )
        return call_opaque(compute, plain, call.named_terms, args, uses_x64=True).reshape(shape)

    def convert_term(name: str, term: Array) -> Array:
        is_stored = name not in ("alpha", "beta") and can_store(types.sums, term.dtype)
        return term if is_stored else term.astype(types.sums)

    call = dataclasses.replace(
        call,
        values=call.values.astype(types.operands),
        b=call.b.astype(types.operands),
        terms=tuple(map(convert_term, epilogue.terms, call.terms)),
    )
    fusable = activation is None or not (is_traced(*activation.args) or is_complex(types.sums))
    return convert(bind(call) if fusable else unfused(call), types.result).reshape(shape)


def _sample_integers(call: Sddmm) -> Array:
    sums = exact.sum_exactly(functools.partial(_bind_factors, call), call.x, call.y, call.n)
    return exact.finish_exactly(sums, {}, None, (), call.dtype)


def sample(
    pattern: SparseOperand,
    x: Array,
    y: Array,
    algorithm: Algorithm,
    preferred_element_type: DTypeLike | None,
) -> Any:
    """The values of `x @ y` at the pattern's entries."""
    _, plan, status = pattern
    pattern_batch = _pattern_batch(plan)
    problem = (
        f"cannot sample {x.shape} @ {y.shape} at a pattern of shape {pattern_batch + plan.shape}"
    )
    if min(x.ndim, y.ndim) < 2 or (x.shape[-2], y.shape[-1]) != plan.shape:
        raise ValueError(f"{problem}: x must be (..., M, N) and y (..., N, K)")
    if x.shape[-1] != y.shape[-2]:
        raise ValueError(f"{problem}: the contracted lengths differ")
    _check_width(x.shape[-1])
    batches = (pattern_batch, x.shape[:-2], y.shape[:-2])
    rank = len(_broadcast(f"{problem}: the batch axes differ", *batches))
    types = product_types(x, y, preferred_element_type)
    status = status if is_inexact(types.result) else guard_integer_result(status)
    plan, status = jax.tree.map(lambda leaf: with_rank(leaf, rank + 1), (plan, status))
    # Users mostly pass `k.T`, and XLA cancels that transpose against this one.
    x, y = with_rank(x, rank + 2), with_rank(jnp.swapaxes(y, -1, -2), rank + 2)
    call = Sddmm(x, y, plan, status, False, False, types.result, algorithm)
    if exact.needs_exact_sums(types, x.dtype, y.dtype, has_epilogue=False):
        return call_opaque(_sample_integers, call, uses_x64=True)
    x, y = x.astype(types.operands), y.astype(types.operands)
    return convert(_bind_factors(call, x, y, types.stored), types.result)
