"""Two products as one primitive, so that a lowering can see both.

The gradients to a matrix and to its dense operand gather the same rows, which one kernel can do
once. A pair means nothing but its two halves, and each rule here is theirs, applied twice.

There are two kinds: the two SpMMs of a product's tangent, and the SDDMM and SpMM that they
transpose into. The halves of that second kind always have the same cotangent and pattern.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jax.extend.core import Primitive
from jax.interpreters import ad, batching, xla
from jax.interpreters import partial_eval as pe

from .._base.arrays import Array
from .._base.untyped import lower_untyped
from .._kernels import gradients
from .._kernels.dispatch import kernels_for
from .._plans.calls import Sddmm
from .devices import register_lowerings
from .lowering import is_local, lower

pair_p = Primitive("jsr_pair")
pair_p.multiple_results = True


class Half(NamedTuple):
    """A primitive with its parameters."""

    primitive: Primitive
    tree: Any
    summed: tuple[int, ...]

    @property
    def params(self) -> dict[str, Any]:
        return {"tree": self.tree, "summed": self.summed}


def by_half(halves: Sequence[Half], *lists: Sequence[Any]) -> Iterator[Any]:
    """Each half, with its part of some lists that have an item for each operand."""
    count = halves[0].tree.num_leaves
    for half, part in zip(halves, (slice(count), slice(count, None)), strict=True):
        yield half, *(x[part] for x in lists)


def _abstract_eval(*avals: Any, halves: Sequence[Half]) -> list[Any]:
    return [h.primitive.abstract_eval(*own, **h.params)[0] for h, own in by_half(halves, avals)]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, halves: Sequence[Half]) -> Any:
    parts = by_half(halves, primals, tangents)
    results = [ad.primitive_jvps[h.primitive](*own, **h.params) for h, *own in parts]
    return tuple(zip(*results, strict=True))


def _batched(axis: Any, args: Sequence[Array], axes: Any, *, halves: Sequence[Half]) -> Any:
    rules, parts = batching.fancy_primitive_batchers, by_half(halves, args, axes)
    results = [rules[h.primitive](axis, *own, **h.params) for h, *own in parts]
    return tuple(zip(*results, strict=True))


def _partly_known(trace: Any, *tracers: Any, halves: Sequence[Half]) -> Any:
    """A half that is a constant must not pass for linear."""
    parts = list(by_half(halves, tracers))
    if any(all(x.is_known() for x in own) for _, own in parts):
        return [trace.default_process_primitive(h.primitive, own, h.params) for h, own in parts]
    return trace.default_process_primitive(pair_p, tracers, {"halves": halves})


def _without_unused(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    eqn = rest[-1]  # From JAX 0.12 on, the operands' liveness comes before it.
    if all(used) or not any(used):
        return [any(used)] * len(eqn.invars), eqn if any(used) else None
    parts, kept = list(by_half(eqn.params["halves"], eqn.invars)), used.index(True)
    half, operands = parts[kept]
    alone = eqn.replace(
        primitive=half.primitive, params=half.params, invars=operands, outvars=[eqn.outvars[kept]]
    )
    return [use for use, (_, own) in zip(used, parts, strict=True) for _ in own], alone


def _lower(ctx: Any, *operands: Any, halves: Sequence[Half], platform: str | None) -> Any:
    def calls(leaves: Sequence[Any]) -> list[Any]:
        return [half.tree.unflatten(own) for half, own in by_half(halves, leaves)]

    def fused(*leaves: Array) -> list[Array]:
        assert kernels
        sampled, product = calls(leaves)
        return gradients.both(sampled, product, kernels)

    first, second = calls(ctx.avals_in)
    kernels = kernels_for(second, platform)
    if (
        kernels
        and isinstance(first, Sddmm)
        and is_local(ctx, second)
        and gradients.serve(first, second, kernels)
    ):
        return lower_untyped(ctx, *operands, function=fused)
    parts = zip(by_half(halves, ctx.avals_in, operands), ctx.avals_out, strict=True)
    return [
        lower(ctx.replace(avals_in=avals, avals_out=[out]), *own, **h.params, platform=platform)[0]
        for (h, avals, own), out in parts
    ]


pair_p.def_impl(functools.partial(xla.apply_primitive, pair_p))
pair_p.def_abstract_eval(_abstract_eval)
ad.primitive_jvps[pair_p] = _jvp
batching.fancy_primitive_batchers[pair_p] = _batched
pe.custom_partial_eval_rules[pair_p] = _partly_known
pe.dce_rules[pair_p] = _without_unused
register_lowerings(pair_p, _lower)
