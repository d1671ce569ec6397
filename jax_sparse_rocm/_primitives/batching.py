"""What the primitives share. Each operand has all batch axes, of length 1 where it is shared."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from .._base.arrays import Array

MAX_BATCH_AXES = 8  # Batch::kMaxRank in C++


def check_batch(batch: tuple[int, ...]) -> None:
    if sum(size > 1 for size in batch) > MAX_BATCH_AXES or math.prod(batch) >= 2**31:
        raise ValueError(
            f"a batch has at most {MAX_BATCH_AXES} axes and fewer than 2^31 items, not {batch}"
        )


def batching_rule(
    bind: Callable[..., Array],
    _: Any,
    args: Sequence[Array],
    axes: Sequence[int | None],
    *,
    tree: Any,
    **named_axes: tuple[int, ...],
) -> tuple[Array, int | None]:
    """Puts the mapped axis first. A primitive's parameters other than `tree` name batch axes."""
    if all(axis is None for axis in axes):
        return bind(tree.unflatten(args), **named_axes), None
    args = [
        x[None] if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(args, axes, strict=True)
    ]
    shifted = {name: tuple(axis + 1 for axis in own) for name, own in named_axes.items()}
    return bind(tree.unflatten(args), **shifted), 0
