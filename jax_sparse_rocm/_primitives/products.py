"""SpMM and SDDMM as JAX primitives. Each one's derivatives are the two of them again.

A primitive's operands are the leaves of a call, of which the first two are the factors. The
parameter `tree` puts them back together. `summed` names batch axes to sum the result over, as the
gradient to a shared operand must: inside the primitive, each device can sum its own items first.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, xla
from jax.sharding import NamedSharding

from .._base.arrays import Array, varying_alike
from .._base.dtypes import is_inexact, sum_type
from .._plans.calls import Call, Sddmm, Spmm, batch_shape
from .._plans.entries import EntryPlan
from .batching import batching_rule, check_batch
from .devices import register_lowerings, request_device_assignment
from .layouts import explicit_layout, factors_of, mesh_of, placed, resharded, spec
from .lowering import lower
from .pairs import Half, by_half, pair_p

spmm_p = Primitive("jsr_spmm")
sddmm_p = Primitive("jsr_sddmm")


def _operands(call: Call, summed: tuple[int, ...]) -> tuple[Half, Sequence[Array]]:
    leaves, tree = jax.tree.flatten(placed(call))
    # Inside shard_map, the transpose of this cast is what sums a shared operand's gradient.
    return Half(spmm_p if isinstance(call, Spmm) else sddmm_p, tree, summed), varying_alike(*leaves)


def bind(call: Call, summed: tuple[int, ...] = ()) -> Array:
    """Computes a call whose factors have one dtype. Summed axes stay, with length 1."""
    half, leaves = _operands(call, summed)
    return half.primitive.bind(*leaves, **half.params)


def _bind_all(calls: Sequence[tuple[Call, tuple[int, ...]]], may_pair: bool) -> Sequence[Array]:
    """`bind` for each. With `may_pair` there are two, which become a pair if unstructured."""
    if not may_pair or not isinstance(calls[0][0].plan, EntryPlan):
        return [bind(*call) for call in calls]
    (first, left), (second, right) = (_operands(*call) for call in calls)
    return pair_p.bind(*left, *right, halves=(first, second))


def _abstract_eval(*avals: Any, tree: Any, summed: tuple[int, ...]) -> Any:
    call = tree.unflatten(avals)
    check_batch(batch_shape(call))
    request_device_assignment()
    if any(aval.mat.unreduced for aval in avals):
        raise TypeError("an operand of a sparse product is unreduced; sum it with lax.psum first")
    shape = tuple(1 if i in summed else size for i, size in enumerate(call.shape))
    mesh, axes = mesh_of(avals), jax.P(*[None] * len(shape))
    if mesh.explicit_axes:
        axes = spec(explicit_layout(call), factors_of(call, summed).result)
    sharding = NamedSharding(mesh, axes)
    return avals[0].update(shape=shape, dtype=call.dtype, weak_type=False, sharding=sharding)


def unfused(call: Spmm) -> Array:
    """A plain product, and then the epilogue in `jnp`."""
    call = placed(call)
    return call.finish(bind(call.plain()))


def _replaced(tree: Any, leaves: Sequence[Array], changes: dict[int, Array]) -> Any:
    return tree.unflatten(changes.get(i, x) for i, x in enumerate(leaves))


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, tree: Any, summed: tuple[int, ...]
) -> tuple[Array, Any]:
    call = tree.unflatten(primals)
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    moving = [i for i in moving if is_inexact(primals[i].dtype)]
    if not moving or not is_inexact(call.dtype):
        out = bind(call, summed)
        return out, ad.Zero(jax.typeof(out).to_tangent_aval())

    replaced = functools.partial(_replaced, tree, primals)
    epilogue = call.epilogue if isinstance(call, Spmm) else None
    # A tangent's type is that of the cotangent, and a 16-bit one keeps gradients on 16-bit kernels.
    keeps_type = primals[0].dtype == call.dtype and (epilogue is None or epilogue.only_masks)
    dtype = call.dtype if keeps_type or (len(moving) == 1 and epilogue is None) else call.sums
    factors = [replaced({i: tangents[i]}) for i in moving if i < 2]
    parts = _bind_all(
        [(dataclasses.replace(x.plain() if epilogue else x, dtype=dtype), summed) for x in factors],
        may_pair=isinstance(call, Spmm) and len(factors) == 2,
    )
    if epilogue is None:
        return bind(call, summed), functools.reduce(jnp.add, parts).astype(call.dtype)

    sums = bind(call.plain())
    values, changes = ({i: xs[i] for i in moving if i >= 2} for xs in (primals, tangents))
    if parts:
        values[0], changes[0] = sums, functools.reduce(jnp.add, parts).astype(sums.dtype)

    def finish(values: dict[int, Array]) -> Array:
        return replaced(values).finish(values.get(0, sums))

    return jax.jvp(finish, (values,), (changes,))


def _transposed(call: Call, ct: Array, which: int, dtype: Any) -> Call:
    """The call that gives the cotangent of factor `which`."""

    def dense(transposed: bool, values: Array, plan: Any, b: Array, b_transposed: bool) -> Spmm:
        return Spmm(
            values, b, plan, call.status, (), None, b_transposed, transposed, dtype, call.algorithm
        )

    if isinstance(call, Spmm) and which == 0:
        layouts = (call.out_transposed, call.b_transposed)
        return Sddmm(ct, call.b, call.plan, call.status, *layouts, dtype, call.algorithm)
    if isinstance(call, Spmm):
        return dense(call.b_transposed, call.values, call.plan.T, ct, call.out_transposed)
    if which == 0:
        return dense(call.x_transposed, ct, call.plan, call.y, call.y_transposed)
    return dense(call.y_transposed, ct, call.plan.T, call.x, call.x_transposed)


def _for_aval(aval: Any, call: Call) -> tuple[Call, tuple[int, ...]]:
    """The call with factors of one type, and the batch axes to sum because `aval` lacks them."""
    (left, right, *rest), tree = jax.tree.flatten(call)
    common = left.dtype if left.dtype == right.dtype else sum_type(left.dtype, right.dtype)
    call = jax.tree.unflatten(tree, [left.astype(common), right.astype(common), *rest])
    batch = enumerate(batch_shape(call))
    return call, tuple(axis for axis, size in batch if aval.shape[axis] == 1 != size)


def _transpose_all(products: Sequence[tuple[Any, Sequence[Any], Any]]) -> list[Any]:
    """The cotangents to all operands of plain products, each a cotangent, operands and a tree.

    A cotangent has length 1 along a product's summed axes, and so is shared.
    """
    out: list[Any] = []
    wanted, calls = {}, []
    for ct, args, tree in products:
        linear = [i for i in (0, 1) if ad.is_undefined_primal(args[i])]
        if linear and not isinstance(ct, ad.Zero):
            aval = wanted[len(out) + linear[0]] = args[linear[0]].aval
            calls.append(
                _for_aval(aval, _transposed(tree.unflatten(args), ct, linear[0], aval.dtype))
            )
        out += [None] * len(args)
    # The lowering relies on it that such a pair has one cotangent.
    are_gradients = [type(call) for call, _ in calls] == [Sddmm, Spmm]
    results = _bind_all(calls, may_pair=are_gradients and products[0][0] is products[1][0])
    for (place, aval), x in zip(wanted.items(), results, strict=True):
        x = jnp.broadcast_to(x, aval.shape)
        out[place] = resharded(x, aval.sharding) if any(aval.sharding.spec) else x
    return out


def _transpose_fused(ct: Array, args: Sequence[Any], tree: Any) -> list[Any]:
    """Solvers and `linear_transpose` get here, with no JVP before to take the epilogue apart."""
    if activation := tree.unflatten(args).epilogue.activation:
        raise TypeError(f"a product with {activation.name} is not linear, so it has no transpose")
    linear = {i: x.aval for i, x in enumerate(args) if ad.is_undefined_primal(x)}
    zeros = {i: ad.instantiate_zeros(ad.Zero(aval)) for i, aval in linear.items()}
    (cotangents,) = jax.vjp(lambda changes: unfused(_replaced(tree, args, changes)), zeros)[1](ct)
    return [cotangents.get(i) for i in range(len(args))]


def _transpose(ct: Any, *args: Any, tree: Any, summed: tuple[int, ...]) -> list[Any]:
    call = tree.unflatten(args)
    if isinstance(call, Spmm) and call.epilogue is not None and not isinstance(ct, ad.Zero):
        return _transpose_fused(ct, args, tree)
    return _transpose_all([(ct, args, tree)])


def _transpose_pair(cts: Sequence[Any], *args: Any, halves: Sequence[Half]) -> list[Any]:
    parts = zip(cts, by_half(halves, args), strict=True)
    return _transpose_all([(ct, own, half.tree) for ct, (half, own) in parts])


ad.primitive_transposes[pair_p] = _transpose_pair
for _primitive in (spmm_p, sddmm_p):
    _primitive.def_impl(functools.partial(xla.apply_primitive, _primitive))
    _primitive.def_abstract_eval(_abstract_eval)
    batching.fancy_primitive_batchers[_primitive] = functools.partial(batching_rule, bind)
    ad.primitive_jvps[_primitive] = _jvp
    ad.primitive_transposes[_primitive] = _transpose
    register_lowerings(_primitive, lower)
