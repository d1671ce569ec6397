"""Registers lowering rules that select kernels for the device that a program will run on.

JAX shares one lowering among the devices of a platform. That is wrong only on a machine where some
GPUs have code in the module and others do not, so only there is it told to keep them apart.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from .._base import native

_primitives: list[Primitive] = []


@functools.cache
def request_device_assignment() -> None:
    """Must be called before a program is lowered. It starts the back ends that have a module."""
    if any(map(native.has_mixed_devices, native.loaded_platforms)):
        # Without this private registry, the default device decides.
        with contextlib.suppress(ImportError):
            from jax._src.dispatch import prim_requires_devices_during_lowering

            prim_requires_devices_during_lowering.update(_primitives)


def _lower_for_device(
    rule: Callable[..., Any], platform: str | None, ctx: Any, *operands: Any, **params: Any
) -> Any:
    devices = getattr(ctx.module_context.axis_context, "device_assignment", None) or ()
    devices = [x for x in devices if platform and x in native.devices(platform)]
    if not platform or not devices:
        return rule(ctx, *operands, platform=platform, **params)
    # All devices run one program, so one without code decides for all.
    with jax.default_device(min(devices, key=functools.partial(native.has_code, platform))):
        return rule(ctx, *operands, platform=platform, **params)


def register_lowerings(primitive: Primitive, rule: Callable[..., Any]) -> None:
    """`rule` gets `platform=`: one that has kernels, or None for any other."""
    _primitives.append(primitive)
    for platform in (None, *native.PLATFORMS):
        lower = functools.partial(_lower_for_device, rule, platform)
        mlir.register_lowering(primitive, lower, platform=platform)
