"""The stable sort behind every plan and conversion, along the last axis of int32 arrays."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._base import native
from .._base.arrays import (
    Array,
    empty,
    is_traced,
    map_batch,
    may_be_padded,
    namespace,
    on_host,
    resize,
    take,
)
from .._base.opaque import call_opaque
from .._base.varying import by_platform


class Groups(NamedTuple):
    offsets: Array  # where each group starts; keys out of range follow the last
    order: Array  # the original position of each sorted key
    labels: Array  # the label of each sorted key


def group(keys: Array, count: int, labels: Array = None, out: Groups | None = None) -> Groups:
    """Sorts `keys` into `count` groups, carrying a label with each. `out` is for host arrays."""
    batch, size = keys.shape[:-1], keys.shape[-1]
    shapes = [(*batch, count + 1), keys.shape, (*batch, 0 if labels is None else size)]
    if keys.size == 0:
        groups = out or Groups(*(np.empty(shape, np.int32) for shape in shapes))
        groups.offsets.fill(0)
        return groups
    if is_traced(keys, labels):
        types = [jax.ShapeDtypeStruct(shape, np.int32) for shape in shapes]
        call = jax.ffi.ffi_call("jsr_group_v1", types, vmap_method="expand_dims")

        def default(keys: Array, given: Array) -> Groups:
            return comparison_sort(keys, given[..., : shapes[2][-1]], count=count)

        # The keys stand in for missing labels: XLA crashes on an empty constant in a shard_map.
        arrays = map(jnp.asarray, (keys, keys if labels is None else labels))
        return Groups(
            *call_opaque(functools.partial(by_platform, cpu=call, default=default), *arrays)
        )
    if labels is None:
        labels = np.zeros((*batch, 0), np.int32)
    groups = out or Groups(*(empty(shape, np.int32) for shape in shapes))
    rows = math.prod(batch)
    native.cpu.group(*(x.reshape(rows, x.shape[-1]) for x in (keys, labels, *groups)))
    return groups


def comparison_sort(keys: Array, labels: Array, *, count: int) -> Groups:
    """`group` for accelerators, where XLA's sort is fast. Empty `labels` stand for none."""

    narrow = np.min_scalar_type(count)  # A radix sort makes a pass for each byte of the keys.

    def one(keys: Array, labels: Array) -> Groups:
        keys = jnp.where((keys >= 0) & (keys < count), keys, count).astype(narrow)
        keys, order = lax.sort_key_val(keys, lax.iota(np.int32, keys.size), is_stable=True)
        offsets = jnp.searchsorted(keys, lax.iota(narrow, count + 1), method="scan_unrolled")
        return Groups(offsets.astype(np.int32), order, labels[order] if labels.size else labels)

    return map_batch(one, keys.ndim - 1, keys, labels)


def first_chosen(chosen: Array, count: int) -> Array:
    """The first `count` positions along the last axis where `chosen` holds, and then -1."""
    if is_traced(chosen):
        find = functools.partial(jnp.flatnonzero, size=count, fill_value=-1)
        return call_opaque(functools.partial(map_batch, find, chosen.ndim - 1), chosen)
    found = np.flatnonzero(chosen)
    if chosen.ndim == 1:
        return resize(found, count, -1)
    counts = chosen.sum(-1, keepdims=True)
    places = np.full((*chosen.shape[:-1], counts.max(initial=0)), -1)
    places[np.arange(places.shape[-1]) < counts] = found % max(chosen.shape[-1], 1)
    return resize(places, count, -1)


def take_padded(x: Array, places: Array, fill: int) -> Array:
    """The elements at `places` along the last axis, and `fill` for -1."""
    if x.shape[-1] == 0:
        batch = np.broadcast_shapes(x.shape[:-1], places.shape[:-1])
        return np.full((*batch, places.shape[-1]), fill, x.dtype)
    if not may_be_padded(places):
        return take(x, places)
    return namespace(x, places).where(places < 0, x.dtype.type(fill), take(x, places))


def expand_runs(indptr: Array, size: int, out: Array = None) -> Array:
    """The run that each of `size` entries lies in. Those past the last get the number of runs."""
    shape, rows = (*indptr.shape[:-1], size), math.prod(indptr.shape[:-1])
    if not is_traced(indptr):
        runs = empty(shape, np.int32) if out is None else out
        bounds = on_host(indptr).reshape(rows, indptr.shape[-1])
        native.cpu.ungroup(bounds, runs.reshape(rows, size))
        return runs
    if 0 in shape:
        return jnp.zeros_like(indptr, shape=shape)
    result = [jax.ShapeDtypeStruct(shape, np.int32)]
    call = jax.ffi.ffi_call("jsr_ungroup_v1", result, vmap_method="expand_dims")
    expand = functools.partial(by_platform, cpu=call, default=lambda x: [find_runs(x, size)])
    return call_opaque(expand, indptr)[0]


def find_runs(indptr: Array, size: int) -> Array:
    """`expand_runs` for accelerators."""

    def one(indptr: Array) -> Array:
        return jnp.zeros(size, np.int32).at[indptr[1:]].add(1, mode="drop").cumsum(dtype=np.int32)

    return map_batch(one, indptr.ndim - 1, indptr)
