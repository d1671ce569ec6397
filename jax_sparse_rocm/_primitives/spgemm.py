"""A sparse-sparse product at a given pattern, as a JAX primitive that is its own derivative.

As in `_primitives`, the operands are the leaves of a call, and the first two are the factors.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, xla

from .._base.arrays import Array, varying_alike
from .._base.dtypes import is_inexact
from .._base.untyped import lower_untyped
from .._kernels.spgemm import compute
from .._plans.spgemm_call import Spgemm
from .batching import batching_rule, check_batch
from .devices import register_lowerings, request_device_assignment
from .layouts import resharded

spgemm_p = Primitive("jsr_spgemm")


def bind(call: Spgemm) -> Array:
    leaves, tree = jax.tree.flatten(call)
    return spgemm_p.bind(*varying_alike(*leaves), tree=tree)


def _abstract_eval(*avals: Any, tree: Any) -> Any:
    shape = tree.unflatten(avals).shape
    check_batch(shape[:-1])
    request_device_assignment()
    whole = avals[0].sharding.update(spec=jax.P(*[None] * len(shape)))
    return avals[0].update(shape=shape, weak_type=False, sharding=whole)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, tree: Any) -> tuple[Array, Any]:
    out = bind(tree.unflatten(primals))
    parts = [
        bind(tree.unflatten([*primals[:i], tangent, *primals[i + 1 :]]))
        for i, tangent in enumerate(tangents[:2])
        if is_inexact(out.dtype) and not isinstance(tangent, ad.Zero)
    ]
    still = ad.Zero(jax.typeof(out).to_tangent_aval())
    return out, functools.reduce(jnp.add, parts) if parts else still


def _transpose(ct: Any, *args: Any, tree: Any) -> list[Any]:
    cotangents: list[Any] = [None] * len(args)
    if not isinstance(ct, ad.Zero):
        which, call = 0 if ad.is_undefined_primal(args[0]) else 1, tree.unflatten(args)
        aval, each = args[which].aval, bind((call.T if which else call).left_cotangent(ct))
        shared = [axis for axis, size in enumerate(aval.shape) if size != each.shape[axis]]
        out = each.sum(shared, keepdims=True)
        sharded = any(aval.sharding.spec)
        cotangents[which] = resharded(out, aval.sharding) if sharded else out
    return cotangents


def _lower(ctx: Any, *operands: Any, tree: Any, platform: str | None) -> Any:
    def function(*leaves: Array) -> Array:
        return compute(tree.unflatten(leaves), platform)

    return lower_untyped(ctx, *operands, function=function)


spgemm_p.def_impl(functools.partial(xla.apply_primitive, spgemm_p))
spgemm_p.def_abstract_eval(_abstract_eval)
batching.fancy_primitive_batchers[spgemm_p] = functools.partial(batching_rule, bind)
ad.primitive_jvps[spgemm_p] = _jvp
ad.primitive_transposes[spgemm_p] = _transpose
register_lowerings(spgemm_p, _lower)
