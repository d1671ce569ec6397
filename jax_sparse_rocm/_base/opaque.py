"""Keeps part of a program in one equation, which JAX's transformations do not enter.

There are two uses. `checkify` flags the out-of-range indices that `mode="drop"` discards, and so
would reject every padded matrix. And without `jax_enable_x64`, any transformation would narrow a
64-bit value.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from .arrays import Array, varying_alike
from .dtypes import is_inexact

_opaque_p = Primitive("jsr_opaque")
_opaque_p.multiple_results = True


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Program:
    """JAX would enter a parameter that is a bare jaxpr."""

    jaxpr: Any
    uses_x64: bool


def _set_precision(uses_x64: bool) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64(True) if uses_x64 else contextlib.nullcontext()


def call_opaque[Result](
    function: Callable[..., Result], *args: Any, uses_x64: bool = False
) -> Result:
    """`function(*args)`. It closes over no tracer, and its inexact results are linear in `args`.

    With `uses_x64` it runs with 64-bit types enabled, but takes and returns the caller's.
    """
    leaves, tree = jax.tree.flatten(args)
    leaves = varying_alike(*leaves)
    with _set_precision(uses_x64):
        trace = jax.make_jaxpr(function, return_shape=True)
        jaxpr, shapes = trace(*jax.tree.unflatten(tree, leaves))
    results = _opaque_p.bind(*leaves, program=_Program(jaxpr, uses_x64))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _evaluate(*args: Array, program: _Program) -> list[Array]:
    with _set_precision(program.uses_x64):
        return jaxpr_as_fun(program.jaxpr)(*args)


def _lower(ctx: Any, *operands: Any, program: _Program) -> Any:
    with _set_precision(program.uses_x64):
        return mlir.lower_fun(jaxpr_as_fun(program.jaxpr))(ctx, *operands)


def _batch(args: Sequence[Array], dims: Sequence[int | None], program: _Program) -> Any:
    function = jax.vmap(jaxpr_as_fun(program.jaxpr), tuple(dims))
    results = call_opaque(function, *args, uses_x64=program.uses_x64)
    return results, [0] * len(results)


def _differentiate(args: Sequence[Array], tangents: Sequence[Any], program: _Program) -> Any:
    results = _opaque_p.bind(*args, program=program)
    if not any(is_inexact(x.dtype) for x in results):
        return results, [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    pairs = zip(args, tangents, strict=True)
    linear = [ad.instantiate_zeros(t) if is_inexact(x.dtype) else x for x, t in pairs]
    return results, _opaque_p.bind(*linear, program=program)


def _transpose(cotangents: Sequence[Any], *args: Any, program: _Program) -> list[Array]:
    avals = [x.aval if ad.is_undefined_primal(x) else None for x in args]

    def pull_back(known: list[Array], cotangents: list[Array]) -> list[Array]:
        def evaluate(unknown: list[Array]) -> list[Array]:
            pairs = zip(known, unknown, strict=True)
            return _evaluate(*(y if x is None else x for x, y in pairs), program=program)

        zeros = [aval and jnp.zeros_like(cotangents[0], aval.dtype, aval.shape) for aval in avals]
        return jax.vjp(evaluate, zeros)[1](cotangents)[0]

    known = [None if aval else x for x, aval in zip(args, avals, strict=True)]
    return call_opaque(pull_back, known, list(map(ad.instantiate_zeros, cotangents)))


_opaque_p.def_impl(_evaluate)
_opaque_p.def_abstract_eval(lambda *_, program: program.jaxpr.out_avals)
mlir.register_lowering(_opaque_p, _lower)
batching.primitive_batchers[_opaque_p] = _batch
ad.primitive_jvps[_opaque_p] = _differentiate
ad.primitive_transposes[_opaque_p] = _transpose
