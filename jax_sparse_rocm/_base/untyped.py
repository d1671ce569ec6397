"""Lowers a JAX function on arrays whose types name no mesh."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import mlir
from jax.sharding import AbstractMesh

NO_MESH = AbstractMesh((), ())


def strip_avals(avals: Sequence[Any]) -> list[Any]:
    return [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals]


def lower_untyped(ctx: Any, *operands: Any, function: Callable[..., Any]) -> Any:
    """Lowers `function` on bare arrays: mesh axes have been dealt with, and mean nothing to it."""
    with jax.sharding.use_abstract_mesh(NO_MESH):
        ctx = ctx.replace(avals_in=strip_avals(ctx.avals_in), avals_out=strip_avals(ctx.avals_out))
        return mlir.lower_fun(function, len(ctx.avals_out) > 1)(ctx, *operands)
