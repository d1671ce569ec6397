"""Refuses the NumPy and Python protocols whose defaults would give a wrong answer for a matrix."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np


class NoArrayProtocols:
    """Without these, NumPy takes a matrix for one object, and Python compares identities."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes NumPy leave `x @ A` to us.
    __hash__ = object.__hash__

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "a sparse matrix is not an array; use A.todense(), or A.data for its values"
        )

    def __array_function__(self, function: Callable[..., Any], *args: Any) -> Any:
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        raise TypeError(
            f"numpy.{function.__name__} does not take a sparse matrix; use A @ x, one of the "
            "matrix's methods, A.todense(), or A.data for its values"
        )

    def __eq__(self, other: object) -> bool:
        if not (hasattr(other, "shape") or isinstance(other, int | float | complex | list | tuple)):
            return NotImplemented
        raise TypeError(
            "a sparse matrix has no == or !=; compare A.todense() or A.data, or use `is`"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("a sparse matrix has no truth value; use A.data.any(), or `A is not None`")
