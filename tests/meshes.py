"""Meshes of simulated CPU devices, and what programs on them exchange."""

import functools
import runpy

import block_support
import jax
import numpy as np
from native import ROOT

import jax_sparse_rocm as jsr

collectives = runpy.run_path(str(ROOT / "benchmarks/collectives.py"))["collectives"]

# Every format, as a function of a dense array.
BUILDERS = {
    "CSR": jsr.CSR.fromdense,
    "CSC": jsr.CSC.fromdense,
    "COO": functools.partial(jsr.COO.fromdense, transpose_plan=False),
    "BSR": functools.partial(jsr.BSR.fromdense, blocksize=(2, 4)),
    "BlockedELL": functools.partial(jsr.BlockedELL.fromdense, blocksize=4),
    "Sparse24": jsr.Sparse24.fromdense,
}


def mesh_of(kind, **sizes):
    """`kind` is "Auto" or "Explicit", or one of them for each axis."""
    kinds = [kind] * len(sizes) if isinstance(kind, str) else kind
    shape = tuple(sizes.values())
    devices = np.reshape(jax.devices("cpu")[: np.prod(shape)], shape)
    types = tuple(getattr(jax.sharding.AxisType, each) for each in kinds)
    return jax.sharding.Mesh(devices, tuple(sizes), axis_types=types)


def put(x, mesh, *spec):
    return jax.device_put(x, jax.NamedSharding(mesh, jax.P(*spec)))


def is_split(x, mesh, *spec):
    return x.sharding.is_equivalent_to(jax.NamedSharding(mesh, jax.P(*spec)), x.ndim)


def run(function, *args):
    """The result, and the kinds of the collectives that computed it."""
    compiled = jax.jit(function).lower(*args).compile()
    return compiled(*args), sorted(each.kind for each in collectives(compiled))


def whole_numbers(rng, *shape):
    """Their sums are exact in any order, so many devices must give the bits of one."""
    return rng.integers(-4, 5, shape).astype(np.float32)


def two_of_four(rng, *shape):
    """A dense array that every format can hold."""
    return whole_numbers(rng, *shape) * (block_support.two_of_four(rng, shape) != 0)


def assert_same(actual, expected):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)
