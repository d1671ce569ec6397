"""A choice by platform that works inside `shard_map`."""

from collections.abc import Callable, Sequence

from jax import lax

from .arrays import Array, varying_alike


def by_platform(
    *arrays: Array, cpu: Callable[..., Sequence[Array]], default: Callable[..., Sequence[Array]]
) -> list[Array]:
    """`lax.platform_dependent` for results that vary as the arguments do, which JAX cannot see."""

    def branch(function: Callable[..., Sequence[Array]]) -> Callable[..., list[Array]]:
        return lambda *args: varying_alike(args[0], *function(*args))[1:]

    return lax.platform_dependent(*varying_alike(*arrays), cpu=branch(cpu), default=branch(default))
