"""Lowers a primitive to one device's part of it, which is mostly one FFI call.

The part runs as it is on one device and inside `shard_map`. Under explicit axes and for a matrix
that is split by rows, it gets a `shard_map` of its own. Under automatic axes XLA asks for it.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
from jax import lax
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding

from .. import arch
from .._base import native
from .._base.arrays import Array
from .._base.untyped import lower_untyped
from .._kernels.reference import is_empty
from .._kernels.routes import forced_route
from .._plans.calls import Call
from .._plans.sharded import ShardedPlan, part_length
from .layouts import Factor, Factors, explicit_layout, factors_of, mesh_of, resharded, spec
from .parts import Part, compute_part

# What the choice of a kernel depends on.
_SETTINGS = (jax.enable_x64, jax.default_device, native.override, arch._assumed, forced_route)


def _with_present_settings(part: Part) -> Part:
    """XLA calls back later, when the user's `with` blocks may have ended, or on another thread."""
    values = [setting.value for setting in _SETTINGS]

    def restored(*args: Any) -> Array:
        with contextlib.ExitStack() as stack:
            for setting, value in zip(_SETTINGS, values, strict=True):
                stack.enter_context(setting(value))
            return part(*args)

    return restored


def _mapped(part: Part, call: Call, factors: Factors, mesh: AbstractMesh) -> Callable[..., Array]:
    """`part` on every device, for a call of avals whose explicit axes agree."""
    outside = explicit_layout(call)
    inside, manual = dict(outside), set(mesh.explicit_axes)
    lost = [f for f in outside if f not in ("m", "k", "entries", *factors.result)]
    axes = tuple(axis for factor in lost for axis in outside[factor])
    total = functools.partial(lax.psum, axis_name=axes) if axes else None
    lengths: dict[Factor, int] = {}
    padded: dict[Factor, int] = {}
    if isinstance(plan := call.plan, ShardedPlan):
        inside |= dict.fromkeys(("m", "k", "entries"), (plan.axis,))
        manual.add(plan.axis)
        lengths = dict(zip("mk", plan.shape, strict=True))
        padded = {f: part_length(size, plan.parts) * plan.parts for f, size in lengths.items()}

    def typed(x: Array, layout: Any, array: Sequence[Factor]) -> Array:
        explicit = {f: axes for f, axes in layout.items() if axes[0] in mesh.explicit_axes}
        return resharded(x, NamedSharding(mesh, spec(explicit, array)))

    def resized(x: Array, array: Sequence[Factor], sizes: dict[Factor, int]) -> Array:
        edges = [(0, sizes.get(f, size) - size, 0) for f, size in zip(array, x.shape, strict=True)]
        return lax.pad(x, x.dtype.type(0), edges) if any(edge[1] for edge in edges) else x

    def function(*leaves: Array) -> Array:
        operands = [
            typed(resized(x, array, padded), inside, array)
            for x, array in zip(leaves, factors.operands, strict=True)
        ]
        out = jax.shard_map(
            # jit keeps constants inside. As an operand, an empty one crashes XLA in JAX 0.11.
            jax.jit(lambda *leaves: part(leaves, total)),
            in_specs=tuple(spec(inside, array) for array in factors.operands),
            out_specs=spec(inside, factors.result),
            axis_names=manual,
            check_vma=False,
        )(*operands)
        return resized(typed(out, outside, factors.result), factors.result, lengths)

    return function


@functools.cache
def _import_partitioner() -> ModuleType | None:
    try:
        from . import partitioner
    except ImportError as error:
        warnings.warn(
            f"jax_sparse_rocm gathers operands under automatic mesh axes, because jax "
            f"{jax.__version__} lacks a private name that it needs ({error}). Use explicit axes.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    return partitioner


def _get_partitioner(ctx: Any) -> ModuleType | None:
    """The partitioner, if the call has automatic axes and XLA can call back to split it."""
    is_single = getattr(ctx.module_context.axis_context, "num_devices", 1) == 1
    if is_single or mesh_of(ctx.avals_in).are_all_axes_explicit:
        return None
    partitioner = _import_partitioner()
    return partitioner if partitioner and partitioner.can_partition(ctx) else None


def _is_automatic(ctx: Any) -> bool:
    return _get_partitioner(ctx) is not None


def _is_mapped(ctx: Any, call: Call) -> bool:
    """Whether the lowering needs a `shard_map` of its own."""
    is_explicit = bool(mesh_of(ctx.avals_in).explicit_axes) and not _is_automatic(ctx)
    return isinstance(call.plan, ShardedPlan) or is_explicit


def is_local(ctx: Any, call: Call) -> bool:
    """Whether a call of avals is one device's part already."""
    return not (_is_automatic(ctx) or _is_mapped(ctx, call))


def lower(
    ctx: Any, *operands: Any, tree: Any, summed: tuple[int, ...], platform: str | None
) -> Any:
    def part(leaves: Sequence[Array], total: Callable[[Array], Array] | None) -> Array:
        return compute_part(tree.unflatten(leaves), summed, total, platform)

    def unvarying(avals: Any) -> list[Any]:
        return [jax.core.ShapedArray(x.shape, x.dtype, sharding=x.sharding) for x in avals]

    call, mesh = tree.unflatten(ctx.avals_in), mesh_of(ctx.avals_in)
    # An empty call is plain JAX, which XLA can partition by itself.
    if is_local(ctx, call) or is_empty(call):
        return lower_untyped(ctx, *operands, function=lambda *leaves: part(leaves, None))
    factors = factors_of(call, summed)
    if not _is_mapped(ctx, call) and (partitioner := _get_partitioner(ctx)):
        return partitioner.lower_partitioned(ctx, operands, _with_present_settings(part), factors)
    ctx = ctx.replace(avals_in=unvarying(ctx.avals_in), avals_out=unvarying(ctx.avals_out))
    with jax.sharding.use_abstract_mesh(mesh):
        return mlir.lower_fun(_mapped(part, call, factors, mesh), False)(ctx, *operands)
