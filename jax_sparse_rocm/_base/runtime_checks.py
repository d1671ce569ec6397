"""Raises the error of a traced cause array from inside a program.

An error on one device leaves the others waiting in their next collective, and `vmap` runs both
branches of a `cond`. So there are two checks. `raise_if_safe` is dropped in those places, where the
status word gives NaN instead. `raise_if_invalid` is for integer results, which have no NaN: it
always runs, and first makes the devices agree. Where they cannot, it only warns.

A check has no effect in JAX's sense. It returns its cause array, and runs if that is used.
"""

import functools
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive, jaxprs_in_params
from jax.interpreters import batching, mlir, xla

from . import native
from .arrays import Array
from .automatic_axes import with_automatic_axes
from .segments import read_segments
from .status import MESSAGES, Cause, Status, raise_cause
from .untyped import lower_untyped

_check_p = Primitive("jsr_check")
_divergent_programs: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_ZERO = jax.ShapeDtypeStruct((), np.int32)


def raise_if_safe(
    cause: Array, raise_error: Callable[..., None] | None = None, *details: Array
) -> Array:
    """Raises for a nonzero `cause` on one device outside `vmap`.

    `raise_error(*details)` gives a more specific message than the cause's, by a host callback.
    """
    return _check_p.bind(cause, *details, raise_error=raise_error, is_required=False, axes=())


def raise_if_invalid(cause: Array) -> Array:
    """Raises for a nonzero `cause`, on all devices together."""
    axes = jax.sharding.get_abstract_mesh().manual_axes
    if axes and _tracks_variance(axes):
        axes = tuple(axis for axis in axes if axis in jax.typeof(cause).mat.varying)
    return _check_p.bind(cause, raise_error=None, is_required=True, axes=axes)


def depend_on_check(x: Array, cause: Array) -> Array:
    """The integer array `x` unchanged, as a result that needs the check that gave `cause`."""
    return x if cause is None else x + jnp.minimum(cause.min(initial=0), 0).astype(x.dtype)


@with_automatic_axes
def guard_integer_result(status: Status | None) -> Status | None:
    """A status whose use raises if the matrix is invalid."""
    if status is None:
        return None
    zeros = raise_if_invalid(status.get_cause())
    return Status(read_segments(status.words) + zeros[..., None], status.tag)


def _tracks_variance(axes: Sequence[str]) -> bool:
    """Whether the enclosing `shard_map` has `check_vma=True`."""
    return bool(jax.typeof(lax.axis_index(axes[0])).mat.varying)


def _is_divergent(eqn: Any, tracks_variance: bool) -> bool:
    """Whether some devices of a `shard_map` may skip the programs of this equation."""
    if eqn.primitive is lax.while_p:
        predicate = eqn.params["cond_jaxpr"].out_avals[0]
    elif eqn.primitive is lax.cond_p and not eqn.params.get("branches_platforms"):
        predicate = eqn.invars[0].aval
    else:
        return False
    return bool(predicate.mat.varying) or not tracks_variance


def _has_divergent_check(program: Any) -> bool:
    """Whether a required check lies in a `cond` or a loop that some devices may skip."""
    # An item is a jaxpr, its shard_map's `check_vma` or None, and whether it may be skipped.
    pending: list[tuple[Any, bool | None, bool]] = [(program, None, False)]
    seen = set(pending)
    while pending:
        jaxpr, check_vma, may_skip = pending.pop()
        for eqn in jaxpr.eqns:
            if may_skip and eqn.primitive is _check_p and eqn.params["is_required"]:
                return True
            inner_vma = eqn.params.get("check_vma", check_vma)
            skips = may_skip or (check_vma is not None and _is_divergent(eqn, check_vma))
            items = {(x, inner_vma, skips) for x in jaxprs_in_params(eqn.params)} - seen
            seen |= items
            pending += items
    return False


def _can_devices_agree() -> bool:
    """Whether all devices run every required check of the program that is being lowered.

    It is a property of the whole program, because JAX shares the lowering of an inner `jit` among
    its call sites. A lowering rule is not given that program, but it is on the Python stack.
    """
    scopes = (frame.f_locals for frame, _ in traceback.walk_stack(None))
    programs = [x["jaxpr"] for x in scopes if "eqn" in x and "ctx" in x and "jaxpr" in x]
    if not programs:
        return False
    if programs[-1] not in _divergent_programs:
        _divergent_programs[programs[-1]] = _has_divergent_check(programs[-1])
    return not _divergent_programs[programs[-1]]


def _warn_cause(cause: Array) -> None:
    warnings.warn(
        f"{MESSAGES[Cause(int(cause))]}. An integer result is wrong, but raising would deadlock: "
        "this shard_map has integer results in a cond or a loop that some devices may skip",
        RuntimeWarning,
        stacklevel=1,
    )


def _call_back(raise_error: Callable[..., None], *args: Array) -> Array:
    def callback(*args: Array) -> Array:
        raise_error(*args)
        return np.int32(0)

    return jax.pure_callback(callback, _ZERO, *args)


def _lower(
    ctx: Any,
    cause: Any,
    *details: Any,
    raise_error: Callable[..., None] | None,
    is_required: bool,
    axes: tuple[str, ...],
    has_handler: bool,
) -> Any:
    module = ctx.module_context
    mesh = getattr(module.axis_context, "mesh", None)
    device_count = getattr(module.axis_context, "num_devices", None) or mesh.size  # type: ignore[union-attr]
    if device_count > 1 and not is_required:
        return [cause]
    is_manual = bool(getattr(module.axis_context, "manual_axes", ()))
    can_raise = device_count == 1 or not is_manual or _can_devices_agree()
    report_cause = raise_cause if can_raise else _warn_cause
    if module.lowering_parameters.for_export:  # A callback cannot be exported.
        raise_error = None
        if not can_raise:
            return [cause]

    def agree(cause: Array) -> Array:
        return jnp.maximum(cause, lax.pmax(cause, axes))

    def check(cause: Array, *details: Array) -> Array:
        worst = cause.max(initial=0)
        if raise_error is None and has_handler and can_raise:
            fail = jax.ffi.ffi_call(native.RAISE_TARGET, _ZERO)
            branches = [functools.partial(fail, message=MESSAGES[x]) for x in list(Cause)[1:]]
            return cause + lax.switch(worst, [lambda: np.int32(0), *branches])
        args = (raise_error, *details) if raise_error else (report_cause, worst)
        return cause + lax.cond(worst > 0, lambda: _call_back(*args), lambda: np.int32(0))

    if axes and can_raise and device_count > 1:
        (cause,) = mlir.lower_fun(agree, False)(ctx.replace(), cause)
    return lower_untyped(ctx, cause, *details, function=check)


def _batch(_: Any, args: Sequence[Array], dims: Sequence[int | None], **params: Any) -> Any:
    cause = _check_p.bind(*args, **params) if params["is_required"] or dims[0] is None else args[0]
    return cause, dims[0]


_check_p.def_impl(functools.partial(xla.apply_primitive, _check_p))
_check_p.def_abstract_eval(lambda cause, *_, **params: cause)
batching.fancy_primitive_batchers[_check_p] = _batch
for _platform in (None, *native.PLATFORMS):
    _rule = functools.partial(_lower, has_handler=_platform is not None)
    mlir.register_lowering(_check_p, _rule, platform=_platform)
