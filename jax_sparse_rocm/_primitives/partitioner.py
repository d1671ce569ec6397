"""Splits a call under automatic axes. It needs private parts of JAX, so it is imported lazily.

XLA decides the shardings while it compiles, and calls back through `custom_partitioning`. That
wants a program's devices and mesh. JAX hands them to primitives in a private list, but then refuses
abstract meshes and programs with two meshes. So this file does without them: it takes the devices
as the numbers 0, 1, ..., and a split as the array of the part that each one holds.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax._src.config import use_shardy_partitioner
from jax._src.lib import xla_client
from jax._src.sharding_impls import GSPMDSharding, ShardingContext
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import AbstractMesh

from .._base.arrays import Array
from .._base.untyped import NO_MESH, lower_untyped, strip_avals
from .layouts import Factor, Factors, choose, is_free
from .parts import Part

# Hides a function from custom_partitioning, which refuses constants and applies the user's mesh.
_opaque_p = Primitive("jsr_part")
_opaque_p.def_abstract_eval(lambda *_, function, out: out)
mlir.register_lowering(
    _opaque_p, lambda *args, function, out: lower_untyped(*args, function=function)
)


def _opaque(function: Callable[..., Array], shape: Any, dtype: Any) -> Callable[..., Array]:
    out = jax.core.ShapedArray(tuple(shape), dtype)
    return lambda *leaves: _opaque_p.bind(*leaves, function=function, out=out)


def can_partition(ctx: Any) -> bool:
    """Whether XLA can call back: not from an exported program, nor inside `shard_map`."""
    module = ctx.module_context
    return (
        isinstance(module.axis_context, ShardingContext)
        and module.axis_context.num_devices > 1
        and not module.lowering_parameters.for_export
        and use_shardy_partitioner.value
    )


def _rule(factors: Factors) -> SdyShardingRule:
    """Shardings pass between the axes of a free factor. Every other axis is a factor of its own."""
    *operands, result = (
        ArrayMapping(*(f"f_{f}" if is_free(f) else f"own_{i}_{j}" for j, f in enumerate(array)))
        for i, array in enumerate([*factors.operands, factors.result])
    )
    return SdyShardingRule(tuple(operands), (result,))


def _splits(x: Any) -> list[np.ndarray | None]:
    """For each axis that is split evenly, each device's part. XLA pads the others with garbage."""
    hlo = x.sharding._to_xla_hlo_sharding(x.ndim)
    if not hlo.is_tiled():
        return [None] * x.ndim
    counts = hlo.tile_assignment_dimensions()
    parts = np.unravel_index(np.argsort(hlo.tile_assignment_devices()), counts)
    return [
        part if count > 1 and size % count == 0 else None
        for size, count, part in zip(x.shape, counts, parts, strict=False)
    ]


def _is_grid(splits: list[np.ndarray]) -> bool:
    """Whether every combination of parts is on equally many devices."""
    _, counts = np.unique(splits, axis=1, return_counts=True)
    return counts.size == np.prod(np.max(splits, axis=1) + 1) and counts.min() == counts.max()


def _grid(splits: Sequence[np.ndarray]) -> np.ndarray:
    """The devices, with an axis for each split and a last one for those that hold the same."""
    return np.lexsort(splits[::-1]).reshape(*(split.max() + 1 for split in splits), -1)


def _partition(part: Part, factors: Factors, devices: tuple[Any, ...], arrays: Any) -> Any:
    every = [*factors.operands, factors.result]
    layout = choose(zip(arrays, every, map(_splits, arrays), strict=True), _is_grid)
    whole = np.zeros(len(devices), int)

    def sharding(array: Sequence[Factor]) -> GSPMDSharding:
        grid = _grid([layout.get(factor, whole) for factor in array])
        copies = [xla_client.OpSharding.Type.REPLICATED]
        hlo = xla_client.HloSharding.subgroup_with_device_ordering(grid, copies)
        return GSPMDSharding(devices, hlo)

    def total(x: Array) -> Array:
        kept = [layout.get(factor, whole) for factor in factors.result]
        groups = np.moveaxis(_grid([*lost, *kept]), range(len(lost)), range(-len(lost), 0))
        size = np.prod(groups.shape[-len(lost) :])
        return lax.psum(x, "devices", axis_index_groups=groups.reshape(-1, size).tolist())

    lost = [split for factor, split in layout.items() if factor not in factors.result]
    out, result = arrays[-1], sharding(factors.result)
    shape = result.shard_shape(out.shape)
    return (
        AbstractMesh((len(devices),), ("devices",)),
        _opaque(lambda *leaves: part(leaves, total if lost else None), shape, out.dtype),
        result,
        tuple(map(sharding, factors.operands)),
    )


def lower_partitioned(ctx: Any, operands: Sequence[Any], part: Part, factors: Factors) -> Any:
    """Lowers to a call that XLA replaces with `part` once it knows the shardings."""
    count = ctx.module_context.axis_context.num_devices
    devices = (jax.local_devices()[0],) * count  # Only their number is read.

    def whole(*leaves: Array) -> Array:
        return part(leaves, None)

    (out,) = ctx.avals_out
    function = custom_partitioning(_opaque(whole, out.shape, out.dtype))
    function.def_partition(
        lambda _, args, result: _partition(part, factors, devices, [*args, result]),
        sharding_rule=_rule(factors),
        decode_shardings=False,
    )
    module = ctx.module_context.replace(axis_context=ShardingContext(count, devices))
    (result,) = lower_untyped(ctx.replace(module_context=module), *operands, function=function)
    # The program names the callback by its address alone, which the persistent cache may ignore or
    # meet again. Without this mark, it could then return a program with another activation.
    with jax.sharding.use_abstract_mesh(NO_MESH):
        traced = jax.make_jaxpr(whole)(*strip_avals(ctx.avals_in))
    meaning = f"{factors} {traced} {[np.asarray(x).tobytes() for x in traced.consts]}"
    digest = hashlib.sha256(meaning.encode()).hexdigest()
    result.owner.attributes["jsr.call"] = ir.StringAttr.get(digest)
    return [result]
