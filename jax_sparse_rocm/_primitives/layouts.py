"""Which axes of a call can be split over devices, and how explicit mesh axes split them.

As in einsum, each axis of each array has a *factor*: a batch axis's number, or one of "m", "k", "n"
and "entries". A layout says how some factors are split. Any other is whole on every device.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import AbstractMesh, NamedSharding

from .._base.arrays import Array
from .._plans.calls import Call, Spmm
from .._plans.sharded import ShardedPlan

Factor = int | str | None  # None is an axis that is shared by broadcasting.
Layout = dict[Factor, tuple[str, ...]]


class Factors(NamedTuple):
    operands: list[tuple[Factor, ...]]  # in the order of the call's leaves
    result: tuple[Factor, ...]


def factors_of(call: Call, summed: tuple[int, ...] = ()) -> Factors:
    """The factors of a call whose result is summed over these batch axes."""

    def named(shape: tuple[int, ...], *core: Factor, transposed: bool = False) -> Any:
        batch = (None if size == 1 else i for i, size in enumerate(shape[: call.rank]))
        return (*batch, *(core[::-1] if transposed else core))

    plan = [named(x.shape, "entries") for x in jax.tree.leaves(call.plan)]
    plan += [named(x.shape, None) for x in jax.tree.leaves(call.status)]
    if isinstance(call, Spmm):
        result = named(call.shape, "m", "n", transposed=call.out_transposed)
        terms = [
            tuple(None if size == 1 else f for f, size in zip(result, x.shape, strict=True))
            for x in call.terms
        ]
        b = named(call.b.shape, "k", "n", transposed=call.b_transposed)
        operands = [named(call.values.shape, "entries"), b, *plan, *terms]
    else:
        result = named(call.shape, "entries")
        x = named(call.x.shape, "m", "n", transposed=call.x_transposed)
        operands = [x, named(call.y.shape, "k", "n", transposed=call.y_transposed), *plan]
    return Factors(operands, tuple(None if f in summed else f for f in result))


def is_free(factor: Factor) -> bool:
    """Whether devices can each take a part of this factor with the same plan."""
    return factor == "n" or isinstance(factor, int)


def choose[Split](
    arrays: Iterable[tuple[Any, Sequence[Factor], Sequence[Split | None]]],
    fits: Callable[[list[Split]], bool],
) -> dict[Factor, Split]:
    """A layout from arrays with their factors and splits. In a conflict the larger array stays."""
    layout: dict[Factor, Split] = {}
    for _, factors, splits in sorted(arrays, key=lambda each: -math.prod(each[0].shape)):
        for factor, split in zip(factors, splits, strict=True):
            is_new = is_free(factor) and factor not in layout
            if is_new and split is not None and fits([*layout.values(), split]):
                layout[factor] = split
    return layout


def _axes(entry: Any) -> tuple[str, ...] | None:
    return (entry,) if isinstance(entry, str) else entry or None


def mesh_of(avals: Iterable[Any]) -> AbstractMesh:
    """The mesh in the operands' types. It is empty on one device."""
    meshes = (aval.sharding.mesh for aval in avals)
    return next((mesh for mesh in meshes if not mesh.empty), jax.sharding.get_abstract_mesh())


def explicit_layout(call: Call) -> Layout:
    """How the explicit axes in the types of a call of avals split its factors."""
    avals = jax.tree.leaves(call)
    layout: Layout = {}
    if isinstance(plan := call.plan, ShardedPlan) and plan.axis in mesh_of(avals).explicit_axes:
        # JAX has no type for an uneven split, so such rows are whole outside the product.
        sizes = {"m": plan.shape[0], "k": plan.shape[1], "entries": plan.nse}
        layout = {f: (plan.axis,) for f, size in sizes.items() if size % plan.parts == 0}
    taken = layout.get("entries", ())

    def fits(splits: list[tuple[str, ...]]) -> bool:
        axes = sum(splits, taken)
        return len(axes) == len(set(axes))

    splits = [[_axes(entry) for entry in aval.sharding.spec.partitions] for aval in avals]
    return layout | choose(zip(avals, factors_of(call).operands, splits, strict=True), fits)


def spec(layout: Mapping[Factor, tuple[str, ...]], factors: Sequence[Factor]) -> jax.P:
    return jax.P(*map(layout.get, factors))


def resharded(x: Array, sharding: NamedSharding) -> Array:
    """`x` with these explicit axes in its type."""
    if jax.typeof(x).sharding.spec == sharding.spec:
        return x
    with jax.sharding.use_abstract_mesh(sharding.mesh.abstract_mesh):
        return jax.sharding.reshard(x, sharding)


def placed[EitherCall: Call](call: EitherCall) -> EitherCall:
    """The call with the types of its operands in one layout. What does not fit it is moved."""
    leaves, tree = jax.tree.flatten(call)
    avals = [jax.typeof(x) for x in leaves]
    if not (mesh := mesh_of(avals)).explicit_axes:
        return call
    layout = explicit_layout(jax.tree.unflatten(tree, avals))
    shardings = [NamedSharding(mesh, spec(layout, each)) for each in factors_of(call).operands]
    return jax.tree.unflatten(tree, map(resharded, leaves, shardings))
