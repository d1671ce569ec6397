"""Runs array code that has no sharding rules on operands with explicit mesh axes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding

from .arrays import Array, is_traced


def _find_spec(source: Array, shape: tuple[int, ...]) -> jax.P:
    """The axes of `source` that split its leading dimensions, as far as `shape` has the same."""
    axes = []
    for axis, own, other in zip(
        jax.typeof(source).sharding.spec, source.shape, shape, strict=False
    ):
        if own != other:
            break
        axes.append(axis)
    return jax.P(*axes)


def _may_be_split(x: Array) -> bool:
    """A tracer that looks replicated may be split along the axis of an enclosing `vmap`."""
    sharding = jax.typeof(x).sharding
    return any(sharding.spec) or (is_traced(x) and bool(sharding.mesh.explicit_axes))


def with_automatic_axes[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """Makes the explicit axes of traced arguments automatic inside `function`.

    XLA then chooses the collectives. A result keeps the split of the leading dimensions that it
    shares with the largest split argument, and is otherwise replicated. A matrix that has a `mesh`
    of its own lays its products out itself, so nothing changes beside one.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **options: P.kwargs) -> Result:
        # A list of numbers is one leaf: it may be long, and has no mesh.
        leaves, tree = jax.tree.flatten((args, options), is_leaf=_is_list_of_numbers)
        arrays = [x for x in leaves if isinstance(x, jax.Array)] if is_traced(*leaves) else []
        explicit = list(filter(_may_be_split, arrays))
        if not explicit or any(hasattr(type(x), "mesh") for x in (*args, *options.values())):
            return function(*args, **options)
        source = max(explicit, key=lambda x: (any(jax.typeof(x).sharding.spec), x.size))
        mesh = jax.typeof(source).sharding.mesh
        automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))

        def convert(x: Any) -> Any:
            # Concrete arrays on one device stay concrete.
            has_mesh = isinstance(x, jax.Array) and not jax.typeof(x).sharding.mesh.empty
            return jax.sharding.reshard(x, NamedSharding(automatic, jax.P())) if has_mesh else x

        with jax.sharding.use_abstract_mesh(automatic):
            inner_args, inner_options = jax.tree.unflatten(tree, map(convert, leaves))
            result = function(*inner_args, **inner_options)

        def restore(x: Array) -> Array:
            sharding = NamedSharding(mesh, _find_spec(source, x.shape))
            return jax.sharding.reshard(x, sharding) if is_traced(x) else x

        with jax.sharding.use_abstract_mesh(mesh):
            return jax.tree.map(restore, result)

    return wrapper


def _is_list_of_numbers(x: Any) -> bool:
    return type(x) is list and bool(x) and isinstance(x[0], int | float | complex)
