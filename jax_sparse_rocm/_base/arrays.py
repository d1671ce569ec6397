"""Helpers for code that runs in NumPy on concrete arrays and in the program on traced ones.

Working on the host compiles nothing, so a new pattern costs only its own arithmetic.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state
from jax.typing import DTypeLike

# A NumPy array, a JAX array or a tracer.
Array = Any
# The metadata of a dataclass field that is no leaf of its pytree.
STATIC = {"static": True}


def is_traced(*arrays: Array) -> bool:
    for x in arrays:  # noqa: SIM110 - construction calls this often, and a generator is slower
        if isinstance(x, Tracer):
            return True
    return False


# Whether this is the type of a JAX array that is no tracer. `isinstance` takes far longer.
is_concrete: Callable[[type], bool] = functools.cache(
    lambda kind: issubclass(kind, jax.Array) and not issubclass(kind, Tracer)
)


def is_alike(x: Array, y: Array) -> bool:
    """Whether a glance shows two JAX arrays of one shape and type. It may miss some."""
    return getattr(x, "aval", False) is getattr(y, "aval", True)


def namespace(*arrays: Array) -> ModuleType:
    """NumPy, unless one of the arrays is traced."""
    return jnp if is_traced(*arrays) else np


def on_host(x: Array) -> Array:
    """`x` as a NumPy array, unless it is traced."""
    if type(x) is np.ndarray:
        return x
    leaves = jax.tree.leaves(x) if isinstance(x, list | tuple) else [x]
    kinds = set(map(type, leaves))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds) and any(
        map(np.ma.is_masked, leaves)
    ):
        raise TypeError("a masked array would lose its mask; pass x.filled(0)")
    if isinstance(x, list | tuple) and any(issubclass(kind, Tracer) for kind in kinds):
        return jnp.asarray(x)
    return x if is_traced(x) else np.asarray(x)


def is_in_host_memory(x: Array) -> bool:
    """Whether `x` is a whole JAX array that NumPy can read in place."""
    is_concrete = isinstance(x, jax.Array) and not is_traced(x)
    return is_concrete and [device.platform for device in x.devices()] == ["cpu"]


def is_eager() -> bool:
    """Whether no transformation is in progress, so that a result cannot enter a program."""
    now = get_opaque_trace_state()
    with jax.core.eval_context():
        return now == get_opaque_trace_state()


def evaluate_unless_traced(*arrays: Array) -> contextlib.AbstractContextManager[Any]:
    """Keeps the results of concrete arrays concrete. In `shard_map`, JAX fails to for tracers."""
    return contextlib.nullcontext() if is_traced(*arrays) else jax.ensure_compile_time_eval()


def may_be_padded(indices: Array) -> bool:
    """False if the indices are concrete and none is negative, which saves passes over them."""
    return is_traced(indices) or indices.min(initial=0) < 0


def empty(shape: tuple[int, ...], dtype: DTypeLike, new: Any = np.empty) -> np.ndarray:
    """A host array. A large one is aligned, so that JAX's CPU back end takes it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2**16:
        return new(shape, dtype)
    memory = new(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


zeros = functools.partial(empty, new=np.zeros)


def copied(x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """`x` in new memory, which whoever gave it cannot change."""
    out = empty(x.shape, dtype)
    np.copyto(out, x, casting="unsafe")
    return out


@functools.cache
def _is_number(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.number) or dtype == np.dtype(bool)


def without_weak_type(x: Array) -> Array:
    """A matrix's dtype is never weak, since conversions on the host could not keep that."""
    return jax.lax.convert_element_type(x, x.dtype) if getattr(x, "weak_type", False) else x


def as_values(data: Array) -> Array:
    """Numbers in a dtype that JAX has, in memory that the caller cannot change."""
    is_jax = isinstance(data, jax.Array)
    data = data if is_jax else on_host(data)
    if not _is_number(data.dtype):
        raise TypeError(f"a matrix holds numbers, but the values have dtype {data.dtype}")
    if is_jax or is_traced(data):
        return without_weak_type(data)
    dtype = jax.dtypes.canonicalize_dtype(
        data.dtype if data.dtype.isnative else data.dtype.newbyteorder()
    )
    if dtype == data.dtype:
        return copied(data, dtype)
    try:
        with np.errstate(over="raise", under="ignore"):
            values = copied(data, dtype)
        if dtype.kind in "iu" and not np.array_equal(values, data):
            raise FloatingPointError
        # Rounding is as everywhere in JAX, but an entry must not underflow to zero.
        if dtype.kind in "fc" and not values.all() and (data[values == 0] != 0).any():
            raise FloatingPointError
    except FloatingPointError:
        raise ValueError(
            f"some {data.dtype} values do not fit {dtype}; enable jax_enable_x64 to keep them"
        ) from None
    return values


def copy_array(x: Array) -> Array:
    """`x` in a buffer of its own, so that either can be donated. A tracer has no buffer."""
    if is_traced(x):
        return x
    with jax.core.eval_context():
        return jax.device_put(x, may_alias=False)


def to_device[Tree](tree: Tree, beside: Array = None) -> Tree:
    """Moves a tree's NumPy leaves to the device of `beside`. They stay concrete under `jit`."""
    leaves, structure = jax.tree.flatten(tree)
    hosted = [x for x in leaves if isinstance(x, np.ndarray)]
    if not hosted:
        return tree
    pinned = isinstance(beside, jax.Array) and not is_traced(beside) and beside.committed
    device = next(iter(beside.devices())) if pinned and len(beside.devices()) == 1 else None
    with jax.ensure_compile_time_eval():
        moved = iter(jax.device_put(hosted, device))
    return jax.tree.unflatten(
        structure, [next(moved) if isinstance(x, np.ndarray) else x for x in leaves]
    )


def varying_alike(*arrays: Array) -> list[Array]:
    """The arrays, cast to vary over every axis of a `shard_map` that one of them varies over."""
    varying = [jax.typeof(x).mat.varying for x in arrays]
    union = frozenset().union(*varying)
    return [
        x if own == union else jax.lax.pcast(x, tuple(sorted(union - own, key=str)), to="varying")
        for x, own in zip(arrays, varying, strict=True)
    ]


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy's, with a short cut for the usual case."""
    return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)


def with_rank(x: Array, rank: int) -> Array:
    """Adds leading axes of length 1."""
    return x if x.ndim == rank else x.reshape((1,) * (rank - x.ndim) + x.shape)


def broadcast_batch(x: Array, batch: tuple[int, ...]) -> Array:
    """Broadcasts all axes but the last to `batch`."""
    if x.shape[:-1] == batch:
        return x
    return namespace(x).broadcast_to(x, (*batch, x.shape[-1]))


def resize(x: Array, length: int, fill: int, axis: int = -1) -> Array:
    """Cuts or pads one axis."""
    if axis != -1:
        return resize(x.swapaxes(axis, -1), length, fill).swapaxes(axis, -1)
    if length <= x.shape[-1]:
        return x if length == x.shape[-1] else x[..., :length]
    xp = namespace(x)
    tail = xp.full((*x.shape[:-1], length - x.shape[-1]), fill, x.dtype)
    return xp.concatenate([x, tail], axis=-1)


def resize_matrix(x: Array, rows: int, cols: int, fill: int = 0) -> Array:
    """Cuts or pads the last two axes."""
    return resize(resize(x, cols, fill), rows, fill, axis=-2)


def take(x: Array, places: Array) -> Array:
    """`take_along_axis` on the last axis. NumPy's is slow for one vector of places."""
    if not is_traced(x, places) and math.prod(places.shape[:-1]) == 1:
        return np.take(on_host(x), places.ravel(), -1)
    return namespace(x, places).take_along_axis(x, places, -1)


def map_batch(function: Callable[..., Any], rank: int, *args: Any) -> Any:
    """Maps over the first `rank` axes of the leaves of `args`. Axes of length 1 are shared."""
    if rank == 0:
        return function(*args)
    leaves, structure = jax.tree.flatten(args)
    (size,) = np.broadcast_shapes(*(x.shape[:1] for x in leaves))
    axes = [0 if x.shape[0] == size else None for x in leaves]
    leaves = [x if axis == 0 else x[0] for x, axis in zip(leaves, axes, strict=True)]

    def inner(*items: Array) -> Any:
        return map_batch(function, rank - 1, *jax.tree.unflatten(structure, items))

    return jax.vmap(inner, in_axes=tuple(axes))(*leaves)


@jax.custom_batching.custom_vmap
def find_batch_maximum(x: Array) -> Array:
    """The maximum of non-negative integers or bools, over the axes of any enclosing `vmap` too."""
    return x.max(initial=0)


find_batch_maximum.def_vmap(lambda size, is_batched, x: (find_batch_maximum(x), False))
