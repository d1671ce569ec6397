"""The arguments of the two primitives, as their rules and lowerings see them.

Every array has the same number of leading batch axes, each in full or of length 1.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._base.arrays import STATIC, Array
from .._base.dtypes import convert, sum_type
from .._base.status import Status, fill_if_invalid
from .._epilogue import Epilogue, apply_epilogue
from .blocks import Plan

# The presets that change what a kernel does, in the order of Algorithm in C++.
ALGORITHMS = (
    "DEFAULT",
    "F16_F16_F32",
    "BF16_BF16_F32",
    "BF16_BF16_F32_X3",
    "BF16_BF16_F32_X6",
    "BF16_BF16_F32_X9",
    "TF32_TF32_F32",
    "TF32_TF32_F32_X3",
)


class Algorithm(NamedTuple):
    """How coarsely a matrix unit may multiply. Other kernels keep the operands' full precision."""

    name: str
    named: bool  # A device that lacks it refuses the call, and otherwise computes in full.


FULL = Algorithm("DEFAULT", named=False)


class SparseOperand[PlanType](NamedTuple):
    """Values `[..., nse]` with their plan and status, whose batch axes broadcast as in NumPy."""

    values: Array
    plan: PlanType
    status: Status | None


def flipped(x: Array, transposed: bool) -> Array:
    return jnp.swapaxes(x, -1, -2) if transposed else x


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Spmm:
    """`epilogue(A @ b)`, with `b[K, N]` and the result `[M, N]` unless they are transposed.

    The epilogue's terms are laid out as the result is.
    """

    values: Array
    b: Array
    plan: Plan
    status: Status | None
    terms: tuple[Array, ...]
    epilogue: Epilogue | None = dataclasses.field(metadata=STATIC)
    b_transposed: bool = dataclasses.field(metadata=STATIC)
    out_transposed: bool = dataclasses.field(metadata=STATIC)
    dtype: np.dtype = dataclasses.field(metadata=STATIC)
    algorithm: Algorithm = dataclasses.field(metadata=STATIC)

    @property
    def rank(self) -> int:
        return self.b.ndim - 2

    @property
    def n(self) -> int:
        return self.b.shape[-2 if self.b_transposed else -1]

    @property
    def sums(self) -> np.dtype:
        return sum_type(self.b.dtype, self.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        core = (self.plan.shape[0], self.n)
        return batch_shape(self) + (core[::-1] if self.out_transposed else core)

    @property
    def matrices(self) -> int:
        """How many different sparse matrices the batch has."""
        leaves = jax.tree.leaves((self.values, self.plan))
        return math.prod(np.broadcast_shapes(*(x.shape[:-1] for x in leaves)))

    @property
    def named_terms(self) -> dict[str, Array]:
        return dict(zip(self.epilogue.terms, self.terms, strict=True)) if self.epilogue else {}

    def plain(self) -> "Spmm":
        """The product alone, not yet rounded."""
        return dataclasses.replace(self, terms=(), epilogue=None, dtype=self.sums)

    def finish(self, sums: Array) -> Array:
        """The result, from the plain product, with the epilogue in `jnp`."""
        if self.epilogue is None:
            return convert(sums, self.dtype)
        out = apply_epilogue(sums, self.epilogue, self.named_terms, self.dtype)
        # A zero alpha would hide the NaN of an invalid matrix.
        return fill_if_invalid(out, self.status) if "alpha" in self.epilogue.terms else out


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sddmm:
    """`x[row] . y[col]` at each entry, with `x[M, N]` and `y[K, N]` unless they are transposed."""

    x: Array
    y: Array
    plan: Plan
    status: Status | None
    x_transposed: bool = dataclasses.field(metadata=STATIC)
    y_transposed: bool = dataclasses.field(metadata=STATIC)
    dtype: np.dtype = dataclasses.field(metadata=STATIC)
    algorithm: Algorithm = dataclasses.field(metadata=STATIC)

    @property
    def rank(self) -> int:
        return self.x.ndim - 2

    @property
    def n(self) -> int:
        return self.x.shape[-2 if self.x_transposed else -1]

    @property
    def sums(self) -> np.dtype:
        return sum_type(self.x.dtype, self.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*batch_shape(self), self.plan.nse)


Call = Spmm | Sddmm


def batch_shape(call: Call) -> tuple[int, ...]:
    return np.broadcast_shapes(*(x.shape[: call.rank] for x in jax.tree.leaves(call)))
