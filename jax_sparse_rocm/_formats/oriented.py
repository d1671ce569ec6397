"""Formats whose transpose is a class of its own with the same arrays."""

from typing import Any, ClassVar

from .matrix import SparseMatrix


class Oriented(SparseMatrix):
    """The arrays describe the *stored* matrix, which is this one or its transpose."""

    __slots__ = ()
    _transposed_class: ClassVar[type["Oriented"]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if vars(cls).get("_by_rows") is False:
            (plain,) = cls.__bases__
            plain._transposed_class, cls._transposed_class = cls, plain  # type: ignore[attr-defined]

    @property
    def T(self) -> Any:
        return self._transpose(self._transposed_class, self._indices)
