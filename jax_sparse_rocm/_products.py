"""The public products, which check their arguments and hand them to one compiled function each."""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from ._base.arrays import Array, as_values, is_alike, is_concrete, is_traced
from ._base.automatic_axes import with_automatic_axes
from ._base.dtypes import is_inexact
from ._epilogue import TERMS, Activation, as_exact_scalar
from ._formats.interop import jax_format
from ._formats.matrix import DENSE, SparseMatrix
from ._formats.sparse_operands import check_shapes, factor, product_shape
from ._formats.tree import Leaves, MatrixTree, StaticPart, join_matrix
from ._formats.unstructured import COO, CSR
from ._plans.calls import Algorithm
from ._primitives.multiply import multiply, sample
from ._primitives.precision import algorithm_for
from ._primitives.sparse_values import product_at

# `isinstance` is slow with an abstract class, and this one has the same instances.
_MATRIX = cast(type[SparseMatrix], MatrixTree)
_OPERANDS = (_MATRIX, *DENSE)
_DENSE_OR_SCALAR = (*DENSE, np.generic, int, float, complex)

_named = functools.cache(Activation)


def as_operand(x: Any, name: str) -> Any:
    """One of our matrices, or a dense array."""
    if isinstance(x, _OPERANDS):
        return x
    if format := jax_format(x):
        return (CSR if format == "csr" else COO).from_bcoo(x)
    hint = "; see CSR.from_scipy_sparse" if hasattr(x, "tocsr") else ""
    raise TypeError(f"{name} must be an array or a sparse matrix, not {type(x).__name__}{hint}")


def as_dense(x: Any, name: str) -> Any:
    if not isinstance(x, _DENSE_OR_SCALAR):
        raise TypeError(f"{name} must be a dense array or a scalar, not {type(x).__name__}")
    return x


def is_one(x: Any) -> bool:
    return isinstance(x, (int, float)) and x == 1


@functools.cache
def _is_integer_product(*dtypes: np.dtype | None) -> bool:
    return not any(is_inexact(dtype) for dtype in dtypes if dtype is not None)


def spmm(
    a: Any,
    b: Any,
    c: ArrayLike | None = None,
    *,
    alpha: ArrayLike | None = None,
    beta: ArrayLike = 1,
    bias: ArrayLike | None = None,
    activation: Activation | str | None = None,
    gate_residual: ArrayLike | None = None,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> jax.Array:
    """`y = activation(alpha * (a @ b) + beta * c + bias)`, or `g * y + g` for `gate_residual=g`.

    One of `a[..., M, K]` and `b[..., K, N]` is sparse (ours, `BCOO` or `BCSR`), and the result is a
    dense `[..., M, N]`. Vectors and batch axes follow `jnp.matmul`. The other arguments broadcast
    against the result and may be traced. A zero `alpha` or `beta` hides NaN in what it multiplies.
    No `alpha` means 1. An integer product wraps if it has none of these, and saturates otherwise.

    Everything is computed in at least 32 bits and rounded once, to `preferred_element_type`. That
    defaults to the type of `jnp.matmul`, or to int32 for bool and narrower integers. Naming a
    `precision` that the architecture lacks raises `UnsupportedError`.
    """
    a, b = as_operand(a, "a"), as_operand(b, "b")
    sparse_first = isinstance(a, _MATRIX)
    if sparse_first == isinstance(b, _MATRIX):
        raise TypeError(
            "one of a and b must be sparse, but "
            + ("both are; see spgemm" if sparse_first else "neither is")
        )
    algorithm = algorithm_for(precision, a.dtype, b.dtype)
    if not (activation is None or isinstance(activation, Activation)):
        activation = _named(activation) if isinstance(activation, str) else Activation(activation)
    dtype = None if preferred_element_type is None else np.dtype(preferred_element_type)
    is_integer, terms = _is_integer_product(a.dtype, b.dtype, dtype), {}
    # Any `alpha` makes an integer product saturate, so there it counts even if it is 1.
    scales = (
        None if is_one(alpha) and not is_integer else alpha,
        None if c is None or is_one(beta) else beta,
    )
    for name, x in zip(TERMS, (*scales, c, bias, gate_residual), strict=True):
        if x is not None:
            terms[name] = as_term(x, name, is_integer)
    matrix, dense = (a, b) if sparse_first else (b, a)
    run = _spmm if activation and is_traced(*activation.args) else _compiled_spmm
    static, leaves = matrix._split()
    return run(static, leaves, dense, terms, sparse_first, algorithm, activation, dtype)


def as_term(x: Any, name: str, is_integer: bool) -> Any:
    """An argument of the epilogue. For an integer product, no integer in it may change."""
    if isinstance(x, int | float):
        return as_exact_scalar(x) if is_integer else float(x)
    is_host_integer = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "iu"
    return as_values(x) if is_host_integer and x.dtype.itemsize == 8 else as_dense(x, name)


def _spmm(
    static: StaticPart,
    leaves: Leaves,
    dense: Array,
    terms: dict[str, Any],
    sparse_first: bool,
    algorithm: Algorithm,
    activation: Activation | None,
    dtype: np.dtype | None,
) -> Array:
    a, terms = (
        join_matrix(static, leaves)._get_operand(sparse_first),
        jax.tree.map(jnp.asarray, terms),
    )
    return multiply(a, jnp.asarray(dense), sparse_first, algorithm, terms, activation, dtype)


_compiled_spmm = jax.jit(_spmm, static_argnums=(0, *range(4, 8)), inline=True)


def sddmm(
    pattern: Any,
    x: Any,
    y: Any,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
) -> SparseMatrix:
    """`x[..., M, N] @ y[..., N, K]` at each entry of `pattern[..., M, K]`, ignoring its values.

    The result is a matrix that shares the pattern; its `data` is zero at padding. Types are as in
    `spmm`. `x` and `y` are both dense or both sparse; sparse ones reuse the pattern of an earlier
    `x @ y` while their values change.
    """
    if not isinstance(pattern, _MATRIX):
        pattern = as_operand(pattern, "pattern")
        if not isinstance(pattern, _MATRIX):
            raise TypeError(f"pattern must be a sparse matrix, not {type(pattern).__name__}")
    are_sparse = False
    if not (type(x) is type(y) and is_concrete(type(x))):
        x, y = as_operand(x, "x"), as_operand(y, "y")
        are_sparse = isinstance(x, _MATRIX)
        if are_sparse != isinstance(y, _MATRIX):
            raise TypeError("x and y must be both dense or both sparse")
    algorithm = None if precision is None else algorithm_for(precision, x.dtype, y.dtype)
    dtype = None if preferred_element_type is None else np.dtype(preferred_element_type)
    if are_sparse:
        return _sample_sparse(pattern, x, y, dtype)
    values = _sddmm(*pattern._split(), x, y, (algorithm, dtype))
    # An eager call has no time for `with_data`.
    if is_alike(values, pattern._data) or values.shape == pattern._data.shape:
        return pattern._replace_data(values)
    return pattern.with_data(values)


@with_automatic_axes
def _sample_sparse(
    pattern: SparseMatrix, x: SparseMatrix, y: SparseMatrix, dtype: np.dtype | None
) -> SparseMatrix:
    at, left, right = map(factor, (pattern, x, y))
    problem = f"cannot sample {x.shape} @ {y.shape} at a pattern of shape {pattern.shape}"
    check_shapes(problem, product_shape(x, y), pattern)
    values = product_at(at._replace(values=None), left, right, dtype=dtype)
    return pattern.with_data(pattern._shaped(values))


@functools.partial(jax.jit, static_argnums=(0, 4), inline=True)
def _sddmm(
    static: StaticPart, leaves: Leaves, x: Array, y: Array, options: tuple[Any, Any]
) -> Array:
    pattern, (algorithm, dtype) = join_matrix(static, leaves), options
    operand = pattern._get_operand(pattern._by_rows)
    return pattern._shaped(sample(operand, x, y, algorithm or algorithm_for(None), dtype))
